package compiled

import (
	"iter"
	"slices"
	"strings"
)

// Set is resources of one type that many proxies may share. A nil Set is empty.
type Set struct {
	resources []*Resource
	hash      Hash
}

// NewSet takes over resources and sorts them by name. Resources of one name
// keep their order and all stay, so that the clash can be reported.
func NewSet(resources []*Resource) *Set {
	byName := func(a, b *Resource) int { return strings.Compare(a.Name, b.Name) }
	if !slices.IsSortedFunc(resources, byName) {
		slices.SortStableFunc(resources, byName)
	}
	return setOfSorted(resources)
}

func setOfSorted(resources []*Resource) *Set {
	hashes := make([]byte, 0, len(Hash{})*len(resources))
	for _, r := range resources {
		hashes = append(hashes, r.Hash[:]...)
	}
	return &Set{resources, hashOf(hashes)}
}

// With returns the set with new versions of some of the resources that it has.
func (s *Set) With(versions []*Resource) *Set {
	if len(versions) == 0 {
		return s
	}
	resources := slices.Clone(s.resources)
	for _, r := range versions {
		resources[s.search(r.Name)] = r
	}
	return setOfSorted(resources)
}

func (s *Set) search(name string) int {
	i, _ := slices.BinarySearchFunc(s.Resources(), name, func(r *Resource, name string) int { return strings.Compare(r.Name, name) })
	return i
}

// Resources are sorted by name. The caller must not modify the slice.
func (s *Set) Resources() []*Resource {
	if s == nil {
		return nil
	}
	return s.resources
}

// Hash identifies the content of the set.
func (s *Set) Hash() Hash {
	if s == nil {
		return hashOf(nil)
	}
	return s.hash
}

// Get returns the first resource of that name, or nil.
func (s *Set) Get(name string) *Resource {
	if r := s.from(name); r != nil && r.Name == name {
		return r
	}
	return nil
}

// HasPrefix reports whether some resource's name starts with prefix.
func (s *Set) HasPrefix(prefix string) bool {
	r := s.from(prefix)
	return r != nil && strings.HasPrefix(r.Name, prefix)
}

// from returns the first resource whose name does not sort before name.
func (s *Set) from(name string) *Resource {
	i := s.search(name)
	if i == len(s.Resources()) {
		return nil
	}
	return s.resources[i]
}

// Equal compares content and provenance.
func (s *Set) Equal(o *Set) bool {
	return s == o || s.Hash() == o.Hash() && slices.EqualFunc(s.Resources(), o.Resources(), (*Resource).Equal)
}

// Layers are all of a proxy's resources of one type. What many proxies share
// (the outbound clusters, say) is one Set and what is the proxy's own another,
// so an edit costs each proxy a few pointer comparisons. A compiler keeps each
// layer at the same index from one edit to the next.
type Layers []*Set

// Get returns the resource of that name, or nil.
func (l Layers) Get(name string) *Resource {
	for _, s := range l {
		if r := s.Get(name); r != nil {
			return r
		}
	}
	return nil
}

// All yields every resource, layer by layer.
func (l Layers) All() iter.Seq[*Resource] {
	return func(yield func(*Resource) bool) {
		for _, s := range l {
			for _, r := range s.Resources() {
				if !yield(r) {
					return
				}
			}
		}
	}
}

// Map returns the layers with each set replaced by what change makes of it. A layer that is nil stays so.
func (l Layers) Map(change func(*Set) *Set) Layers {
	changed := make(Layers, len(l))
	for i, set := range l {
		if set != nil {
			changed[i] = change(set)
		}
	}
	return changed
}

// Equal compares content and provenance.
func (l Layers) Equal(o Layers) bool { return slices.EqualFunc(l, o, (*Set).Equal) }

// Snapshot is one proxy's whole config, indexed by Type.
type Snapshot [NumTypes]Layers
