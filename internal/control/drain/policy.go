package drain

import (
	"slices"
	"sync"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	"google.golang.org/protobuf/encoding/protowire"

	"telltale/internal/base/lists"
	"telltale/internal/base/wire"
	"telltale/internal/envoy/compiled"
)

// Filter chains are compared as bytes, since this runs for every push. These are the numbers of the fields that are read.
const (
	listenerDefaultChain = 25

	chainMatch           = 1
	chainFilters         = 3
	chainTransportSocket = 6

	filterName   = 1 // of a network filter and of an HTTP filter
	filterConfig = 4
	anyValue     = 2

	httpFilters            = 5
	httpTracing            = 7
	httpAccessLog          = 13
	httpRequestIDExtension = 36
)

const connectionManager = "envoy.filters.network.http_connection_manager"

var (
	// A filter that is not known to be one of these is taken to decide who gets in.
	filtersThatRefuseNobody = []string{"envoy.filters.network.tcp_proxy", "istio.stats"}
	authorizationFilters    = []string{"envoy.filters.network.rbac", "envoy.filters.http.rbac"}
)

// policy is the part of a filter chain that decides who gets in.
type policy struct {
	match         string
	authorization []string // RBAC filters, which only ever refuse
	rest          []string // TLS settings, the other filters, and the connection manager's settings
}

func policyOf(chain []byte) policy {
	p := policy{match: string(wire.Value(chain, chainMatch)), rest: []string{string(wire.Value(chain, chainTransportSocket))}}
	for filter := range wire.Values(chain, chainFilters) {
		if string(wire.Value(filter, filterName)) == connectionManager {
			p.addConnectionManager(wire.Value(wire.Value(filter, filterConfig), anyValue))
		} else {
			p.addFilter(filter)
		}
	}
	return p
}

func (p *policy) addFilter(filter []byte) {
	switch name := string(wire.Value(filter, filterName)); {
	case slices.Contains(authorizationFilters, name):
		p.authorization = append(p.authorization, string(filter))
	case !slices.Contains(filtersThatRefuseNobody, name):
		p.rest = append(p.rest, string(filter))
	}
}

func (p *policy) addConnectionManager(config []byte) {
	for {
		number, _, size := protowire.ConsumeField(config)
		if size < 0 {
			return
		}
		switch field := config[:size]; number {
		case httpFilters:
			p.addFilter(wire.Value(field, httpFilters))
		case httpTracing, httpAccessLog, httpRequestIDExtension:
		default:
			p.rest = append(p.rest, string(field))
		}
		config = config[size:]
	}
}

// admitsAllOf reports whether p is sure to let in whatever old does.
func (p policy) admitsAllOf(old policy) bool {
	if p.match != old.match || !lists.Subset(p.authorization, old.authorization) {
		return false
	}
	if len(p.authorization) == 0 {
		return lists.Subset(p.rest, old.rest)
	}
	// Taking a filter away can refuse more, as when the principal that a rule allows came from a JWT filter.
	return slices.Equal(p.rest, old.rest)
}

// policiesOnlyIn returns the policies of those filter chains of a listener that other, which may be nil, lacks.
func policiesOnlyIn(listener, other *compiled.Resource) (policies []policy) {
	if listener == nil {
		return nil
	}
	shared := map[compiled.Hash]bool{}
	if other != nil {
		for _, piece := range other.Pieces {
			shared[piece.Hash] = true
		}
	}
	for _, piece := range listener.Pieces {
		if !shared[piece.Hash] {
			policies = append(policies, policyOf(piece.Body()))
		}
	}
	if chain := wire.Value(listener.Head, listenerDefaultChain); chain != nil {
		policies = append(policies, policyOf(chain))
	}
	return policies
}

// tightens reports whether a listener's next version, which may be nil, could refuse what a connection to the old one still carries.
func tightens(old, next *compiled.Resource) bool {
	byMatch := map[string]policy{}
	for _, p := range policiesOnlyIn(next, old) {
		byMatch[p.match] = p
	}
	return slices.ContainsFunc(policiesOnlyIn(old, next), func(before policy) bool {
		after, found := byMatch[before.match]
		return !found || !after.admitsAllOf(before)
	})
}

// tightenedPorts returns the ports of the listeners whose policy may have become stricter. A Unix socket has the port 0.
func tightenedPorts(old, next *compiled.Set, gateway bool) (ports []uint32) {
	for _, before := range old.Resources() {
		after := next.Get(before.Name)
		if after != nil && after.Hash == before.Hash {
			continue
		}
		head := compiled.Decode[*listenerv3.Listener](&compiled.Resource{Type: before.Type, Name: before.Name, Head: before.Head})
		// A sidecar's outbound listeners carry no policy. A gateway's are all marked outbound.
		takesCallers := gateway || head.GetTrafficDirection() != corev3.TrafficDirection_OUTBOUND
		if takesCallers && tightens(before, after) {
			ports = append(ports, head.GetAddress().GetSocketAddress().GetPortValue())
		}
	}
	return ports
}

// mostComparisons bounds a Watcher's memory. The proxies that share a set of listeners all change at about the same time.
const mostComparisons = 1024

// Watcher makes Trackers, and compares each pair of listener sets once for all of them. The zero value is ready for use.
type Watcher struct {
	mu       sync.Mutex
	compared map[comparison][]uint32
}

type comparison struct {
	old, next compiled.Hash
	gateway   bool
}

func (w *Watcher) tightenedPorts(old, next *compiled.Set, gateway bool) []uint32 {
	key := comparison{old.Hash(), next.Hash(), gateway}
	if key.old == key.next {
		return nil
	}
	w.mu.Lock()
	ports, known := w.compared[key]
	w.mu.Unlock()
	if known {
		return ports
	}
	ports = tightenedPorts(old, next, gateway)
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.compared == nil || len(w.compared) >= mostComparisons {
		w.compared = map[comparison][]uint32{}
	}
	w.compared[key] = ports
	return ports
}
