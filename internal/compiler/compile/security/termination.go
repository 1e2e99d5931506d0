package security

import (
	"cmp"
	"slices"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"
	meshconfig "istio.io/api/mesh/v1alpha1"
	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
)

// handshake builds the TLS context of a server that terminates TLS.
type handshake struct {
	in     *networking.ServerTLSSettings
	change mesh.TrustDomainChange
	origin finding.Origin
	out    *tlsv3.CommonTlsContext
	marks  compiled.Marks
}

func (h *handshake) mark(path, field string) {
	h.marks.Add("typed_config.common_tls_context."+path, h.origin.At(".%s", field))
}

// Terminate returns the socket of a Gateway server or a Sidecar ingress listener that ends TLS. origin is its tls field.
func Terminate(
	c *memo.Ctx, settings *networking.ServerTLSSettings, origin finding.Origin, protocol mesh.Protocol,
) compiled.Marked[*corev3.TransportSocket] {
	h := handshake{in: settings, change: mesh.TrustDomainChangeOf(c), origin: origin, out: &tlsv3.CommonTlsContext{}}
	h.marks.Add("", h.origin)
	h.offerProtocols(protocol)
	defaults := mesh.Config(c).GetTlsDefaults()
	switch {
	case h.in.GetMode() == networking.ServerTLSSettings_ISTIO_MUTUAL:
		defaults = nil // they are for traffic from outside the mesh
		h.present(WorkloadCert(), "mode")
		h.verifyClients(RootCA(), "mode")
	case h.in.GetCredentialName() != "" || len(h.in.GetCredentialNames()) > 0:
		h.useCredentials()
	default:
		h.useFiles()
	}
	h.setParameters(defaults)
	required := h.mutual() && h.in.GetMode() != networking.ServerTLSSettings_OPTIONAL_MUTUAL
	context := &tlsv3.DownstreamTlsContext{CommonTlsContext: h.out, RequireClientCertificate: wrapperspb.Bool(required)}
	return compiled.Marked[*corev3.TransportSocket]{Value: Socket(context), Marks: h.marks}
}

func (h *handshake) mutual() bool { return h.in.GetMode() != networking.ServerTLSSettings_SIMPLE }

func (h *handshake) offerProtocols(protocol mesh.Protocol) {
	h.out.AlpnProtocols = []string{"h2", "http/1.1"}
	if h.in.GetMode() == networking.ServerTLSSettings_ISTIO_MUTUAL && protocol != mesh.HTTPS && !protocol.IsHTTP() {
		h.out.AlpnProtocols = slices.Insert(h.out.AlpnProtocols, 0, "istio-peer-exchange")
	}
	if len(h.in.GetAlpnProtocols()) > 0 {
		h.out.AlpnProtocols = h.in.GetAlpnProtocols()
		h.mark("alpn_protocols", "alpnProtocols")
	}
}

func (h *handshake) present(certificate *tlsv3.SdsSecretConfig, field string) {
	h.mark(compiled.Index("tls_certificate_sds_secret_configs", len(h.out.TlsCertificateSdsSecretConfigs)), field)
	h.out.TlsCertificateSdsSecretConfigs = append(h.out.TlsCertificateSdsSecretConfigs, certificate)
}

func (h *handshake) useCredentials() {
	first, field := h.in.GetCredentialName(), "credentialName"
	if names := h.in.GetCredentialNames(); len(names) > 0 {
		first, field = names[0], "credentialNames[0]"
		for i, name := range names {
			h.present(CredentialCert(name), compiled.Index("credentialNames", i))
		}
	} else {
		h.present(CredentialCert(first), field)
	}
	if h.mutual() {
		h.verifyClients(CredentialCA(first), field)
	} else if names := h.in.GetSubjectAltNames(); len(names) > 0 {
		// Envoy refuses names with no CA to vouch for them, which is safer than a server that checks nothing.
		checks := Validation(nil, ExactSANs(names)).CombinedValidationContext.DefaultValidationContext
		h.out.ValidationContextType = &tlsv3.CommonTlsContext_ValidationContext{ValidationContext: checks}
		h.mark("validation_context", "subjectAltNames")
	}
}

func (h *handshake) useFiles() {
	for i, pair := range h.in.GetTlsCertificates() {
		h.present(FileCert(pair.GetServerCertificate(), pair.GetPrivateKey()), compiled.Index("tlsCertificates", i))
	}
	if len(h.in.GetTlsCertificates()) == 0 {
		h.present(FileCert(h.in.GetServerCertificate(), h.in.GetPrivateKey()), "serverCertificate")
	}
	switch {
	case !h.mutual():
	case h.in.GetCaCertificates() != "":
		h.verifyClients(FileCA(h.in.GetCaCertificates()), "caCertificates")
	default:
		h.verifyClients(RootCA(), "mode")
	}
}

// verifyClients checks client certificates against ca, which field names, unless caCertCredentialName names another.
func (h *handshake) verifyClients(ca *tlsv3.SdsSecretConfig, field string) {
	const path = "combined_validation_context."
	if name := h.in.GetCaCertCredentialName(); name != "" && h.in.GetMode() != networking.ServerTLSSettings_ISTIO_MUTUAL {
		ca, field = CredentialCert(name), "caCertCredentialName"
	}
	validation := Validation(ca, ExactSANs(h.change.SPIFFEIDs(h.in.GetSubjectAltNames())))
	h.out.ValidationContextType = validation
	h.mark(path+"validation_context_sds_secret_config", field)
	checks := validation.CombinedValidationContext.DefaultValidationContext
	checks.VerifyCertificateSpki, checks.VerifyCertificateHash = h.in.GetVerifyCertificateSpki(), h.in.GetVerifyCertificateHash()
	if len(checks.VerifyCertificateSpki) > 0 {
		h.mark(path+"default_validation_context.verify_certificate_spki", "verifyCertificateSpki")
	}
	if len(checks.VerifyCertificateHash) > 0 {
		h.mark(path+"default_validation_context.verify_certificate_hash", "verifyCertificateHash")
	}
	if file := h.in.GetCaCrl(); file != "" {
		checks.Crl = &corev3.DataSource{Specifier: &corev3.DataSource_Filename{Filename: file}}
		h.mark(path+"default_validation_context.crl", "caCrl")
	}
	if h.in.GetInsecureSkipVerify().GetValue() {
		checks.TrustChainVerification = tlsv3.CertificateValidationContext_ACCEPT_UNTRUSTED
		h.mark(path+"default_validation_context.trust_chain_verification", "insecureSkipVerify")
	}
}

var meshVersions = map[meshconfig.MeshConfig_TLSConfig_TLSProtocol]tlsv3.TlsParameters_TlsProtocol{
	meshconfig.MeshConfig_TLSConfig_TLSV1_2: tlsv3.TlsParameters_TLSv1_2,
	meshconfig.MeshConfig_TLSConfig_TLSV1_3: tlsv3.TlsParameters_TLSv1_3,
}

// setParameters lays the server's versions, ciphers and curves over the mesh's. Its versions are numbered as Envoy's are.
func (h *handshake) setParameters(defaults *meshconfig.MeshConfig_TLSConfig) {
	params := &tlsv3.TlsParameters{
		TlsMinimumProtocolVersion: cmp.Or(tlsv3.TlsParameters_TlsProtocol(h.in.GetMinProtocolVersion()),
			meshVersions[defaults.GetMinProtocolVersion()]),
		TlsMaximumProtocolVersion: tlsv3.TlsParameters_TlsProtocol(h.in.GetMaxProtocolVersion()),
		CipherSuites:              defaults.GetCipherSuites(),
		EcdhCurves:                defaults.GetEcdhCurves(),
	}
	if len(h.in.GetCipherSuites()) > 0 {
		params.CipherSuites = usableCiphers(h.in.GetCipherSuites())
		h.mark("tls_params.cipher_suites", "cipherSuites")
	}
	if len(h.in.GetEcdhCurves()) > 0 {
		params.EcdhCurves = h.in.GetEcdhCurves()
		h.mark("tls_params.ecdh_curves", "ecdhCurves")
	}
	if proto.Size(params) > 0 {
		h.out.TlsParams = params
	}
}

var knownCiphers = strings.Fields(`ALL
	ECDHE-ECDSA-AES128-GCM-SHA256 ECDHE-RSA-AES128-GCM-SHA256 ECDHE-ECDSA-AES256-GCM-SHA384 ECDHE-RSA-AES256-GCM-SHA384
	ECDHE-ECDSA-CHACHA20-POLY1305 ECDHE-RSA-CHACHA20-POLY1305 ECDHE-PSK-CHACHA20-POLY1305
	ECDHE-ECDSA-AES128-SHA ECDHE-RSA-AES128-SHA ECDHE-PSK-AES128-CBC-SHA
	ECDHE-ECDSA-AES256-SHA ECDHE-RSA-AES256-SHA ECDHE-PSK-AES256-CBC-SHA
	AES128-GCM-SHA256 AES256-GCM-SHA384 AES128-SHA AES256-SHA PSK-AES128-CBC-SHA PSK-AES256-CBC-SHA DES-CBC3-SHA`)

// KnownCipher reports whether Envoy has a cipher suite. Expressions such as [A|B] and -A are taken on trust.
func KnownCipher(cipher string) bool {
	return strings.IndexAny(cipher, "[-+!@") == 0 || slices.Contains(knownCiphers, cipher)
}

// One unknown cipher would make Envoy refuse the listener, and with it the other servers on the port.
func usableCiphers(written []string) []string {
	var usable []string
	for _, cipher := range written {
		if KnownCipher(cipher) && !slices.Contains(usable, cipher) {
			usable = append(usable, cipher)
		}
	}
	return usable
}
