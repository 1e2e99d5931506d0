package security

import (
	"cmp"
	"slices"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"
	meshconfig "istio.io/api/mesh/v1alpha1"

	"telltale/internal/base/lists"
	"telltale/internal/base/memo"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
)

const spiffe = "spiffe://"

// WorkloadCert names the workload's own certificate, which the agent serves.
func WorkloadCert() *tlsv3.SdsSecretConfig { return identitySecret("default") }

// RootCA names the mesh's roots, which the agent serves.
func RootCA() *tlsv3.SdsSecretConfig { return identitySecret("ROOTCA") }

// Without its identity a proxy is of no use, so it waits for ever.
func identitySecret(name string) *tlsv3.SdsSecretConfig {
	secret := agentSecret(name)
	secret.SdsConfig.InitialFetchTimeout = &durationpb.Duration{}
	return secret
}

// FileCert names a key pair in the proxy's file system, which the agent watches.
func FileCert(cert, key string) *tlsv3.SdsSecretConfig {
	return agentSecret("file-cert:" + cert + "~" + key)
}

// FileCA names a CA bundle in the proxy's file system, or the system's roots if path is empty.
func FileCA(path string) *tlsv3.SdsSecretConfig {
	return agentSecret("file-root:" + cmp.Or(path, "system"))
}

func agentSecret(name string) *tlsv3.SdsSecretConfig {
	agent := &corev3.GrpcService_EnvoyGrpc_{EnvoyGrpc: &corev3.GrpcService_EnvoyGrpc{ClusterName: "sds-grpc"}}
	return &tlsv3.SdsSecretConfig{Name: name, SdsConfig: &corev3.ConfigSource{
		ResourceApiVersion: corev3.ApiVersion_V3,
		ConfigSourceSpecifier: &corev3.ConfigSource_ApiConfigSource{ApiConfigSource: &corev3.ApiConfigSource{
			ApiType:                   corev3.ApiConfigSource_GRPC,
			TransportApiVersion:       corev3.ApiVersion_V3,
			SetNodeOnFirstMessageOnly: true,
			GrpcServices:              []*corev3.GrpcService{{TargetSpecifier: agent}},
		}},
	}}
}

// builtinCredential stands for the workload's own identity where a credentialName is expected.
const builtinCredential = "builtin://"

// CredentialCert names the key pair of a credentialName, which comes over ADS.
func CredentialCert(name string) *tlsv3.SdsSecretConfig {
	if name == builtinCredential {
		return WorkloadCert()
	}
	if !strings.Contains(name, "://") {
		name = "kubernetes://" + name
	}
	return &tlsv3.SdsSecretConfig{Name: name, SdsConfig: &corev3.ConfigSource{
		ResourceApiVersion:    corev3.ApiVersion_V3,
		ConfigSourceSpecifier: &corev3.ConfigSource_Ads{Ads: &corev3.AggregatedConfigSource{}},
	}}
}

// CredentialCA names the CA bundle that goes with a credentialName.
func CredentialCA(name string) *tlsv3.SdsSecretConfig {
	if name == builtinCredential {
		return RootCA()
	}
	return CredentialCert(name + "-cacert")
}

// Validation checks the peer against a CA and, if any are given, for one of the names.
func Validation(ca *tlsv3.SdsSecretConfig, sans []*matcherv3.StringMatcher) *tlsv3.CommonTlsContext_CombinedValidationContext {
	return &tlsv3.CommonTlsContext_CombinedValidationContext{
		CombinedValidationContext: &tlsv3.CommonTlsContext_CombinedCertificateValidationContext{
			//nolint:staticcheck // Istio sets the deprecated field, and patches are written against it.
			DefaultValidationContext:         &tlsv3.CertificateValidationContext{MatchSubjectAltNames: sans},
			ValidationContextSdsSecretConfig: ca,
		},
	}
}

// ExactSANs matches each name as it is written.
func ExactSANs(names []string) []*matcherv3.StringMatcher { return lists.Map(names, exact) }

// Socket wraps an upstream or downstream TLS context.
func Socket(tlsContext proto.Message) *corev3.TransportSocket {
	return &corev3.TransportSocket{
		Name:       "envoy.transport_sockets.tls",
		ConfigType: &corev3.TransportSocket_TypedConfig{TypedConfig: compiled.Any(tlsContext)},
	}
}

// meshSANs matches any identity of a trust domain that the mesh trusts.
func meshSANs(c *memo.Ctx) []*matcherv3.StringMatcher {
	config := mesh.Config(c)
	domains := append(mesh.TrustDomains(config), mesh.TrustDomainChangeOf(c).Accepted...)
	for _, ca := range config.GetCaCertificates() {
		domains = append(domains, ca.GetTrustDomains()...)
	}
	return lists.Map(lists.Unique(domains), func(domain string) *matcherv3.StringMatcher { return prefix(spiffe + domain + "/") })
}

// MeshServerTLS is how a sidecar accepts mutual TLS, on an HTTP or a TCP chain. The caller must not modify it.
func MeshServerTLS(c *memo.Ctx, http bool) *corev3.TransportSocket { return meshServerTLS.Get(c, http) }

var meshServerTLS = memo.Define("security.meshServerTLS", func(c *memo.Ctx, http bool) *corev3.TransportSocket {
	config := mesh.Config(c)
	alpn := []string{"h2", "http/1.1"}
	if !http {
		alpn = slices.Insert(alpn, 0, "istio-peer-exchange")
	}
	return Socket(&tlsv3.DownstreamTlsContext{
		RequireClientCertificate: wrapperspb.Bool(true),
		CommonTlsContext: &tlsv3.CommonTlsContext{
			AlpnProtocols:                  alpn,
			TlsParams:                      MeshServerParams(config),
			TlsCertificateSdsSecretConfigs: []*tlsv3.SdsSecretConfig{WorkloadCert()},
			ValidationContextType:          Validation(RootCA(), meshSANs(c)),
		},
	})
}, func(a, b *corev3.TransportSocket) bool { return proto.Equal(a, b) })

// MeshServerParams are the versions and ciphers that a sidecar accepts.
func MeshServerParams(config *meshconfig.MeshConfig) *tlsv3.TlsParameters {
	params := versions()
	if config.GetMeshMTLS().GetMinProtocolVersion() == meshconfig.MeshConfig_TLSConfig_TLSV1_3 {
		params.TlsMinimumProtocolVersion = tlsv3.TlsParameters_TLSv1_3
	}
	params.CipherSuites = config.GetMeshMTLS().GetCipherSuites()
	if len(params.CipherSuites) == 0 {
		params.CipherSuites = []string{
			"ECDHE-ECDSA-AES256-GCM-SHA384", "ECDHE-RSA-AES256-GCM-SHA384",
			"ECDHE-ECDSA-AES128-GCM-SHA256", "ECDHE-RSA-AES128-GCM-SHA256",
			"AES256-GCM-SHA384", "AES128-GCM-SHA256",
		}
	}
	return params
}

// ClientParams are the versions and ciphers that a client offers, inside the mesh or outside it.
func ClientParams(config *meshconfig.MeshConfig, meshMTLS bool) *tlsv3.TlsParameters {
	params := versions()
	if !meshMTLS {
		params.CipherSuites = config.GetTlsDefaults().GetCipherSuites()
		params.EcdhCurves = config.GetTlsDefaults().GetEcdhCurves()
	}
	return params
}

func versions() *tlsv3.TlsParameters {
	return &tlsv3.TlsParameters{
		TlsMinimumProtocolVersion: tlsv3.TlsParameters_TLSv1_2,
		TlsMaximumProtocolVersion: tlsv3.TlsParameters_TLSv1_3,
	}
}
