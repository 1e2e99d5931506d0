package compiled

import (
	"iter"
	"slices"
	"strconv"
	"strings"

	"telltale/internal/base/finding"
)

// Mark ties a part of an Envoy message to a field that caused it.
//
// Path has proto field names, list indexes and map keys, and runs through an Any
// as if it were its payload: filter_chains[0].filters[1].typed_config.http_filters[2],
// or rules.policies["ns[shop]-policy[api]-rule[0]"]. The empty path is the whole message.
type Mark struct {
	Path   string
	Origin finding.Origin
}

// Marks is the provenance of one message.
type Marks []Mark

// Marked is a part of a resource on its way into a larger one. The paths start at Value.
type Marked[T any] struct {
	Value T
	Marks Marks
}

// Add records that origin caused the part at path. An origin with no object is left out.
func (m *Marks) Add(path string, origin finding.Origin) {
	if origin.Object != (finding.Ref{}) {
		*m = append(*m, Mark{path, origin})
	}
}

// Nest adds the marks of a message that was placed at path.
func (m *Marks) Nest(path string, inner Marks) {
	*m = slices.Grow(*m, len(inner))
	for _, mark := range inner {
		*m = append(*m, Mark{Join(path, mark.Path), mark.Origin})
	}
}

// Blame returns the origins of the innermost marked part that holds path, in the order marked.
func (m Marks) Blame(path string) []finding.Origin { return blame(slices.Values(m), path) }

func blame(marks iter.Seq[Mark], path string) []finding.Origin {
	var origins []finding.Origin
	depth := -1
	for mark := range marks {
		if len(mark.Path) < depth || !Within(path, mark.Path) {
			continue
		}
		if len(mark.Path) > depth {
			origins, depth = nil, len(mark.Path)
		}
		origins = append(origins, mark.Origin)
	}
	return origins
}

// Marks returns a copy of all of the resource's provenance.
func (r *Resource) Marks() Marks {
	all := r.HeadMarks()
	for i, p := range r.Pieces {
		all.Nest(r.PiecePath(i), p.Marks())
	}
	return all
}

// EachOrigin visits the origin of every mark of the resource and its pieces, at less cost than Marks.
func (r *Resource) EachOrigin(visit func(finding.Origin)) {
	each := func(m Mark) bool { visit(m.Origin); return true }
	r.marks.all(each)
	for _, p := range r.Pieces {
		p.marks.all(each)
	}
}

// HeadMarks is the provenance of all but the pieces.
func (r *Resource) HeadMarks() Marks { return r.marks.unpack() }

// Marks is the piece's provenance.
func (p *Piece) Marks() Marks { return p.marks.unpack() }

// PiecePath is the path of Pieces[i].
func (r *Resource) PiecePath(i int) string { return Index(types[r.Type].pieces, i) }

// Blame returns the origins of the innermost marked part that holds path.
func (r *Resource) Blame(path string) []finding.Origin {
	return r.blameWith(path, func(_ int, marks packedMarks, path string) []finding.Origin { return blame(marks.all, path) })
}

// blameWith asks the piece that holds path, and then the head. A part is the index of a piece, or -1 for the head.
func (r *Resource) blameWith(path string, within func(part int, marks packedMarks, path string) []finding.Origin) []finding.Origin {
	if i, rest, ok := cutIndex(path, types[r.Type].pieces); ok && i < len(r.Pieces) {
		if origins := within(i, r.Pieces[i].marks, rest); origins != nil {
			return origins
		}
	}
	return within(-1, r.marks, path)
}

// Index is the path of a list's entry.
func Index(list string, i int) string { return list + "[" + strconv.Itoa(i) + "]" }

// Key is the path of a map's entry.
func Key(field, key string) string { return field + "[" + strconv.Quote(key) + "]" }

// Join puts two paths together. Either may be empty.
func Join(outer, inner string) string {
	if outer == "" || inner == "" {
		return outer + inner
	}
	return outer + "." + inner
}

// Within reports whether path is outer or lies inside it.
func Within(path, outer string) bool {
	rest, ok := strings.CutPrefix(path, outer)
	return ok && (outer == "" || rest == "" || rest[0] == '.' || rest[0] == '[')
}

// cutIndex splits list[i].rest.
func cutIndex(path, list string) (i int, rest string, ok bool) {
	after, ok := strings.CutPrefix(path, list+"[")
	if !ok || list == "" {
		return 0, "", false
	}
	digits, rest, _ := strings.Cut(after, "]")
	i, err := strconv.Atoi(digits)
	return i, strings.TrimPrefix(rest, "."), err == nil && i >= 0
}
