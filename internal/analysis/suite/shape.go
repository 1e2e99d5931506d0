package suite

import (
	"reflect"
	"strconv"

	"telltale/internal/model/resource/tree"
)

// misshapen finds the first value that does not fit its Go type, which the decoder's own error does not place.
// It returns the value's field, and what belongs there; want is empty if all fit.
func misshapen(n *tree.Node, t reflect.Type, field string) (at, want string) {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if n.Kind == tree.Null || t.Kind() == reflect.Interface || t == reflect.TypeFor[Manifest]() {
		return "", ""
	}
	if fits, shape := fit(n, t); !fits {
		return field, shape
	}
	for i := range n.Children {
		switch child := &n.Children[i]; t.Kind() {
		case reflect.Slice:
			at, want = misshapen(child, t.Elem(), tree.Index(field, i))
		case reflect.Map:
			at, want = misshapen(child, t.Elem(), tree.Member(field, child.Key))
		default:
			for member := range t.Fields() {
				if member.Tag.Get("json") == child.Key {
					at, want = misshapen(child, member.Type, tree.Member(field, child.Key))
				}
			}
		}
		if want != "" {
			break
		}
	}
	return at, want
}

func fit(n *tree.Node, t reflect.Type) (fits bool, shape string) {
	switch t.Kind() {
	case reflect.String:
		if n.Is(tree.Number) || n.Is(tree.Bool) {
			return false, "a string: put it in quotes"
		}
		return n.Is(tree.String), "a string"
	case reflect.Bool:
		return n.Is(tree.Bool), "true or false"
	case reflect.Int:
		_, err := strconv.Atoi(n.Text)
		return n.Is(tree.Number) && err == nil, "a whole number"
	case reflect.Float64:
		return n.Is(tree.Number), "a number"
	case reflect.Slice:
		return n.Is(tree.List), "a list"
	}
	return n.Is(tree.Map), "a mapping"
}
