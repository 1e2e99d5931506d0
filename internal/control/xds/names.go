package xds

import (
	"hash/maphash"
	"slices"
)

// fingerprint identifies a list of names in any order. The seed of sum is
// secret, so a client cannot pass one list off as another.
type fingerprint struct {
	sum          uint64
	count, bytes int
}

func (f *fingerprint) add(hash uint64, length int) {
	f.sum, f.count, f.bytes = f.sum+hash, f.count+1, f.bytes+length
}

func (f *fingerprint) remove(hash uint64, length int) {
	f.sum, f.count, f.bytes = f.sum-hash, f.count-1, f.bytes-length
}

// nameSet is an immutable set of resource names. Streams that ask for the same names share one. nil is empty.
type nameSet struct {
	sorted      []string
	fingerprint fingerprint
}

func (s *nameSet) list() []string {
	if s == nil {
		return nil
	}
	return s.sorted
}

func (s *nameSet) has(name string) bool {
	_, found := slices.BinarySearch(s.list(), name)
	return found
}

// nameTable interns the name sets that are in use.
type nameTable struct {
	seed maphash.Seed
	sets interned[fingerprint, nameSet]
}

// intern returns the set with that fingerprint, calling list for a fresh slice of its names only if there is none.
func (t *nameTable) intern(key fingerprint, list func() []string) *nameSet {
	if key.count == 0 {
		return nil
	}
	if set := t.sets.swap(key, nil); set != nil {
		return set
	}
	names := list()
	slices.Sort(names)
	if names = slices.Compact(names); len(names) != key.count {
		return t.of(names)
	}
	return t.sets.swap(key, &nameSet{names, key})
}

func (t *nameTable) of(names []string) *nameSet {
	var key fingerprint
	for _, name := range names {
		key.add(maphash.String(t.seed, name), len(name))
	}
	return t.intern(key, func() []string { return slices.Clone(names) })
}

// union takes time in the size of b, except for the first stream that needs the result.
func (t *nameTable) union(a, b *nameSet) *nameSet {
	if a == nil || a == b {
		return b
	}
	key := a.fingerprint
	for _, name := range b.list() {
		if !a.has(name) {
			key.add(maphash.String(t.seed, name), len(name))
		}
	}
	if key == a.fingerprint {
		return a
	}
	return t.intern(key, func() []string {
		return slices.AppendSeq(append(make([]string, 0, key.count), a.sorted...), func(yield func(string) bool) {
			for _, name := range b.sorted {
				if !a.has(name) && !yield(name) {
					return
				}
			}
		})
	})
}

// minus returns the names of a that are not in b.
func (t *nameTable) minus(a, b *nameSet) *nameSet {
	switch {
	case a == b:
		return nil
	case a == nil || b == nil:
		return a
	case len(b.sorted) > len(a.sorted)/8:
		return t.of(sortedMinus(a.sorted, b.sorted))
	}
	key := a.fingerprint
	for _, name := range b.sorted {
		if a.has(name) {
			key.remove(maphash.String(t.seed, name), len(name))
		}
	}
	return t.intern(key, func() []string { return sortedMinus(a.sorted, b.sorted) })
}

func sortedMinus(a, b []string) (rest []string) {
	for _, name := range a {
		for len(b) > 0 && b[0] < name {
			b = b[1:]
		}
		if len(b) > 0 && b[0] == name {
			b = b[1:]
		} else {
			rest = append(rest, name)
		}
	}
	return rest
}
