package mesh

import (
	"slices"
	"sync"
	"sync/atomic"

	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/model/resource"
)

// Index finds objects by keys taken from each object alone. It is how a reader
// depends on the few objects that concern it, and not on all of a kind.
type Index[K comparable] struct {
	kinds   []string
	keys    func(*resource.Object, Options) []K
	members *memo.Input[K, *members]
}

// members are the objects under one key, sorted.
type members struct {
	refs []finding.Ref
	// read is set once a reader may hold refs. Until then they are edited in place, or a large load would copy them for each object.
	read atomic.Bool
}

type indexer interface {
	prepare(*Store)
	update(s *Store, ref finding.Ref, old, next *resource.Object)
}

// NewIndex declares an index over the given kinds, or over all if none is given. A store builds it on first use.
func NewIndex[K comparable](name string, keys func(*resource.Object, Options) []K, kinds ...string) *Index[K] {
	return &Index[K]{kinds, keys, memo.NewInput[K, *members](name)}
}

// Refs names the objects under key, sorted. An edit that leaves an object's keys alone does not disturb the reader.
func (ix *Index[K]) Refs(c *memo.Ctx, key K) []finding.Ref {
	ix.prepare(storeOf(c))
	found := ix.members.Get(c, key)
	if found == nil {
		return nil
	}
	found.read.Store(true)
	return slices.Clip(found.refs)
}

// prepare builds the index, unless the store has it already.
func (ix *Index[K]) prepare(s *Store) {
	build, ok := s.indexes.Load(ix)
	if !ok {
		build, _ = s.indexes.LoadOrStore(ix, sync.OnceFunc(func() { ix.build(s) }))
	}
	build.(func())()
}

// Objects returns the objects under key, oldest first.
func (ix *Index[K]) Objects(c *memo.Ctx, key K) []*resource.Object {
	refs := ix.Refs(c, key)
	if len(refs) == 0 {
		return nil
	}
	found := make([]*resource.Object, len(refs))
	for i, ref := range refs {
		found[i] = Object(c, ref)
	}
	slices.SortStableFunc(found, resource.CompareAge)
	return found
}

func (ix *Index[K]) covers(kind string) bool {
	return len(ix.kinds) == 0 || slices.Contains(ix.kinds, kind)
}

func (ix *Index[K]) build(s *Store) {
	byKey := map[K][]finding.Ref{}
	for kind, ofKind := range s.byKind {
		if !ix.covers(kind) {
			continue
		}
		for ref, o := range ofKind {
			for _, key := range ix.keys(o, s.options) {
				byKey[key] = append(byKey[key], ref)
			}
		}
	}
	for key, refs := range byKey {
		slices.SortFunc(refs, finding.Ref.Compare)
		ix.members.Set(s.graph, key, &members{refs: slices.Compact(refs)})
	}
}

func (ix *Index[K]) update(s *Store, ref finding.Ref, old, next *resource.Object) {
	if !ix.covers(ref.Kind) {
		return
	}
	var before, after []K
	if old != nil {
		before = ix.keys(old, s.options)
	}
	if next != nil {
		after = ix.keys(next, s.options)
	}
	for _, key := range before {
		if !slices.Contains(after, key) {
			ix.setMember(s.graph, key, ref, false)
		}
	}
	for _, key := range after {
		ix.setMember(s.graph, key, ref, true)
	}
}

func (ix *Index[K]) setMember(g *memo.Graph, key K, ref finding.Ref, member bool) {
	old := ix.members.Get(g.Read(), key)
	if old == nil {
		old = new(members)
	}
	refs := old.refs
	i, found := slices.BinarySearchFunc(refs, ref, finding.Ref.Compare)
	if found == member {
		return
	}
	if old.read.Load() {
		refs = append(make([]finding.Ref, 0, len(refs)+1), refs...)
	}
	switch {
	case member:
		ix.members.Set(g, key, &members{refs: slices.Insert(refs, i, ref)})
	case len(refs) == 1:
		ix.members.Delete(g, key)
	default:
		ix.members.Set(g, key, &members{refs: slices.Delete(refs, i, i+1)})
	}
}

type kindIn struct{ kind, namespace string }

var (
	byKind = NewIndex("mesh.byKind", func(o *resource.Object, _ Options) []string { return []string{o.Kind} })

	byNamespace = NewIndex("mesh.byNamespace", func(o *resource.Object, _ Options) []kindIn {
		return []kindIn{{o.Kind, o.Namespace}}
	})
)

// RefsOfKind names every object of a kind, sorted.
func RefsOfKind(c *memo.Ctx, kind string) []finding.Ref { return byKind.Refs(c, kind) }

// InNamespace returns a namespace's objects of one kind, oldest first.
func InNamespace(c *memo.Ctx, kind, namespace string) []*resource.Object {
	return byNamespace.Objects(c, kindIn{kind, namespace})
}
