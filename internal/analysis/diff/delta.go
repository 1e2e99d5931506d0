package diff

import (
	"slices"
	"strconv"

	"telltale/internal/model/resource/tree"
)

// delta is one value that differs between two documents.
type delta struct {
	// values has nil on a side that lacks it.
	values [2]*tree.Node
	// fields are its paths. On a side that lacks an entry of a list, it is the path of the list.
	fields [2]string
	// label is a path for people, with the name of an entry in place of its index.
	label string
}

// deltas returns the innermost values that differ.
func deltas(a, b *tree.Node) []delta { return delta{values: [2]*tree.Node{a, b}}.refine(nil) }

func (d delta) refine(found []delta) []delta {
	a, b := d.values[before], d.values[after]
	switch {
	case equal(a, b):
	case a.Is(tree.Map) && b.Is(tree.Map):
		var keys []string
		for _, child := range slices.Concat(a.Children, b.Children) {
			keys = append(keys, child.Key)
		}
		slices.Sort(keys)
		for _, key := range slices.Compact(keys) {
			found = delta{
				[2]*tree.Node{a.Get(key), b.Get(key)},
				[2]string{tree.Member(d.fields[before], key), tree.Member(d.fields[after], key)}, tree.Member(d.label, key),
			}.refine(found)
		}
	case a.Is(tree.List) && b.Is(tree.List):
		for _, indexes := range align(a.Children, b.Children) {
			entry := delta{fields: d.fields}
			for which, i := range indexes {
				if i >= 0 {
					entry.values[which], entry.fields[which] = &d.values[which].Children[i], tree.Index(d.fields[which], i)
					entry.label = d.label + "[" + entryName(entry.values[which], i) + "]"
				}
			}
			found = entry.refine(found)
		}
	default:
		found = append(found, d)
	}
	return found
}

func entryName(entry *tree.Node, index int) string {
	if name := entry.Get("name").Str(); name != "" {
		return name
	}
	return strconv.Itoa(index)
}

func equal(a, b *tree.Node) bool {
	if a == nil || b == nil {
		return a == b
	}
	if a.Kind != b.Kind || a.Text != b.Text || len(a.Children) != len(b.Children) {
		return false
	}
	for i := range a.Children {
		if a.Children[i].Key != b.Children[i].Key || !equal(&a.Children[i], &b.Children[i]) {
			return false
		}
	}
	return true
}

// align pairs the entries of two lists in order, so that the pairs are as alike as can be. -1 is no entry.
func align(a, b []tree.Node) (indexes [][2]int) {
	const mostCells = 1 << 20 // beyond which entries are paired by position
	start := 0
	for start < min(len(a), len(b)) && equal(&a[start], &b[start]) {
		start++
	}
	for start < min(len(a), len(b)) && equal(&a[len(a)-1], &b[len(b)-1]) {
		a, b = a[:len(a)-1], b[:len(b)-1]
	}
	a, b = a[start:], b[start:]
	var best [][]int // the score of a[i:] and b[j:]
	if len(a)*len(b) <= mostCells {
		best = scores(a, b)
	}
	for i, j := 0, 0; i < len(a) || j < len(b); {
		switch {
		case j == len(b) || i < len(a) && best != nil && best[i][j] == best[i+1][j]:
			indexes, i = append(indexes, [2]int{start + i, -1}), i+1
		case i == len(a) || best != nil && best[i][j] == best[i][j+1]:
			indexes, j = append(indexes, [2]int{-1, start + j}), j+1
		default:
			indexes, i, j = append(indexes, [2]int{start + i, start + j}), i+1, j+1
		}
	}
	return indexes
}

func scores(a, b []tree.Node) [][]int {
	best := make([][]int, len(a)+1)
	best[len(a)] = make([]int, len(b)+1)
	for i := len(a) - 1; i >= 0; i-- {
		best[i] = make([]int, len(b)+1)
		for j := len(b) - 1; j >= 0; j-- {
			best[i][j] = max(best[i+1][j], best[i][j+1], best[i+1][j+1]+similarity(&a[i], &b[j]))
		}
	}
	return best
}

// similarity is 0 for entries with different names, and else grows with the members that they share.
func similarity(a, b *tree.Node) int {
	score := 0
	if one, other := a.Get("name").Str(), b.Get("name").Str(); one == other {
		score++
	} else if one != "" && other != "" {
		return 0
	}
	if equal(a, b) {
		score += 2
	}
	for i := range a.Children {
		if equal(&a.Children[i], b.Get(a.Children[i].Key)) {
			score++
		}
	}
	return score
}
