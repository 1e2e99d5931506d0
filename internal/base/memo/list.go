package memo

import (
	"iter"
	"slices"
	"unique"
)

// List is an immutable list that equals any other with the same elements, and so can be part of a key.
// Comparing and hashing one takes constant time.
type List[T comparable] struct{ head unique.Handle[link[T]] }

type link[T comparable] struct {
	value T
	rest  List[T]
}

// ListOf copies values into a List.
func ListOf[T comparable](values ...T) List[T] {
	var list List[T]
	for _, value := range slices.Backward(values) {
		list = List[T]{unique.Make(link[T]{value, list})}
	}
	return list
}

// All yields the elements in order.
func (l List[T]) All() iter.Seq[T] {
	return func(yield func(T) bool) {
		for l != (List[T]{}) {
			next := l.head.Value()
			if !yield(next.value) {
				return
			}
			l = next.rest
		}
	}
}
