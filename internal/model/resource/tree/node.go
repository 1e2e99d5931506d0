// Package tree reads YAML and JSON as kubectl does, into values that remember their line and column.
//
// A tree holds only what JSON can: aliases and merge keys are expanded, scalars
// are resolved, and members are sorted by key. Its size and depth are bounded.
// The package knows nothing of Kubernetes' or Istio's kinds.
package tree

import (
	"slices"
	"strconv"
	"strings"
)

// Kind is a JSON type.
type Kind uint8

// The kinds.
const (
	Null Kind = iota
	Bool
	Number
	String
	List
	Map
)

func (k Kind) String() string {
	return [...]string{"null", "a boolean", "a number", "a string", "a list", "a mapping"}[k]
}

// Place is a line and a column, counted in characters from 1, within one document.
type Place struct{ Line, Column int32 }

// Node is a value. Its methods accept nil, which stands for a value that is not written.
type Node struct {
	Kind     Kind
	Literal  bool   // a block scalar whose lines are kept as written
	Key      string // its name in the enclosing mapping
	Text     string // a string's content, or a boolean or number as JSON spells it
	Children []Node
	At       Place
	KeyAt    Place // zero outside a mapping
}

func (n *Node) search(key string) (int, bool) {
	low, high := 0, len(n.Children)
	for low < high {
		if middle := (low + high) / 2; n.Children[middle].Key < key {
			low = middle + 1
		} else {
			high = middle
		}
	}
	return low, low < len(n.Children) && n.Children[low].Key == key
}

// Get follows keys through mappings. A null is absent, as it is to the API server.
func (n *Node) Get(keys ...string) *Node {
	for _, key := range keys {
		if !n.Is(Map) {
			return nil
		}
		i, found := n.search(key)
		if !found || n.Children[i].Kind == Null {
			return nil
		}
		n = &n.Children[i]
	}
	return n
}

// Is reports whether n is written and of that kind.
func (n *Node) Is(kind Kind) bool { return n != nil && n.Kind == kind }

// Str returns a string's content, and "" for anything else.
func (n *Node) Str() string {
	if !n.Is(String) {
		return ""
	}
	return n.Text
}

// Set adds or replaces the member named child.Key of a mapping.
func (n *Node) Set(child Node) {
	if i, found := n.search(child.Key); found {
		n.Children[i] = child
	} else {
		n.Children = slices.Insert(n.Children, i, child)
	}
}

// Delete removes a member of a mapping.
func (n *Node) Delete(key string) {
	if i, found := n.search(key); found {
		n.Children = slices.Delete(n.Children, i, i+1)
	}
}

// Find follows a path such as spec.http[0].headers["x.y"] as far as it is written, and returns the rest.
func (n *Node) Find(path string) (*Node, string) {
	for path != "" {
		step, rest := cutStep(path)
		child := n.child(step)
		if child == nil {
			break
		}
		n, path = child, rest
	}
	return n, path
}

func (n *Node) child(step string) *Node {
	switch n.Kind {
	case List:
		if i, err := strconv.Atoi(step); err == nil && i >= 0 && i < len(n.Children) {
			return &n.Children[i]
		}
	case Map:
		if i, found := n.search(step); found {
			return &n.Children[i]
		}
		// Protobuf fields may be written in snake case or camel case.
		for i := range n.Children {
			if strings.EqualFold(strings.ReplaceAll(n.Children[i].Key, "_", ""), strings.ReplaceAll(step, "_", "")) {
				return &n.Children[i]
			}
		}
	}
	return nil
}

func cutStep(path string) (step, rest string) {
	path = strings.TrimPrefix(path, ".")
	if inside, bracket := strings.CutPrefix(path, "["); bracket {
		if quoted, err := strconv.QuotedPrefix(inside); err == nil {
			step, _ = strconv.Unquote(quoted)
			return step, strings.TrimPrefix(inside[len(quoted):], "]")
		}
		step, rest, _ = strings.Cut(inside, "]")
		return step, rest
	}
	if end := strings.IndexAny(path, ".["); end >= 0 {
		return path[:end], path[end:]
	}
	return path, ""
}

// Member extends a path with a key.
func Member(path, key string) string {
	odd := func(r rune) bool {
		return r != '_' && r != '-' && (r < '0' || r > '9') && (r < 'a' || r > 'z') && (r < 'A' || r > 'Z')
	}
	switch {
	case key == "" || strings.ContainsFunc(key, odd):
		return path + "[" + strconv.Quote(key) + "]"
	case path == "":
		return key
	}
	return path + "." + key
}

// Index extends a path with a list index.
func Index(path string, i int) string { return path + "[" + strconv.Itoa(i) + "]" }

// LastField shortens spec.http[0].route[1] to route[1].
func LastField(path string) string {
	plain, _, _ := strings.Cut(path, `["`)
	return path[strings.LastIndexByte(plain, '.')+1:]
}

// PathTo returns the path from n to a node inside it. Walkers call it only when
// they have something to report, so that valid input builds no paths.
func (n *Node) PathTo(prefix string, target *Node) string {
	steps, _ := n.stepsTo(target)
	for _, i := range slices.Backward(steps) {
		if n.Kind == List {
			prefix = Index(prefix, i)
		} else {
			prefix = Member(prefix, n.Children[i].Key)
		}
		n = &n.Children[i]
	}
	return prefix
}

func (n *Node) stepsTo(target *Node) (reversed []int, found bool) {
	if n == target {
		return nil, true
	}
	for i := range n.Children {
		if steps, found := n.Children[i].stepsTo(target); found {
			return append(steps, i), true
		}
	}
	return nil, false
}
