package cluster

import (
	"cmp"
	"math"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	httpv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/upstreams/http/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"
	meshconfig "istio.io/api/mesh/v1alpha1"
	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/compiler/compile/filter"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
)

const httpOptionsName = "envoy.extensions.upstreams.http.v3.HttpProtocolOptions"

var httpOptionsPath = compiled.Key("typed_extension_protocol_options", httpOptionsName)

// httpOptions gathers what the port and several parts of a policy say of the upstream protocol.
type httpOptions struct {
	http2        bool
	followClient bool // speak whichever version the client did; wins over http2
	headerCase   *corev3.Http1ProtocolOptions_HeaderKeyFormat
	common       *corev3.HttpProtocolOptions
	maxStreams   *wrapperspb.UInt32Value
	ping         *corev3.KeepaliveSettings
	fromHost     *corev3.UpstreamHttpProtocolOptions // SNI and SAN checks taken from the Host header
	errors       *httpv3.HttpProtocolOptions_OutlierDetection
}

func (h httpOptions) alwaysHTTP2() bool { return h.http2 && !h.followClient }

// applyConnectionPool applies the connection pool and the retry budget. Istio has no limit where Envoy's default is 1,024.
func (b *builder) applyConnectionPool(policy mesh.Policy) {
	tcp, http := policy.Pool.Value.GetTcp(), policy.Pool.Value.GetHttp()
	orUnlimited := func(n int32) *wrapperspb.UInt32Value { return cmp.Or(positive(n), wrapperspb.UInt32(math.MaxUint32)) }
	b.CircuitBreakers = &clusterv3.CircuitBreakers{Thresholds: []*clusterv3.CircuitBreakers_Thresholds{{
		MaxConnections:     orUnlimited(tcp.GetMaxConnections()),
		MaxPendingRequests: orUnlimited(http.GetHttp1MaxPendingRequests()),
		MaxRequests:        orUnlimited(http.GetHttp2MaxRequests()),
		MaxRetries:         orUnlimited(http.GetMaxRetries()),
		RetryBudget:        retryBudget(policy.RetryBudget.Value),
	}}}
	b.marks.Add("circuit_breakers", policy.Pool.Origin)
	b.marks.Add("circuit_breakers.thresholds[0].retry_budget", policy.RetryBudget.Origin)
	if timeout := tcp.GetConnectTimeout(); timeout != nil {
		b.ConnectTimeout = timeout
		b.marks.Add("connect_timeout", policy.Pool.Origin.At(".tcp.connectTimeout"))
	}
	if b.keepAlive(tcp.GetTcpKeepalive()); tcp.GetTcpKeepalive() != nil {
		b.marks.Add("upstream_connection_options", policy.Pool.Origin.At(".tcp.tcpKeepalive"))
	}
	b.http.followClient, b.http.maxStreams = http.GetUseClientProtocol(), positive(http.GetMaxConcurrentStreams())
	if ping := http.GetHttp2KeepAlive(); ping != nil {
		b.http.ping = &corev3.KeepaliveSettings{Interval: ping.GetInterval(), Timeout: ping.GetTimeout()}
	}
	idle, maxRequests := cmp.Or(http.GetIdleTimeout(), tcp.GetIdleTimeout()), positive(http.GetMaxRequestsPerConnection())
	if idle != nil || maxRequests != nil || tcp.GetMaxConnectionDuration() != nil || b.http.maxStreams != nil {
		b.http.common = &corev3.HttpProtocolOptions{
			IdleTimeout: idle, MaxRequestsPerConnection: maxRequests, MaxConnectionDuration: tcp.GetMaxConnectionDuration(),
		}
	}
	if http != nil || b.http.common != nil {
		b.marks.Add(httpOptionsPath, policy.Pool.Origin)
	}
}

func positive(n int32) *wrapperspb.UInt32Value {
	if n <= 0 {
		return nil
	}
	return wrapperspb.UInt32(uint32(n))
}

func retryBudget(written *networking.TrafficPolicy_RetryBudget) *clusterv3.CircuitBreakers_Thresholds_RetryBudget {
	if written == nil {
		return nil
	}
	return &clusterv3.CircuitBreakers_Thresholds_RetryBudget{
		BudgetPercent:       &typev3.Percent{Value: cmp.Or(written.GetPercent(), wrapperspb.Double(20)).GetValue()},
		MinRetryConcurrency: wrapperspb.UInt32(cmp.Or(written.GetMinRetryConcurrency(), 3)),
		BudgetInterval:      written.GetBudgetInterval(),
	}
}

// keepAlive takes each setting from the rule, else from the mesh config.
func (b *builder) keepAlive(own *networking.ConnectionPoolSettings_TCPSettings_TcpKeepalive) {
	meshWide := b.config.GetTcpKeepalive()
	if own == nil && meshWide == nil {
		return
	}
	seconds := func(d *durationpb.Duration) *wrapperspb.UInt32Value {
		if d == nil {
			return nil
		}
		return wrapperspb.UInt32(uint32(d.GetSeconds()))
	}
	b.UpstreamConnectionOptions = &clusterv3.UpstreamConnectionOptions{TcpKeepalive: &corev3.TcpKeepalive{
		KeepaliveProbes:   positive(int32(cmp.Or(own.GetProbes(), meshWide.GetProbes()))),
		KeepaliveTime:     seconds(cmp.Or(own.GetTime(), meshWide.GetTime())),
		KeepaliveInterval: seconds(cmp.Or(own.GetInterval(), meshWide.GetInterval())),
	}}
}

// chooseProtocol follows the port. A proxy that sniffs an unnamed port passes on whichever version it finds.
func (b *builder) chooseProtocol(protocol mesh.Protocol, sniffs bool) {
	b.http.http2 = protocol.IsHTTP2()
	b.http.followClient = b.http.followClient || sniffs && protocol == mesh.Auto
}

func (b *builder) applyH2Upgrade(protocol mesh.Protocol, policy mesh.Policy) {
	switch policy.Pool.Value.GetHttp().GetH2UpgradePolicy() {
	case networking.ConnectionPoolSettings_HTTPSettings_UPGRADE:
		b.http.http2 = true
	case networking.ConnectionPoolSettings_HTTPSettings_DEFAULT:
		b.http.http2 = b.http.http2 || protocol.IsHTTP() && b.config.GetH2UpgradePolicy() == meshconfig.MeshConfig_UPGRADE
	}
}

// preserveHeaderCase also cancels an upgrade, since HTTP/2 has only lower-case header names.
func (b *builder) preserveHeaderCase(protocol mesh.Protocol, t proxySettings) {
	if t.preserveCase && (protocol == mesh.HTTP || protocol == mesh.Auto) {
		b.http.headerCase, b.http.http2 = filter.PreserveCase, false
	}
}

func (b *builder) packHTTPOptions() {
	h := b.http
	if h == (httpOptions{}) {
		return
	}
	options := &httpv3.HttpProtocolOptions{
		CommonHttpProtocolOptions: h.common, UpstreamHttpProtocolOptions: h.fromHost, OutlierDetection: h.errors,
	}
	http1 := &corev3.Http1ProtocolOptions{HeaderKeyFormat: h.headerCase}
	explicit := &httpv3.HttpProtocolOptions_ExplicitHttpConfig{}
	options.UpstreamProtocolOptions = &httpv3.HttpProtocolOptions_ExplicitHttpConfig_{ExplicitHttpConfig: explicit}
	switch {
	case h.followClient:
		options.UpstreamProtocolOptions = &httpv3.HttpProtocolOptions_UseDownstreamProtocolConfig{
			UseDownstreamProtocolConfig: &httpv3.HttpProtocolOptions_UseDownstreamHttpConfig{
				HttpProtocolOptions: http1, Http2ProtocolOptions: &corev3.Http2ProtocolOptions{ConnectionKeepalive: h.ping},
			},
		}
	case h.http2:
		explicit.ProtocolConfig = &httpv3.HttpProtocolOptions_ExplicitHttpConfig_Http2ProtocolOptions{
			Http2ProtocolOptions: &corev3.Http2ProtocolOptions{MaxConcurrentStreams: h.maxStreams, ConnectionKeepalive: h.ping},
		}
	default:
		explicit.ProtocolConfig = &httpv3.HttpProtocolOptions_ExplicitHttpConfig_HttpProtocolOptions{HttpProtocolOptions: http1}
	}
	b.TypedExtensionProtocolOptions = map[string]*anypb.Any{httpOptionsName: compiled.Any(options)}
}
