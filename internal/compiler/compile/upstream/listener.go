package upstream

import (
	"slices"

	accesslogv3 "github.com/envoyproxy/go-control-plane/envoy/config/accesslog/v3"
	rulesv3 "github.com/envoyproxy/go-control-plane/envoy/config/common/mutation_rules/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	tcpv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/tcp_proxy/v3"
	mutationv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/http/early_header_mutation/header_mutation/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"google.golang.org/protobuf/types/known/anypb"
	istiostats "istio.io/api/envoy/extensions/stats"

	"telltale/internal/base/memo"
	"telltale/internal/compiler/compile/filter"
	"telltale/internal/envoy/compiled"
)

const statsName = "istio.stats"

// dropExchangeHeaders removes the headers in which Istio's Envoy names itself. Left in, they would reach the application,
// or let a caller from outside give a false name to a later proxy of that build.
var dropExchangeHeaders = &corev3.TypedExtensionConfig{
	Name: "envoy.http.early_header_mutation.header_mutation",
	TypedConfig: compiled.Any(&mutationv3.HeaderMutation{Mutations: []*rulesv3.HeaderMutation{
		{Action: &rulesv3.HeaderMutation_Remove{Remove: "x-envoy-peer-metadata"}},
		{Action: &rulesv3.HeaderMutation_Remove{Remove: "x-envoy-peer-metadata-id"}},
	}}),
}

var listeners = memo.Define("upstream.listener", func(c *memo.Ctx, r *compiled.Resource) *compiled.Resource {
	head, marks := compiled.Unmarshal[*listenerv3.Listener](r.Head), r.HeadMarks()
	inbound := head.GetTrafficDirection() == corev3.TrafficDirection_INBOUND
	if chain := head.GetDefaultFilterChain(); chain != nil {
		chainEdit{path: "default_filter_chain", marks: &marks, inbound: inbound}.adapt(chain)
	}
	pieces := make([]*compiled.Piece, len(r.Pieces))
	for i, piece := range r.Pieces {
		pieces[i] = chains.Get(c, chainKey{piece, inbound})
	}
	if adapted := compiled.JoinListener(head, marks, pieces); adapted.Hash != r.Hash {
		return adapted
	}
	return r
}, nil)

type chainKey struct {
	piece   *compiled.Piece
	inbound bool
}

var chains = memo.Define("upstream.chain", func(_ *memo.Ctx, key chainKey) *compiled.Piece {
	chain, marks := compiled.Unmarshal[*listenerv3.FilterChain](key.piece.Body()), key.piece.Marks()
	chainEdit{marks: &marks, inbound: key.inbound}.adapt(chain)
	if adapted := compiled.SealChain(chain, marks); adapted.Hash != key.piece.Hash {
		return adapted
	}
	return key.piece
}, nil)

// chainEdit adapts the filter chain at path, and keeps the marks in step.
type chainEdit struct {
	path    string
	marks   *compiled.Marks
	inbound bool
	// fromMesh is set if a client's certificate is from the mesh's CA.
	fromMesh bool
}

// statsFilter is an istio.stats filter that was taken out.
type statsFilter struct {
	config *anypb.Any
	marks  compiled.Marks
}

type namedFilter interface {
	GetName() string
	GetTypedConfig() *anypb.Any
}

// strip takes the metadata exchange and stats filters out of the list at path.
func strip[F namedFilter](filters *[]F, path string, marks *compiled.Marks) (stats []statsFilter) {
	for i := len(*filters) - 1; i >= 0; i-- {
		switch f := (*filters)[i]; f.GetName() {
		case filter.ExchangeName:
			remove(filters, i, path, marks)
		case statsName:
			stats = append(stats, statsFilter{f.GetTypedConfig(), remove(filters, i, path, marks)})
		}
	}
	return stats
}

func (e chainEdit) adapt(chain *listenerv3.FilterChain) {
	edit(chain.GetTransportSocket().GetTypedConfig(), &tlsv3.DownstreamTlsContext{}, func(tls *tlsv3.DownstreamTlsContext) {
		declineExchange(tls.GetCommonTlsContext())
		e.fromMesh = trustsOnlyTheMesh(tls.GetCommonTlsContext())
	})
	list := compiled.Join(e.path, "filters")
	stats := strip(&chain.Filters, list, e.marks)
	for i, f := range chain.GetFilters() {
		path := compiled.Index(list, i) + ".typed_config"
		edit(f.GetTypedConfig(), &tcpv3.TcpProxy{}, func(proxy *tcpv3.TcpProxy) {
			e.count(&proxy.AccessLog, path, stats, e.tcpLoggers)
		})
		edit(f.GetTypedConfig(), &hcmv3.HttpConnectionManager{}, func(manager *hcmv3.HttpConnectionManager) {
			if slices.ContainsFunc(manager.HttpFilters, func(f *hcmv3.HttpFilter) bool { return f.GetName() == filter.ExchangeName }) {
				manager.EarlyHeaderMutationExtensions = append(manager.EarlyHeaderMutationExtensions, dropExchangeHeaders)
			}
			e.count(&manager.AccessLog, path, strip(&manager.HttpFilters, path+".http_filters", e.marks), e.httpLoggers)
			// A gateway would pass on the whole certificate, and with it the client's name, even to a host outside the mesh.
			if details := manager.GetSetCurrentClientCertDetails(); details != nil && e.fromMesh && !e.inbound {
				details.Cert, details.Chain = false, false
			}
			isALPN := func(f *hcmv3.HttpFilter) bool { return f.GetName() == filter.ALPNName }
			if i := slices.IndexFunc(manager.HttpFilters, isALPN); i >= 0 {
				manager.HttpFilters[i] = alpnReplacement
			}
		})
	}
}

// count adds access loggers in place of the stats filters. Two Prometheus providers have one page, so only one filter counts.
func (e chainEdit) count(
	logs *[]*accesslogv3.AccessLog, path string, stats []statsFilter, loggers func(*istiostats.PluginConfig) []*accesslogv3.AccessLog,
) {
	if len(stats) == 0 {
		return
	}
	first := stats[len(stats)-1] // strip lists them from the end
	for _, logger := range loggers(compiled.Unmarshal[*istiostats.PluginConfig](first.config.GetValue())) {
		e.marks.Nest(compiled.Index(path+".access_log", len(*logs)), first.marks)
		*logs = append(*logs, logger)
	}
}
