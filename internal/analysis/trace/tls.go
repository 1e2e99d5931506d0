package trace

import (
	"cmp"
	"slices"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	proxyprotocolv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/proxy_protocol/v3"
	rawbufferv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/raw_buffer/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"

	"telltale/internal/base/finding"
	"telltale/internal/compiler/compile/security"
)

// clientHello is the client's side of a TLS handshake.
type clientHello struct {
	serverName string
	protocols  []string
	identity   string // in its certificate; empty if it has none
	mesh       bool   // that certificate is the workload's own, from the mesh's CA
	trust      trust
	own        bool // the caller's application started it
	byRouter   bool // an HTTP proxy started it, and waits for it before it sends the request
	origins    []finding.Origin
}

// trust is what one side of a handshake requires of the other's certificate.
type trust struct {
	verifies  bool
	meshRoots bool
	names     []*matcherv3.StringMatcher
}

// someCertificate is the identity in a certificate that comes from a file or a Secret.
const someCertificate = "a certificate of the user's"

var workloadCert, meshRoots = security.WorkloadCert().GetName(), security.RootCA().GetName()

func (c connection) outer() *clientHello { return c.tlsLayers[len(c.tlsLayers)-1] }

func (c *connection) unwrap() { c.tlsLayers = c.tlsLayers[:len(c.tlsLayers)-1] }

func trustOf(common *tlsv3.CommonTlsContext) trust {
	combined := common.GetCombinedValidationContext()
	roots := cmp.Or(combined.GetValidationContextSdsSecretConfig(), common.GetValidationContextSdsSecretConfig())
	context := cmp.Or(combined.GetDefaultValidationContext(), common.GetValidationContext())
	t := trust{verifies: roots != nil || context.GetTrustedCa() != nil, meshRoots: roots.GetName() == meshRoots}
	for _, typed := range context.GetMatchTypedSubjectAltNames() {
		t.names = append(t.names, typed.GetMatcher())
	}
	if t.names == nil {
		t.names = context.GetMatchSubjectAltNames() //nolint:staticcheck // Istio sets the deprecated field.
	}
	return t
}

func (f flow) accepts(t trust, name string) bool {
	return len(t.names) == 0 || slices.ContainsFunc(t.names, func(m *matcherv3.StringMatcher) bool { return f.matches(m, name) })
}

func (t trust) wanted() string {
	var names []string
	for _, m := range t.names {
		names = append(names, describeString(m))
	}
	return list(names)
}

// certificateOf names the first certificate of a context, or is empty.
func certificateOf(common *tlsv3.CommonTlsContext) string {
	if secrets := common.GetTlsCertificateSdsSecretConfigs(); len(secrets) > 0 {
		return secrets[0].GetName()
	} else if len(common.GetTlsCertificates()) > 0 {
		return "given inline"
	}
	return ""
}

// terminate does the server's side of a handshake, if the chain has TLS.
func (f *flow) terminate(socket *corev3.TransportSocket, at place) bool {
	switch context := f.payload(socket.GetTypedConfig()).(type) {
	case nil, *rawbufferv3.RawBuffer:
	case *tlsv3.DownstreamTlsContext:
		if !f.handshake(context, at) {
			f.drop("")
			return false
		}
		f.conn.unwrap()
	default:
		f.assume(StageTLS, at.blame(), "transport socket %s cannot be evaluated; assumed that it changes nothing", socket.GetName())
	}
	return true
}

func (f *flow) handshake(context *tlsv3.DownstreamTlsContext, at place) bool {
	fail := func(origins []finding.Origin, format string, args ...any) bool {
		f.step(StageTLS, origins, "the handshake fails: "+format, args...)
		return false
	}
	if len(f.conn.tlsLayers) == 0 || f.conn.proxyHeader.IsValid() {
		return fail(at.blame(), "the server expects TLS and gets plain text")
	}
	client, server := f.conn.outer(), trustOf(context.GetCommonTlsContext())
	certificate := certificateOf(context.GetCommonTlsContext())
	meshServer, both := certificate == workloadCert, slices.Concat(client.origins, at.blame())
	f.conn.secure = true
	if server.verifies { // otherwise it asks for no certificate
		f.conn.peer = client.identity
	}
	switch {
	case client.trust.verifies && client.trust.meshRoots && !meshServer:
		return fail(both, "the client trusts only the mesh's CA, and the server shows certificate %s", certificate)
	case context.GetRequireClientCertificate().GetValue() && client.identity == "":
		return fail(both, "the server wants a client certificate, and the client has none")
	case meshServer && client.trust.meshRoots && !f.accepts(client.trust, f.at.identity):
		return fail(client.origins, "the client expects %s, and the server is %s", client.trust.wanted(), f.at.identity)
	case server.meshRoots && client.identity != "" && !client.mesh && !strings.HasPrefix(client.identity, "spiffe://"):
		return fail(both, "the server trusts only the mesh's CA, and the client shows another certificate")
	case server.verifies && client.mesh && !server.meshRoots:
		return fail(both, "the client shows a certificate of the mesh, and the server trusts another CA")
	case f.conn.peer != "" && f.conn.peer != someCertificate && len(server.names) > 0 && !slices.ContainsFunc(server.names, f.peerMatches):
		return fail(at.blame(), "the server expects %s, and the client is %s", server.wanted(), client.identity)
	case meshServer && client.mesh:
		f.step(StageTLS, at.blame(), "mutual TLS from %s", strings.TrimPrefix(client.identity, "spiffe://"))
	default:
		f.assume(StageTLS, at.blame(),
			"ends TLS with certificate %s; assumed that it is there and that each side trusts the other", certificate)
	}
	return true
}

// upstreamTLS is how an HTTP proxy overrides the TLS of a cluster.
type upstreamTLS struct {
	router     bool
	protocols  []string // replace the cluster's
	fallback   string   // the protocol to offer if there is no other
	serverName string
}

// originate puts a cluster's transport socket round the connection.
func (f *flow) originate(socket *corev3.TransportSocket, at place, over upstreamTLS) {
	switch context := f.payload(socket.GetTypedConfig()).(type) {
	case nil, *rawbufferv3.RawBuffer:
	case *proxyprotocolv3.ProxyProtocolUpstreamTransport:
		f.originate(context.GetTransportSocket(), at, over)
		f.conn.proxyHeader = f.conn.client
		f.step(StageTLS, at.field("typed_config.config").blame(), "sends a PROXY protocol header first")
	case *tlsv3.UpstreamTlsContext:
		common := context.GetCommonTlsContext()
		h := &clientHello{
			serverName: cmp.Or(over.serverName, context.GetSni()), protocols: common.GetAlpnProtocols(),
			trust: trustOf(common), byRouter: over.router, origins: at.blame(),
		}
		if len(over.protocols) > 0 {
			h.protocols = over.protocols
		} else if len(h.protocols) == 0 && over.fallback != "" {
			h.protocols = []string{over.fallback}
		}
		if certificate := certificateOf(common); certificate == workloadCert {
			h.identity, h.mesh = f.at.identity, true
		} else {
			if certificate != "" {
				h.identity = someCertificate
			}
			f.step(StageTLS, h.origins, "starts TLS for %s", cmp.Or(h.serverName, "no server name"))
		}
		f.conn.tlsLayers = append(slices.Clip(f.conn.tlsLayers), h)
	default:
		f.assume(StageTLS, at.blame(), "transport socket %s cannot be evaluated; assumed that it changes nothing", socket.GetName())
	}
}
