// Package memo recomputes only what an edit can have changed.
//
// A Func records every Input and Func that it reads, misses included. Setting
// an Input marks its readers dirty; a dirty value is recomputed when next read,
// and only if something that it read really changed. A recomputed value equal
// to the old one keeps the old one, which stops the change there.
//
// Inputs and Funcs are definitions and hold no state, so they can be package
// variables. All state is in a Graph, which is not safe for concurrent use.
// Values are shared between readers and must never be modified.
package memo

import (
	"hash/maphash"
	"maps"
	"slices"
)

// Graph holds the values and who read them.
type Graph struct {
	tables   map[*definition]any // each a table[K, V]
	seed     maphash.Seed
	nodes    []*node // by id
	freeIDs  []nodeID
	revision uint64
	runs     uint64
	orphans  []*node // may have lost their last reader since the last Sweep
	computed map[string]int
	size     int
}

type definition struct{ name string }

// NewGraph returns an empty graph.
func NewGraph() *Graph {
	return &Graph{tables: map[*definition]any{}, seed: maphash.MakeSeed(), nodes: []*node{nil}, computed: map[string]int{}, revision: 1}
}

// Computed counts how often each Func has run, by name.
func (g *Graph) Computed() map[string]int { return maps.Clone(g.computed) }

// Size is the number of values held.
func (g *Graph) Size() int { return g.size }

// Sweep evicts the values that no Watcher depends on. Its cost follows the
// number of values dropped, not the size of the graph.
func (g *Graph) Sweep() {
	for len(g.orphans) > 0 {
		last := len(g.orphans) - 1
		n := g.orphans[last]
		g.orphans[last], g.orphans = nil, g.orphans[:last]
		n.queued = false
		if len(n.readers) == 0 && n.owner.evict(g) {
			g.release(n)
			g.size--
		}
	}
}

// Ctx is one running computation. It must not be kept once that returns.
type Ctx struct {
	graph *Graph
	node  *node // nil in a one-off Read
	run   uint64
	next  int // how many reads this run has made
}

// Graph returns the graph that c computes in.
func (c *Ctx) Graph() *Graph { return c.graph }

// Read returns a context for one-off questions. What it computes stays until the next Sweep.
func (g *Graph) Read() *Ctx { return &Ctx{graph: g} }

type owner interface {
	recompute(*Ctx) (changed bool)
	evict(*Graph) bool
	dirtied()
}

// nodeID is an index into Graph.nodes. 0 is no node.
type nodeID uint32

// An edge stores its index in the opposite list, so that either end unlinks in constant time.
// Edges far outnumber nodes, so they are small and hold no pointer for the collector to follow.
type edge struct {
	node     nodeID
	opposite uint32
}

type node struct {
	owner      owner
	reads      []edge // in the order read
	readers    []edge
	changedAt  uint64
	verifiedAt uint64 // 0 until a computation has run to its end
	lastRun    uint64 // the run that last read this node
	id         nodeID
	dirty      bool // implies that every reader is dirty
	running    bool
	queued     bool
	held       bool // a set Input, or a Func that has a value
}

// admit gives n an id, unless it has one.
func (g *Graph) admit(n *node) {
	switch last := len(g.freeIDs) - 1; {
	case n.id != 0:
	case last >= 0:
		n.id, g.freeIDs = g.freeIDs[last], g.freeIDs[:last]
		g.nodes[n.id] = n
	default:
		n.id, g.nodes = nodeID(len(g.nodes)), append(g.nodes, n)
	}
}

// release unlinks a node that has no readers, and takes back its id.
func (g *Graph) release(n *node) {
	g.dropReads(n, 0)
	if n.id != 0 {
		g.nodes[n.id], g.freeIDs, n.id = nil, append(g.freeIDs, n.id), 0
	}
}

// record notes that c read n. A rerun mostly repeats its reads, and then keeps its edges.
func (c *Ctx) record(n *node) {
	reader := c.node
	if reader == nil || n.lastRun == c.run {
		return
	}
	n.lastRun = c.run
	if c.next >= len(reader.reads) || reader.reads[c.next].node != n.id {
		c.graph.dropReads(reader, c.next)
		reader.reads = append(reader.reads, edge{n.id, uint32(len(n.readers))})
		n.readers = append(n.readers, edge{reader.id, uint32(c.next)})
	}
	c.next++
}

func (g *Graph) dropReads(reader *node, from int) {
	for _, read := range reader.reads[from:] {
		n := g.nodes[read.node]
		last := len(n.readers) - 1
		moved := n.readers[last]
		n.readers[read.opposite] = moved
		g.nodes[moved.node].reads[moved.opposite].opposite = read.opposite
		n.readers = n.readers[:last]
		if last == 0 {
			g.orphan(n)
		}
	}
	reader.reads = reader.reads[:from]
}

func (g *Graph) orphan(n *node) {
	if !n.queued {
		n.queued = true
		g.orphans = append(g.orphans, n)
	}
}

func (g *Graph) dirtyReaders(n *node) {
	for _, e := range n.readers {
		if reader := g.nodes[e.node]; !reader.dirty {
			reader.dirty = true
			reader.owner.dirtied()
			g.dirtyReaders(reader)
		}
	}
}

// refresh brings n up to date. After a panic n stays dirty, and runs again when next read.
func (g *Graph) refresh(n *node) {
	if !n.dirty {
		return
	}
	if n.running {
		panic("memo: a value depends on itself")
	}
	n.running = true
	defer func() { n.running = false }()
	if n.verifiedAt == 0 || g.readsChanged(n) {
		n.verifiedAt = 0
		g.admit(n)
		g.runs++
		c := &Ctx{graph: g, node: n, run: g.runs}
		if n.owner.recompute(c) {
			n.changedAt = g.revision
		}
		g.dropReads(n, c.next)
		if cap(n.reads) > len(n.reads)+len(n.reads)/4+1 {
			n.reads = slices.Clone(n.reads)
		}
	}
	n.dirty, n.verifiedAt = false, g.revision
}

// readsChanged stops at the first change, because later reads may have depended on it.
func (g *Graph) readsChanged(n *node) bool {
	for _, e := range n.reads {
		read := g.nodes[e.node]
		if g.refresh(read); read.changedAt > n.verifiedAt {
			return true
		}
	}
	return false
}
