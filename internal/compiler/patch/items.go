package patch

import (
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	"telltale/internal/envoy/compiled"
)

// item is an entry of a list with its own provenance, so that the two move together.
type item[M proto.Message] = compiled.Marked[M]

// takeItems pairs each entry of a list with its own marks, which it removes from marks.
func takeItems[M proto.Message](marks *compiled.Marks, field string, values []M) []item[M] {
	items := make([]item[M], len(values))
	for i, value := range values {
		items[i].Value = value
	}
	var others compiled.Marks
	for _, mark := range *marks {
		after, inList := strings.CutPrefix(mark.Path, field+"[")
		digits, rest, _ := strings.Cut(after, "]")
		if i, err := strconv.Atoi(digits); inList && err == nil && i < len(items) {
			items[i].Marks.Add(strings.TrimPrefix(rest, "."), mark.Origin)
		} else {
			others = append(others, mark)
		}
	}
	*marks = others
	return items
}

// putItems undoes takeItems.
func putItems[M proto.Message](marks *compiled.Marks, field string, items []item[M]) []M {
	var values []M
	for i, it := range items {
		values = append(values, it.Value)
		marks.Nest(compiled.Index(field, i), it.Marks)
	}
	return values
}

// takeUnder moves the marks inside a singular field out of marks.
func takeUnder(marks *compiled.Marks, field string) compiled.Marks {
	var inside, others compiled.Marks
	for _, mark := range *marks {
		if compiled.Within(mark.Path, field) {
			inside.Add(strings.TrimPrefix(mark.Path[len(field):], "."), mark.Origin)
		} else {
			others = append(others, mark)
		}
	}
	*marks = others
	return inside
}

// valueOf is a private copy of a patch's value.
func valueOf[M proto.Message](p *Patch) item[M] {
	return item[M]{Value: proto.Clone(p.Value.Message).(M), Marks: slices.Clone(p.marks)}
}

// anchor picks the entries of a list that a patch is relative to.
type anchor[M proto.Message] struct {
	given   bool // the match names an entry
	matches func(M) bool
}

// rearrange carries out any operation but a merge on an ordered list.
func rearrange[M proto.Message](s site, p *Patch, owner *compiled.Marks, items []item[M], a anchor[M]) []item[M] {
	matches := func(it item[M]) bool { return a.matches(it.Value) }
	op, at := p.operation(), -1
	switch {
	case op == opAdd || op == opInsertAfter && !a.given:
		at = len(items)
	case op == opInsertFirst || op == opInsertBefore && !a.given:
		at = 0
	case !a.given:
		s.entry(p).fail(byMissingFilterName, op.String(), nil)
	default:
		if at = slices.IndexFunc(items, matches); at >= 0 && op == opInsertAfter {
			at++
		}
	}
	if at < 0 {
		return items
	}
	s.touched(p, true)
	switch op {
	case opRemove:
		owner.Add("", p.Origin.At(".patch.operation"))
		return slices.DeleteFunc(items, matches)
	case opReplace:
		return slices.Replace(items, at, at+1, valueOf[M](p))
	default:
		return slices.Insert(items, at, valueOf[M](p))
	}
}

var byMissingFilterName = &condition{20, "patch.operation", "filter is named in the match for"}
