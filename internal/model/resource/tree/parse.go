package tree

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// The limits on one document.
const (
	MaxBytes = 8 << 20
	MaxDepth = 100
	// What aliases may add, in values and in bytes of text.
	maxAliasValues = 200_000
	maxAliasBytes  = MaxBytes
)

// Repeat is a key written twice in one mapping. The later value is the one kept.
type Repeat struct {
	Key         string
	Dropped     string // the first value, if it is a string
	First, Last Place
}

// Parse reads one document.
func Parse(text string) (*Node, []Repeat, *Error) {
	if len(text) > MaxBytes {
		return nil, nil, &Error{
			At: Place{1, 1}, Message: fmt.Sprintf("the document has %d bytes, and the limit is 8 MiB", len(text)),
			Fix: "split it into several documents, separated by ---",
		}
	}
	if err := checkEncoding(text); err != nil {
		return nil, nil, err
	}
	var b builder
	var root Node
	if looksLikeJSON(text) && json.Valid([]byte(text)) {
		root = (&jsonReader{&b, text, Place{1, 1}}).value(0)
	} else if parsed, err := parseYAML(text); err != nil {
		return nil, nil, explain(text, err)
	} else if len(parsed.Content) > 0 {
		root = b.value(parsed.Content[0], 0)
	}
	if b.err != nil {
		if template := findTemplate(text); b.complexKey && template != nil {
			return nil, nil, template
		}
		return nil, nil, b.err
	}
	return &root, b.repeats, nil
}

func parseYAML(text string) (*yaml.Node, error) {
	var document yaml.Node
	decoder := yaml.NewDecoder(strings.NewReader(text))
	err := decoder.Decode(&document)
	if err == nil {
		// The parser stops at the end of the first value, and would drop what follows in silence.
		var extra yaml.Node
		if err = decoder.Decode(&extra); err == nil {
			err = fmt.Errorf("yaml: line %d: did not find expected <document start>", extra.Line)
		}
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return &document, err
}

type builder struct {
	err        *Error
	complexKey bool
	repeats    []Repeat

	alias                   *yaml.Node // the outermost one being expanded
	aliasValues, aliasBytes int
}

func (b *builder) fail(at Place, message, fix string) {
	if b.err == nil {
		b.err = &Error{At: at, Message: message, Fix: fix}
	}
}

func (b *builder) tooDeep(at Place) {
	b.fail(at, tooDeepMessage, "flatten the document, and check that no alias refers to a value that contains it")
}

func placeOf(y *yaml.Node) Place { return Place{int32(y.Line), int32(y.Column)} }

func (b *builder) value(y *yaml.Node, depth int) Node {
	n := Node{At: placeOf(y)}
	if b.alias != nil {
		b.aliasValues++
		b.aliasBytes += len(y.Value)
		if b.aliasValues > maxAliasValues || b.aliasBytes > maxAliasBytes {
			b.fail(placeOf(b.alias), "aliases expand to more than 200,000 values or 8 MiB", "use fewer nested aliases")
		}
	}
	switch {
	case b.err != nil:
	case y.Kind == yaml.ScalarNode:
		n.Kind, n.Text = b.scalar(y)
		n.Literal = y.Style&yaml.LiteralStyle != 0
	case y.Kind == yaml.AliasNode:
		if b.alias == nil {
			b.alias = y
			defer func() { b.alias = nil }()
		}
		return b.value(y.Alias, depth)
	case depth >= MaxDepth:
		b.tooDeep(n.At)
	case y.Kind == yaml.SequenceNode:
		n.Kind, n.Children = List, make([]Node, len(y.Content))
		for i, item := range y.Content {
			n.Children[i] = b.value(item, depth+1)
		}
	case y.Kind == yaml.MappingNode:
		n.Kind, n.Children = Map, b.members(y, depth+1)
	}
	return n
}

func (b *builder) scalar(y *yaml.Node) (Kind, string) {
	if y.Style&yaml.TaggedStyle != 0 {
		switch y.Tag {
		case "!!bool", "!!int", "!!float", "!!null":
		case "!!binary":
			data, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(y.Value), ""))
			if err != nil {
				b.fail(placeOf(y), "the !!binary value is not base64", "encode it, or remove the tag")
			}
			return String, strings.ToValidUTF8(string(data), "\ufffd")
		default:
			return String, y.Value
		}
	} else if y.Style != 0 {
		return String, y.Value
	}
	kind, text := resolve(y.Value)
	if kind == Number && text == "" {
		b.fail(placeOf(y), y.Value+" is a number that JSON cannot hold", "put it in quotes")
	}
	return kind, text
}

// members applies keys and merges in the order written, as kubectl does: a merge overrides the keys above it.
func (b *builder) members(y *yaml.Node, depth int) []Node {
	members := make([]Node, 0, len(y.Content)/2)
	merged := false
	for i := 0; i+1 < len(y.Content) && b.err == nil; i += 2 {
		key, value := b.value(y.Content[i], depth), b.value(y.Content[i+1], depth)
		switch {
		case y.Content[i].Tag == "!!merge" && key.Text == "<<":
			members, merged = b.merge(members, value, key.At), true
		case key.Kind == Null || key.Kind >= List:
			b.complexKey = b.complexKey || key.Kind == Map
			b.fail(key.At, "a key must be a string, not "+key.Kind.String(), "put the key in quotes")
		default:
			value.Key, value.KeyAt = key.Text, key.At
			members = append(members, value)
		}
	}
	if merged { // overriding is what a merge is for
		defer func(before []Repeat) { b.repeats = before }(b.repeats)
	}
	return b.sortMembers(members)
}

func (b *builder) merge(members []Node, value Node, at Place) []Node {
	sources := []Node{value}
	if value.Kind == List {
		sources = value.Children
	}
	for _, source := range slices.Backward(sources) {
		if source.Kind != Map {
			b.fail(at, "<< merges mappings, not "+source.Kind.String(), "give it an alias of a mapping, or a list of them")
		}
		members = append(members, source.Children...)
	}
	return members
}

func (b *builder) sortMembers(members []Node) []Node {
	slices.SortStableFunc(members, func(x, y Node) int { return strings.Compare(x.Key, y.Key) })
	kept := members[:0]
	for i, member := range members {
		if i+1 == len(members) || members[i+1].Key != member.Key {
			kept = append(kept, member)
		} else if b.alias == nil {
			b.repeats = append(b.repeats, Repeat{member.Key, member.Str(), member.KeyAt, members[i+1].KeyAt})
		}
	}
	return kept
}
