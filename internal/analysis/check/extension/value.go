package extension

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/structpb"

	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/compiler/patch"
)

// jsonValue is a value somewhere in a patch, as written.
type jsonValue struct {
	*structpb.Value
	path string // of folded keys, such as .typedconfig.grpcservice
	at   finding.Origin
}

// fold makes snake_case and camelCase the same.
func fold(key string) string { return strings.ToLower(strings.ReplaceAll(key, "_", "")) }

func valuesOf(p *patch.Patch) []jsonValue {
	return jsonValue{Value: structpb.NewStructValue(p.Spec.GetPatch().GetValue()), at: p.Origin.At(".patch.value")}.all()
}

func (p jsonValue) all() []jsonValue {
	parts := []jsonValue{p}
	fields := p.GetStructValue().GetFields()
	for _, key := range lists.SortedKeys(fields) {
		parts = append(parts, jsonValue{fields[key], p.path + "." + fold(key), p.at.Key(key)}.all()...)
	}
	for i, item := range p.GetListValue().GetValues() {
		parts = append(parts, jsonValue{item, p.path, p.at.At("[%d]", i)}.all()...)
	}
	return parts
}

func (p jsonValue) is(suffixes ...string) bool {
	return slices.ContainsFunc(suffixes, func(suffix string) bool { return strings.HasSuffix(p.path, suffix) })
}

// field finds a key by its folded name.
func (p jsonValue) field(name string) jsonValue {
	for key, value := range p.GetStructValue().GetFields() {
		if fold(key) == name {
			return jsonValue{value, p.path + "." + name, p.at.Key(key)}
		}
	}
	return jsonValue{at: p.at}
}

func (p jsonValue) set() bool { return p.Value != nil }

// config returns the message in an Any or a TypedStruct, if its type ends so.
func (p jsonValue) config(suffix string) (jsonValue, bool) {
	if strings.HasSuffix(p.field("typeurl").GetStringValue(), suffix) {
		return p.field("value"), true
	}
	return p, strings.HasSuffix(p.field("@type").GetStringValue(), suffix)
}

func (p jsonValue) suggests(words ...string) bool {
	return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(p.path, word) })
}

func (p jsonValue) reads() bool { return p.suggests("read", "from", "source", "input") }

func (p jsonValue) writes() bool {
	return p.suggests("write", "output", "set", "emit", "produce", "toheader", "target", "inject") && !p.suggests("read")
}
