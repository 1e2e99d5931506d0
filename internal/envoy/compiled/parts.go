package compiled

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"telltale/internal/base/finding"
)

// Part returns value with each origin marked as a cause of all of it.
func Part[T any](value T, origins ...finding.Origin) Marked[T] {
	part := Marked[T]{Value: value}
	for _, origin := range origins {
		part.Marks.Add("", origin)
	}
	return part
}

// SamePart compares content and provenance.
func SamePart[M proto.Message](a, b Marked[M]) bool {
	return proto.Equal(a.Value, b.Value) && slices.Equal(a.Marks, b.Marks)
}

// SameParts compares content and provenance.
func SameParts[M proto.Message](a, b []Marked[M]) bool { return slices.EqualFunc(a, b, SamePart[M]) }
