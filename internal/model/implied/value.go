package implied

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"telltale/internal/base/finding"
	"telltale/internal/model/resource"
	"telltale/internal/model/resource/tree"
)

// value is a JSON value that remembers where the user wrote it, wherever it is moved to.
// Its methods accept nil, which stands for a value that is not written. A value is never modified.
type value struct {
	// Exactly one of these three is set. A scalar is a string, a bool, an int or a json.Number.
	scalar  any
	items   []*value
	members map[string]*value

	// embedded is what a string holds as text, as data.mesh holds the mesh config.
	embedded *value
	origin   origin
}

// origin is a field of an object. It has no object for what an installer supplies by itself.
type origin struct {
	object *resource.Object
	path   string
}

func (o origin) known() bool { return o.object != nil }

// fields and list are literals for of. They may hold scalars, values and each other.
type (
	fields = map[string]any
	list   = []any
)

// read returns an object's whole document, or nil for a nil object.
func read(o *resource.Object) *value {
	if o == nil {
		return nil
	}
	return decode(o.JSON, origin{o, ""})
}

func decode(text []byte, at origin) *value {
	var data any
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if decoder.Decode(&data) != nil {
		return nil // a release with no values
	}
	return convert(data, at)
}

// of makes a value of a literal. It leaves out the members and items that are nil.
func of(data any) *value { return convert(data, origin{}) }

func convert(data any, at origin) *value {
	switch data := data.(type) {
	case nil:
		return nil
	case *value:
		return data
	case fields:
		v := &value{members: map[string]*value{}, origin: at}
		for key, member := range data {
			if converted := convert(member, origin{at.object, tree.Member(at.path, key)}); converted != nil {
				v.members[key] = converted
			}
		}
		return v
	case list:
		v := &value{items: []*value{}, origin: at}
		for i, item := range data {
			if converted := convert(item, origin{at.object, tree.Index(at.path, i)}); converted != nil {
				v.items = append(v.items, converted)
			}
		}
		return v
	}
	return &value{scalar: data, origin: at}
}

// get follows keys through mappings.
func (v *value) get(keys ...string) *value {
	for _, key := range keys {
		v = v.entries()[key]
	}
	return v
}

func (v *value) entries() map[string]*value {
	if v == nil {
		return nil
	}
	return v.members
}

func (v *value) list() []*value {
	if v == nil {
		return nil
	}
	return v.items
}

// text is a scalar as a string, and "" for anything else.
func (v *value) text() string {
	if v == nil || v.scalar == nil {
		return ""
	}
	return fmt.Sprint(v.scalar)
}

// has reports whether a list holds a string.
func (v *value) has(text string) bool {
	return slices.ContainsFunc(v.list(), func(item *value) bool { return item.text() == text })
}

// or returns v, or the fallback if v is not written or is an empty string.
func (v *value) or(fallback any) *value {
	if v == nil || v.scalar == "" {
		return of(fallback)
	}
	return v
}

// becomes returns other data that is blamed on the same line as v.
func (v *value) becomes(data any) *value {
	changed := *of(data)
	if v != nil {
		changed.origin = v.origin
	}
	return &changed
}

// only returns a mapping with no members but those named.
func (v *value) only(keys ...string) *value {
	kept := fields{}
	for _, key := range keys {
		kept[key] = v.get(key)
	}
	return v.becomes(kept)
}

// quoted returns a mapping with each member as a string, as charts write labels and annotations.
func (v *value) quoted() *value {
	texts := fields{}
	for key, member := range v.entries() {
		texts[key] = member.becomes(member.text())
	}
	return v.becomes(texts)
}

// merge lays each value over those before it, as Helm does: mappings are merged by key, and all else is replaced.
func merge(layers ...*value) (merged *value) {
	for _, over := range layers {
		switch {
		case over == nil:
		case merged.entries() == nil || over.members == nil:
			merged = over
		default:
			both := &value{members: maps.Clone(merged.members), origin: over.origin}
			if !over.origin.known() {
				both.origin = merged.origin
			}
			for key, member := range over.members {
				both.members[key] = merge(both.members[key], member)
			}
			merged = both
		}
	}
	return merged
}

// plain returns the value as encoding/json would have decoded it.
func (v *value) plain() any {
	switch {
	case v == nil:
		return nil
	case v.members != nil:
		members := make(fields, len(v.members))
		for key, member := range v.members {
			members[key] = member.plain()
		}
		return members
	case v.items != nil:
		items := make(list, len(v.items))
		for i, item := range v.items {
			items[i] = item.plain()
		}
		return items
	}
	return v.scalar
}

func (v *value) json() string {
	text, _ := json.Marshal(v.plain()) // it holds nothing that JSON cannot
	return string(text)
}

// origins records the origin of each field at or below a path, where it is known.
func (v *value) origins(path string, found map[string]origin) {
	if v.origin.known() {
		found[path] = v.origin
	}
	if v.embedded != nil {
		v.embedded.origins(path, found)
	}
	for key, member := range v.members {
		member.origins(tree.Member(path, key), found)
	}
	for i, item := range v.items {
		item.origins(tree.Index(path, i), found)
	}
}

// derive reads a document as an object, or returns nil if it is none. Each field is placed where it, or else the nearest
// field that encloses it, was written. Any other is placed at the fallback.
func derive(doc *value, fallback origin) *resource.Object {
	origins := map[string]origin{}
	doc.origins("", origins)
	blame := func(field string, ofKey bool) resource.Spot {
		for end := len(field); end > 0; end = strings.LastIndexAny(field[:end], ".[") {
			if at, found := origins[field[:end]]; found {
				return at.object.Source.Find(at.path+field[end:], ofKey)
			}
		}
		return fallback.object.Source.Find(fallback.path, false)
	}
	objects, _ := resource.ParseBuilt(doc.json(), resource.Options{}, blame)
	if len(objects) == 0 {
		return nil
	}
	// Embedded text is one string in this document, so only a finding's field tells which of its lines is meant.
	for i, f := range objects[0].Findings {
		if strings.HasPrefix(f.Field, "data.mesh.") {
			blame(f.Field, f.Code == finding.UnknownField).Pin(&objects[0].Findings[i])
		}
	}
	return objects[0]
}
