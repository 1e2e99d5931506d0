package patch

import (
	"fmt"
	"slices"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/anypb"

	"telltale/internal/base/finding"
	"telltale/internal/envoy/compiled"
)

// merger merges one patch's value into one message, and keeps that message's provenance.
type merger struct {
	site
	patch   *Patch
	marks   *compiled.Marks
	changed bool
}

// paths locate one field twice: in the message that is patched, and in the patch's value.
type paths struct{ target, value string }

func (at paths) field(name string) paths {
	return paths{compiled.Join(at.target, name), compiled.Join(at.value, name)}
}

func (s site) merge(p *Patch, marks *compiled.Marks, steps func(*merger)) {
	m := &merger{site: s, patch: p, marks: marks}
	steps(m)
	s.touched(p, m.changed)
}

// mergeWhole is a plain merge of the patch's value.
func mergeWhole[M proto.Message](s site, p *Patch, it *item[M]) {
	s.merge(p, &it.Marks, func(m *merger) { m.message(it.Value.ProtoReflect(), valueOf[M](p).Value.ProtoReflect(), paths{}) })
}

// message is proto's merge, except that a duration is replaced whole. It takes over the parts of src.
func (m *merger) message(dst, src protoreflect.Message, at paths) {
	fields := src.Descriptor().Fields()
	for i := range fields.Len() {
		field := fields.Get(i)
		if !src.Has(field) {
			continue
		}
		value, inner := src.Get(field), at.field(field.TextName())
		switch {
		case field.IsList():
			m.list(dst, field, value.List(), inner)
		case field.IsMap():
			m.entries(dst.Mutable(field).Map(), value.Map(), inner)
		case field.Message() != nil && dst.Has(field) && !atomic(field.Message()):
			m.message(dst.Mutable(field).Message(), value.Message(), inner)
		case field.Message() != nil && dst.Has(field) && isWrapper(field.Message()) && proto.Size(value.Message().Interface()) == 0:
			if !dst.Get(field).Equal(value) {
				m.lose(m.patch, Loss{Origin: m.patch.valueOrigin(inner.value), Reason: "a merge cannot set a field back to zero or false"})
			}
		default:
			m.write(inner, !dst.Has(field) || !dst.Get(field).Equal(value))
			dst.Set(field, value)
		}
	}
}

func atomic(d protoreflect.MessageDescriptor) bool {
	return d.FullName() == "google.protobuf.Duration" || d.FullName() == "google.protobuf.Any" || isWrapper(d)
}

func isWrapper(d protoreflect.MessageDescriptor) bool {
	return d.ParentFile().Path() == "google/protobuf/wrappers.proto"
}

func (m *merger) list(dst protoreflect.Message, field protoreflect.FieldDescriptor, src protoreflect.List, at paths) {
	if m.patch.operation() == opMergeLists {
		dst.Clear(field)
		m.write(at, true)
	}
	into := dst.Mutable(field).List()
	for i := range src.Len() {
		m.writeNew(paths{compiled.Index(at.target, into.Len()), compiled.Index(at.value, i)})
		into.Append(src.Get(i))
	}
}

func (m *merger) entries(dst, src protoreflect.Map, at paths) {
	var keys []protoreflect.MapKey
	src.Range(func(key protoreflect.MapKey, _ protoreflect.Value) bool {
		keys = append(keys, key)
		return true
	})
	slices.SortFunc(keys, func(a, b protoreflect.MapKey) int { return strings.Compare(a.String(), b.String()) })
	for _, key := range keys {
		entry := paths{compiled.Key(at.target, key.String()), compiled.Key(at.value, key.String())}
		if dst.Has(key) {
			m.write(entry, !dst.Get(key).Equal(src.Get(key)))
		} else {
			m.writeNew(entry)
		}
		dst.Set(key, src.Get(key))
	}
}

// write records that the patch set a part of the message. If another patch had set it before, that one's value is recorded as lost.
func (m *merger) write(at paths, differs bool) {
	if !differs {
		return
	}
	by := m.patch.valueOrigin(at.value)
	for _, mark := range takeUnder(m.marks, at.target) {
		if earlier := m.patchBehind(mark.Origin); earlier != nil && earlier != m.patch && mark.Path == "" {
			m.lose(earlier, Loss{Origin: mark.Origin, Reason: "a later patch sets it to something else", By: by})
		}
	}
	m.writeNew(at)
}

// writeNew records that the patch set a part that has no provenance yet.
func (m *merger) writeNew(at paths) {
	m.changed = true
	m.marks.Add(at.target, m.patch.valueOrigin(at.value))
	for _, mark := range m.patch.marks {
		if mark.Path != at.value && compiled.Within(mark.Path, at.value) {
			m.marks.Add(at.target+mark.Path[len(at.value):], mark.Origin)
		}
	}
}

func (t *Trail) patchBehind(origin finding.Origin) *Patch {
	for _, p := range t.byObject[origin.Object] {
		if compiled.Within(origin.Field, p.Origin.Field) {
			return p
		}
	}
	return nil
}

// packed merges the payloads of two Anys, and returns the result.
func (m *merger) packed(dst, src *anypb.Any, at paths) *anypb.Any {
	if src == nil {
		return dst
	}
	into, dstErr := dst.UnmarshalNew()
	from, srcErr := src.UnmarshalNew()
	if dstErr != nil || srcErr != nil || dst.MessageName() != src.MessageName() {
		reason := fmt.Sprintf("a %s cannot be merged into a %s", src.MessageName(), dst.MessageName())
		m.lose(m.patch, Loss{Origin: m.patch.valueOrigin(at.value), Reason: reason, Variant: finding.MergeOfOtherType})
		return dst
	}
	m.message(into.ProtoReflect(), from.ProtoReflect(), at)
	return compiled.Any(into)
}

// socket merges the value's transport socket into the one of the same name at path.
// Istio then ignores the rest of the value.
func (m *merger) socket(dst, src *corev3.TransportSocket, path string) {
	if dst.GetTypedConfig() != nil {
		at := paths{path, "transport_socket"}.field("typed_config")
		dst.ConfigType = &corev3.TransportSocket_TypedConfig{TypedConfig: m.packed(dst.GetTypedConfig(), src.GetTypedConfig(), at)}
	}
	m.loseAllBut("when it merges a transport socket into one of the same name", "transport_socket")
}

func (m *merger) loseAllBut(when string, kept ...string) {
	value := m.patch.Value.Message.ProtoReflect()
	fields := value.Descriptor().Fields()
	for i := range fields.Len() {
		if name := fields.Get(i).TextName(); value.Has(fields.Get(i)) && !slices.Contains(kept, name) {
			m.lose(m.patch, Loss{Origin: m.patch.valueOrigin(name), Reason: "Istio ignores " + name + " " + when})
		}
	}
}

// filter is a listener, network or HTTP filter.
type filter interface {
	proto.Message
	GetName() string
	GetTypedConfig() *anypb.Any
}

// mergeFilter merges a filter's name and typed config, which is all that Istio takes from the value.
func mergeFilter[F filter](s site, p *Patch, it *item[F]) {
	value := valueOf[F](p).Value
	s.merge(p, &it.Marks, func(m *merger) {
		if it.Value.GetTypedConfig() == nil {
			m.loseAllBut("when the filter has no typed config to merge into")
			return
		}
		fields, target := it.Value.ProtoReflect().Descriptor().Fields(), it.Value.ProtoReflect()
		config := m.packed(it.Value.GetTypedConfig(), value.GetTypedConfig(), paths{}.field("typed_config"))
		target.Set(fields.ByName("typed_config"), protoreflect.ValueOfMessage(config.ProtoReflect()))
		if value.GetName() != "" {
			m.write(paths{}.field("name"), value.GetName() != it.Value.GetName())
			target.Set(fields.ByName("name"), protoreflect.ValueOfString(value.GetName()))
		}
		m.loseAllBut("when it merges into a filter", "name", "typed_config")
	})
}
