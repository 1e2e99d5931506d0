package mesh

import (
	"iter"
	"maps"
	"slices"
	"strings"
)

// Labels is a string map in a comparable form, so that it can be part of a memo key.
type Labels struct{ packed string }

// Sorted pairs are packed between bytes that no valid UTF-8 text holds.
const pairStart, keyEnd = "\xff", "\xfe"

// LabelsOf packs a map.
func LabelsOf(m map[string]string) Labels {
	var b strings.Builder
	for _, key := range slices.Sorted(maps.Keys(m)) {
		b.WriteString(pairStart + key + keyEnd + m[key])
	}
	return Labels{b.String()}
}

// Lookup returns a label's value and whether it is set.
func (l Labels) Lookup(key string) (string, bool) {
	_, rest, ok := strings.Cut(l.packed, pairStart+key+keyEnd)
	value, _, _ := strings.Cut(rest, pairStart)
	return value, ok
}

// Get returns a label's value, or "".
func (l Labels) Get(key string) string {
	value, _ := l.Lookup(key)
	return value
}

// Match reports whether every pair of the selector is present. An empty selector matches.
func (l Labels) Match(selector map[string]string) bool {
	for key, want := range selector {
		if value, ok := l.Lookup(key); !ok || value != want {
			return false
		}
	}
	return true
}

// All yields the pairs in key order.
func (l Labels) All() iter.Seq2[string, string] {
	return func(yield func(string, string) bool) {
		for pair := range strings.SplitSeq(l.packed, pairStart) {
			if key, value, ok := strings.Cut(pair, keyEnd); ok && !yield(key, value) {
				return
			}
		}
	}
}

// Map unpacks the labels into a new map.
func (l Labels) Map() map[string]string { return maps.Collect(l.All()) }

// with returns the labels of both; those of over win.
func (l Labels) with(over Labels) Labels {
	merged := l.Map()
	maps.Insert(merged, over.All())
	return LabelsOf(merged)
}
