package diff

import (
	"math/big"
	"slices"
)

// workloadNames names sets of workloads, which are bits by the index of their pair.
type workloadNames struct {
	pairs []pair
	lists map[string][]string // a change to the whole mesh has the same few sets a thousand times
}

// of returns sorted names, which the caller must not modify.
func (r *workloadNames) of(members *big.Int) []string {
	key := string(members.Bytes())
	if r.lists[key] == nil {
		names := []string{}
		for i := range members.BitLen() {
			if members.Bit(i) == 1 {
				names = append(names, r.pairs[i].latest().Group())
			}
		}
		slices.Sort(names)
		r.lists[key] = slices.Compact(names)
	}
	return r.lists[key]
}

// where returns the set of the pairs that pass a test.
func (r *workloadNames) where(test func(pair) bool) *big.Int {
	members := new(big.Int)
	for i, p := range r.pairs {
		if test(p) {
			members.SetBit(members, i, 1)
		}
	}
	return members
}

// ordered is a map that remembers the order in which its keys came, so that a report is the same in every run.
type ordered[K comparable, V any] struct {
	byKey  map[K]V
	values []V
}

// at returns the value for a key, which it creates if need be.
func (o *ordered[K, V]) at(key K, create func() V) V {
	value, ok := o.byKey[key]
	if !ok {
		if value = create(); o.byKey == nil {
			o.byKey = map[K]V{}
		}
		o.byKey[key], o.values = value, append(o.values, value)
	}
	return value
}
