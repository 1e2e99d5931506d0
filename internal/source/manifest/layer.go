package manifest

import (
	"slices"
	"strconv"
	"strings"

	"telltale/internal/model/resource"
	"telltale/internal/model/resource/tree"
)

// Layer is something that a user wrote and a tool merged into a document: a base, a patch, or a chart's values.
type Layer struct {
	Value *tree.Node
	// At is the steps from the top of the document to where Value goes. A step into a list matches any index.
	At []string
	// Blame finds a field of Value.
	Blame resource.Blame
}

// Below returns the Blame for what is written at a field.
func Below(blame resource.Blame, field string) resource.Blame {
	return func(inner string, ofKey bool) resource.Spot { return blame(Join(field, inner), ofKey) }
}

// Join extends a field with a path inside it.
func Join(field, inner string) string {
	if field == "" || inner == "" || strings.ContainsAny(inner[:1], ".[") {
		return field + inner
	}
	return field + "." + inner
}

// BlameLayers finds the spot for a field of a document that was made by applying patches to a base, in order.
// The spot is in the last layer that gives the field its value. If none does, it is in the layer that has the longest
// prefix of the field's path.
func BlameLayers(built *tree.Node, field string, ofKey bool, base Layer, patches []Layer) resource.Spot {
	target, rest := built.Find(field)
	trail := trailTo(built, target)
	best := base.follow(trail)
	// A patch repeats apiVersion, kind and name only to say which object it applies to, so the base is blamed for them.
	identifies := len(trail) == 1 || slices.Contains([]string{"apiVersion", "kind", "name"}, target.Key)
	for _, patch := range patches {
		m := patch.follow(trail)
		if identifies && best.depth == len(trail) && len(patch.At) == 0 {
			continue
		}
		if m.equal || !best.equal && m.depth > best.depth {
			best = m
		}
	}
	if best.depth < len(trail) {
		return best.layer.Blame(best.field, true)
	}
	return best.layer.Blame(Join(best.field, rest), ofKey)
}

// match says how much of the path to a value of the built document is also written in a layer.
type match struct {
	layer Layer
	field string // in the layer
	depth int    // how many nodes of the trail it has
	equal bool   // it has them all, and the same value at the end
}

func (l Layer) follow(trail []*tree.Node) match {
	m := match{layer: l}
	if l.Value == nil || len(l.At) >= len(trail) {
		return m
	}
	for i, step := range l.At {
		_, err := strconv.Atoi(step)
		intoList := trail[i].Kind == tree.List && (err == nil || step == "-")
		if trail[i+1].Key != step && !intoList {
			return m
		}
	}
	n := l.Value
	for m.depth = len(l.At) + 1; m.depth < len(trail); m.depth++ {
		next := counterpart(n, trail[m.depth-1], trail[m.depth])
		if next == nil {
			return m
		}
		m.field, n = n.PathTo(m.field, next), next
	}
	m.equal = Equal(n, trail[len(trail)-1])
	return m
}

// counterpart finds the child of n that became the given child of a built node. Lists may have been merged or reordered.
func counterpart(n, built, child *tree.Node) *tree.Node {
	if n.Kind != built.Kind {
		return nil
	}
	var best *tree.Node
	most := 0
	for i := range n.Children {
		candidate, score := &n.Children[i], 0
		switch name := candidate.Get("name").Str(); {
		case n.Kind == tree.Map && candidate.Key == child.Key:
			return candidate
		case n.Kind == tree.Map, name != "" && name != child.Get("name").Str() && len(n.Children) != len(built.Children):
			continue
		case len(n.Children) == len(built.Children) && &built.Children[i] == child:
			score = 1
		}
		if score += 2 * sharedScalars(candidate, child); score > most {
			best, most = candidate, score
		}
	}
	return best
}

func sharedScalars(a, b *tree.Node) (count int) {
	switch {
	case a == nil || b == nil || a.Kind != b.Kind:
	case a.Kind == tree.Map:
		for i := range a.Children {
			count += sharedScalars(&a.Children[i], b.Get(a.Children[i].Key))
		}
	case a.Kind == tree.List:
		for i := range min(len(a.Children), len(b.Children)) {
			count += sharedScalars(&a.Children[i], &b.Children[i])
		}
	case a.Text == b.Text:
		count = 1
	}
	return count
}

// Equal reports whether two values are the same but for where they are written, and for quotes round a scalar.
func Equal(a, b *tree.Node) bool {
	sameChild := func(x, y tree.Node) bool { return x.Key == y.Key && Equal(&x, &y) }
	return a.Text == b.Text && (a.Kind == b.Kind || a.Text != "") && slices.EqualFunc(a.Children, b.Children, sameChild)
}

// trailTo returns the nodes from n down to one inside it.
func trailTo(n, target *tree.Node) []*tree.Node {
	if n == target {
		return []*tree.Node{n}
	}
	for i := range n.Children {
		if below := trailTo(&n.Children[i], target); below != nil {
			return append([]*tree.Node{n}, below...)
		}
	}
	return nil
}
