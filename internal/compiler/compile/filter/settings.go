package filter

import (
	"cmp"

	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"
	meshconfig "istio.io/api/mesh/v1alpha1"

	"telltale/internal/base/memo"
	"telltale/internal/model/mesh"
)

// httpSettings is what the mesh config and a proxy's own config say about its connection managers.
type httpSettings struct {
	normalization  meshconfig.MeshConfig_ProxyPathNormalization_NormalizationType
	acceptHTTP10   bool
	preserveCase   bool
	serverName     string
	keepServer     bool // leave the application's Server header alone
	noRequestID    bool
	noDebugHeaders bool
	exchangeInMesh bool
	forwardPort    bool
	trustedHops    uint32
	clientCert     hcmv3.HttpConnectionManager_ForwardClientCertDetails
	certDetails    certDetails
}

type certDetails struct{ subject, cert, chain, dns, uri bool }

// ProxyConfig is the config that a proxy runs with: its own, or else the mesh's default.
func ProxyConfig(c *memo.Ctx, p *mesh.Proxy) *meshconfig.ProxyConfig {
	if p.Config != nil {
		return p.Config
	}
	return mesh.Config(c).GetDefaultConfig()
}

func httpSettingsOf(c *memo.Ctx, p *mesh.Proxy, side mesh.Side) httpSettings {
	config := ProxyConfig(c, p)
	headers := config.GetProxyHeaders()
	s := httpSettings{
		normalization:  mesh.Config(c).GetPathNormalization().GetNormalization(),
		acceptHTTP10:   p.Metadata["HTTP10"] == "1",
		preserveCase:   headers.GetPreserveHttp1HeaderCase().GetValue(),
		keepServer:     headers.GetServer().GetDisabled().GetValue(),
		noRequestID:    headers.GetRequestId().GetDisabled().GetValue(),
		noDebugHeaders: headers.GetEnvoyDebugHeaders().GetDisabled().GetValue(),
		exchangeInMesh: headers.GetMetadataExchangeHeaders().GetMode() == meshconfig.ProxyConfig_ProxyHeaders_IN_MESH,
		forwardPort:    headers.GetXForwardedPort().GetEnabled().GetValue(),
	}
	if !s.keepServer {
		s.serverName = headers.GetServer().GetValue()
		if side != mesh.SideOutbound {
			s.serverName = cmp.Or(s.serverName, "istio-envoy")
		}
	}
	details := headers.GetSetCurrentClientCertDetails()
	s.certDetails = certDetails{
		subject: valueOr(details.GetSubject(), true),
		cert:    valueOr(details.GetCert(), side == mesh.SideGateway),
		chain:   valueOr(details.GetChain(), false),
		dns:     valueOr(details.GetDns(), true),
		uri:     valueOr(details.GetUri(), true),
	}
	forward := cmp.Or(headers.GetForwardedClientCert(), meshconfig.ForwardClientCertDetails_APPEND_FORWARD)
	if side == mesh.SideGateway {
		topology := config.GetGatewayTopology()
		s.trustedHops = topology.GetNumTrustedProxies()
		forward = cmp.Or(topology.GetForwardClientCertDetails(), meshconfig.ForwardClientCertDetails_SANITIZE_SET)
	}
	// Both enums have the same names.
	number := hcmv3.HttpConnectionManager_ForwardClientCertDetails_value[forward.String()]
	s.clientCert = hcmv3.HttpConnectionManager_ForwardClientCertDetails(number)
	return s
}

func valueOr(value *wrapperspb.BoolValue, fallback bool) bool {
	if value == nil {
		return fallback
	}
	return value.GetValue()
}
