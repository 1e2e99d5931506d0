// Package lists has the operations on slices that the standard package slices lacks. None changes its argument.
package lists

import (
	"cmp"
	"maps"
	"slices"
)

// Map returns the result of convert for each value.
func Map[T, U any](values []T, convert func(T) U) []U {
	converted := make([]U, len(values))
	for i, value := range values {
		converted[i] = convert(value)
	}
	return converted
}

// Filter returns the values for which keep is true.
func Filter[T any](values []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(values), func(v T) bool { return !keep(v) })
}

// All reports whether holds is true of every value, as it is when there are none.
func All[T any](values []T, holds func(T) bool) bool {
	return !slices.ContainsFunc(values, func(v T) bool { return !holds(v) })
}

// Subset reports whether all has each value of some.
func Subset[T comparable](some, all []T) bool {
	return All(some, func(value T) bool { return slices.Contains(all, value) })
}

// Distinct returns the values in order, each once.
func Distinct[T cmp.Ordered](values []T) []T {
	return slices.Compact(slices.Sorted(slices.Values(values)))
}

// Unique drops repeats and keeps the order.
func Unique[T comparable](values []T) []T { return FirstOfEach(values, func(v T) T { return v }) }

// FirstOfEach keeps the first of the values that have the same key.
func FirstOfEach[T any, K comparable](values []T, key func(T) K) []T {
	seen := map[K]bool{}
	return Filter(values, func(v T) bool {
		k := key(v)
		first := !seen[k]
		seen[k] = true
		return first
	})
}

// SortedKeys returns the keys of a map in order.
func SortedKeys[K cmp.Ordered, V any](m map[K]V) []K { return slices.Sorted(maps.Keys(m)) }
