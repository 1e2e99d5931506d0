package check

import (
	"regexp"
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/structpb"

	"telltale/internal/base/finding"
	"telltale/internal/compiler/patch"
)

// part is a value somewhere in a patch, as written.
type part struct {
	*structpb.Value
	path string // of folded keys, such as .typedconfig.grpcservice
	at   finding.Origin
}

// fold makes snake_case and camelCase the same.
func fold(key string) string { return strings.ToLower(strings.ReplaceAll(key, "_", "")) }

func partsOf(p *patch.Patch) []part {
	return part{Value: structpb.NewStructValue(p.Spec.GetPatch().GetValue()), at: p.Origin.At(".patch.value")}.all()
}

func (p part) all() []part {
	parts := []part{p}
	fields := p.GetStructValue().GetFields()
	for _, key := range sortedKeys(fields) {
		parts = append(parts, part{fields[key], p.path + "." + fold(key), keyOf(p.at, key)}.all()...)
	}
	for i, item := range p.GetListValue().GetValues() {
		parts = append(parts, part{item, p.path, p.at.At("[%d]", i)}.all()...)
	}
	return parts
}

var plainWord = regexp.MustCompile(`^[\w-]+$`)

func keyOf(at finding.Origin, key string) finding.Origin {
	if plainWord.MatchString(key) {
		return at.At(".%s", key)
	}
	return at.At("[%q]", key)
}

func (p part) is(suffixes ...string) bool {
	return slices.ContainsFunc(suffixes, func(suffix string) bool { return strings.HasSuffix(p.path, suffix) })
}

// field finds a key by its folded name.
func (p part) field(name string) part {
	for key, value := range p.GetStructValue().GetFields() {
		if fold(key) == name {
			return part{value, p.path + "." + name, keyOf(p.at, key)}
		}
	}
	return part{at: p.at}
}

func (p part) set() bool { return p.Value != nil }

// config returns the message in an Any or a TypedStruct, if its type ends so.
func (p part) config(suffix string) (part, bool) {
	if strings.HasSuffix(p.field("typeurl").GetStringValue(), suffix) {
		return p.field("value"), true
	}
	return p, strings.HasSuffix(p.field("@type").GetStringValue(), suffix)
}
