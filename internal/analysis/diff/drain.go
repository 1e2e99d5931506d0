package diff

import (
	"cmp"
	"math/big"
	"slices"

	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	"google.golang.org/protobuf/proto"

	"telltale/internal/envoy/compiled"
)

// Drain is a listener on which Envoy would close connections.
type Drain struct {
	Listener string `json:"listener"`
	Extent   Extent `json:"extent"`
	// Chains are the names of the filter chains that drain, if not the whole listener does.
	Chains  []string `json:"chains,omitempty"`
	Proxies []string `json:"proxies"`
}

// Extent is how much of a listener drains.
type Extent string

// The extents. Envoy keeps the connections of unchanged chains only if nothing outside the chains changes.
const (
	SomeChains      Extent = "chains"
	WholeListener   Extent = "listener"
	RemovedListener Extent = "removed"
)

func drainsOf(changes []*resourceChange, names *workloadNames) []Drain {
	type gathered struct {
		Drain
		proxies *big.Int
	}
	var all ordered[[2]string, *gathered]
	for _, p := range changes {
		if p.kind != compiled.Listener || !p.exists(before) || p.refused {
			continue
		}
		if extent, chains := drainOf(p.resources); extent != SomeChains || len(chains) > 0 {
			g := all.at([2]string{p.name, string(extent)}, func() *gathered {
				return &gathered{Drain{Listener: p.name, Extent: extent}, new(big.Int)}
			})
			g.Chains = append(g.Chains, chains...)
			g.proxies.Or(g.proxies, p.proxies)
		}
	}
	drains := []Drain{}
	for _, g := range all.values {
		slices.Sort(g.Chains)
		g.Chains, g.Proxies = slices.Compact(g.Chains), names.of(g.proxies)
		drains = append(drains, g.Drain)
	}
	slices.SortStableFunc(drains, func(a, b Drain) int { return cmp.Compare(a.Listener, b.Listener) })
	return drains
}

func drainOf(versions [2]*compiled.Resource) (extent Extent, chains []string) {
	if versions[after] == nil {
		return RemovedListener, nil
	}
	if !slices.Equal(versions[before].Head, versions[after].Head) {
		var heads [2]*listenerv3.Listener
		var defaults [2]*listenerv3.FilterChain
		for which, r := range versions {
			head := compiled.Decode[*listenerv3.Listener](&compiled.Resource{Type: r.Type, Name: r.Name, Head: r.Head})
			heads[which], defaults[which] = head, head.GetDefaultFilterChain()
			head.DefaultFilterChain, head.FilterChainMatcher = nil, nil
		}
		if !proto.Equal(heads[before], heads[after]) {
			return WholeListener, nil
		}
		if old := defaults[before]; old != nil && !proto.Equal(old, defaults[after]) {
			chains = append(chains, cmp.Or(old.GetName(), "(default)"))
		}
	}
	for _, i := range piecesOnlyIn(versions, before) {
		chains = append(chains, cmp.Or(versions[before].Pieces[i].ChainName(), "(unnamed)"))
	}
	return SomeChains, chains
}
