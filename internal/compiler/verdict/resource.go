package verdict

import (
	"hash/maphash"
	"math/bits"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"

	"telltale/internal/base/lists"
	"telltale/internal/base/memo"
	"telltale/internal/envoy/compiled"
)

// findings are what a walk learns of one resource, piece or extension config. Paths start there.
type findings struct {
	faults    []*fault
	clusters  []reference // that must exist
	addresses []reference // that a listener takes

	outline    []byte   // of a filter chain: what the listener's rules read of it
	domains    []uint64 // of a virtual host, hashed
	readsTable bool     // a virtual host that the route table's rules must see
}

type reference struct{ path, name string }

type contentKey struct {
	proxy Proxy
	hash  compiled.Hash
}

// A cell caches the findings for some content. Its memo key is only a hash, so the memo cannot compute the findings itself:
// the first reader that has the content fills the cell. Every reader would fill it alike.
type cell = atomic.Pointer[findings]

var (
	cells      = memo.Define("verdict.content", func(*memo.Ctx, contentKey) *cell { return new(cell) }, nil)
	noFindings = new(findings)
)

// once returns the findings for the content with that hash. If they are not cached, it runs judge in a new walk.
func (w *walk) once(hash compiled.Hash, judge func(*walk)) *findings {
	cell := cells.Get(w.ctx, contentKey{w.proxy, hash})
	if found := cell.Load(); found != nil {
		return found
	}
	w.path = slices.Grow(w.path, 8) // room for the inner walk's steps, and the next one's
	inner, found := &walk{judge: w.judge, depth: w.depth, path: w.path[len(w.path):]}, noFindings
	judge(inner)
	if f := inner.findings; len(f.faults)+len(f.clusters)+len(f.addresses)+len(f.outline)+len(f.domains) > 0 || f.readsTable {
		kept := f // so that only this case allocates
		found = &kept
	}
	cell.Store(found)
	return found
}

// adopt takes over the findings of a part that lies at path.
func (w *walk) adopt(path string, inner *findings) {
	for _, f := range inner.faults {
		moved := *f
		moved.path, moved.others = compiled.Join(path, f.path), nil
		for _, other := range f.others {
			moved.others = append(moved.others, compiled.Join(path, other))
		}
		w.faults = append(w.faults, &moved)
	}
	for _, m := range inner.clusters {
		w.clusters = append(w.clusters, reference{compiled.Join(path, m.path), m.name})
	}
}

func (w *walk) resource(r *compiled.Resource) *findings {
	if r.Template != nil {
		r = r.Template // Envoy takes any names
	}
	return w.once(r.Hash, func(w *walk) {
		switch r.Type {
		case compiled.Listener:
			w.listener(r)
		case compiled.Route:
			w.routeTable(r)
		case compiled.Extension:
			w.root(r.Message(), discoveredFilter)
		default:
			w.root(r.Message(), nil)
		}
	})
}

// listener judges each chain alone, and then the listener with only an outline of each.
func (w *walk) listener(r *compiled.Resource) {
	head := compiled.Unmarshal[*listenerv3.Listener](r.Head)
	w.constraints(head)
	if head.GetApiListener() != nil {
		return // over LDS, Envoy drops it with a warning
	}
	w.parts(head)
	for i, piece := range r.Pieces {
		found := w.once(piece.Hash, func(w *walk) {
			chain := compiled.Unmarshal[*listenerv3.FilterChain](piece.Body())
			w.root(chain, nil)
			w.outline = compiled.Any(outline(chain)).GetValue()
		})
		w.adoptPiece(r, i, found)
		head.FilterChains = append(head.FilterChains, compiled.Unmarshal[*listenerv3.FilterChain](found.outline))
	}
	w.apply(planOf(head), head)
}

func outline(chain *listenerv3.FilterChain) *listenerv3.FilterChain {
	o := &listenerv3.FilterChain{Name: chain.GetName(), FilterChainMatch: chain.GetFilterChainMatch()}
	if socket := chain.GetTransportSocket(); isQUIC(socket) {
		o.TransportSocket = socket
	}
	return o
}

// routeTable judges each virtual host alone, and then the table with only the hosts that can concern its rules.
func (w *walk) routeTable(r *compiled.Resource) {
	head := compiled.Unmarshal[*routev3.RouteConfiguration](r.Head)
	w.constraints(head)
	w.parts(head)
	hosts := w.virtualHosts(r)
	for i, found := range hosts {
		w.adoptPiece(r, i, found)
	}
	all := head.GetValidateClusters().GetValue() || shareDomains(hosts)
	for i, host := range hosts {
		if all || host.readsTable {
			if head.VirtualHosts == nil {
				head.VirtualHosts = make([]*routev3.VirtualHost, len(hosts))
			}
			head.VirtualHosts[i] = compiled.Unmarshal[*routev3.VirtualHost](r.Pieces[i].Body())
		}
	}
	w.apply(planOf(head), head)
}

// virtualHosts returns the findings of each of a table's hosts. Of a variant of another table it looks up only those that differ.
func (w *walk) virtualHosts(r *compiled.Resource) []*findings {
	if r.Base == nil {
		return lists.Map(r.Pieces, w.virtualHost)
	}
	hosts := slices.Clone(baseHosts.Get(w.ctx, baseKey{w.proxy, r.Base}))
	for i, piece := range r.Pieces {
		if piece != r.Base.Pieces[i] {
			hosts[i] = w.virtualHost(piece)
		}
	}
	return hosts
}

type baseKey struct {
	proxy Proxy
	table *compiled.Resource
}

var baseHosts = memo.Define("verdict.baseHosts", func(c *memo.Ctx, key baseKey) []*findings {
	return lists.Map(key.table.Pieces, newWalk(c, key.proxy).virtualHost)
}, nil)

func (w *walk) virtualHost(piece *compiled.Piece) *findings {
	return w.once(piece.Hash, func(w *walk) {
		host := compiled.Unmarshal[*routev3.VirtualHost](piece.Body())
		w.root(host, nil)
		w.domains = make([]uint64, len(host.GetDomains()))
		for i, domain := range host.GetDomains() {
			w.domains[i] = maphash.String(domainSeed, strings.ToLower(domain)) | 1
		}
	})
}

func (w *walk) adoptPiece(r *compiled.Resource, i int, found *findings) {
	if len(found.faults)+len(found.clusters) > 0 {
		w.adopt(r.PiecePath(i), found)
	}
}

// The seed decides only how often the exact comparison runs, never a result.
var domainSeed = maphash.MakeSeed()

var hashTables = sync.Pool{New: func() any { return new([]uint64) }}

// shareDomains reports whether any hash comes twice. Open addressing is several times faster than a map here.
func shareDomains(hosts []*findings) bool {
	n := 0
	for _, host := range hosts {
		n += len(host.domains)
	}
	room := hashTables.Get().(*[]uint64)
	defer hashTables.Put(room)
	*room = append((*room)[:0], make([]uint64, 1<<bits.Len(uint(n+n/2)))...)
	seen := *room
	mask := uint64(len(seen) - 1)
	for _, host := range hosts {
		for _, hash := range host.domains {
			i := hash >> 1 & mask
			for ; seen[i] != 0; i = (i + 1) & mask {
				if seen[i] == hash {
					return true
				}
			}
			seen[i] = hash
		}
	}
	return false
}
