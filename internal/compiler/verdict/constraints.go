package verdict

import (
	"errors"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"telltale/internal/base/finding"
	"telltale/internal/envoy/compiled"
)

var (
	constraint = &Rule{
		ID: "constraint", Code: finding.EnvoyInvalidField, Envoy: "Proto constraint validation failed",
		What: "A constraint of Envoy's API, in a resource or inside any `Any` or `TypedStruct`",
	}
	disallowedField = &Rule{
		ID: "disallowed-field", Code: finding.EnvoyInvalidField, Envoy: "Using (the default now-)?deprecated",
		What: "A deprecated field or value that is disallowed by default",
	}
)

// violation is the error of a generated Validate method.
type violation interface {
	error
	Field() string
	Reason() string
	Cause() error
}

func (w *walk) constraints(m proto.Message) {
	v, ok := m.(interface {
		Validate() error
		ValidateAll() error
	})
	if ok && v.Validate() != nil {
		w.rule = constraint
		w.violations(v.ValidateAll(), m.ProtoReflect().Descriptor(), "")
	}
}

func (w *walk) violations(err error, message protoreflect.MessageDescriptor, path string) {
	if many, ok := err.(interface{ AllErrors() []error }); ok {
		for _, err := range many.AllErrors() {
			w.violations(err, message, path)
		}
		return
	}
	v, ok := errors.AsType[violation](err)
	if !ok {
		return
	}
	goName, entry, _ := strings.Cut(v.Field(), "[")
	f, oneof := memberNamed(message, goName)
	if f == nil {
		w.reject(path, "%s needs one of %s", message.Name(), memberNames(oneof)).fix("set one of them")
		return
	}
	name, inner := string(f.Name()), f.Message()
	switch entry = strings.TrimSuffix(entry, "]"); {
	case f.IsMap() && strings.Contains(v.Field(), "["):
		name, inner = compiled.Key(name, entry), f.MapValue().Message()
	case entry != "":
		name += "[" + entry + "]"
	}
	if inner != nil && strings.HasPrefix(v.Reason(), "embedded message") {
		w.violations(v.Cause(), inner, compiled.Join(path, name))
		return
	}
	w.reject(compiled.Join(path, name), "%s.%s %s", message.Name(), name, plainReason(v.Reason())).
		fix("give it a value that Envoy's API allows")
}

var plainReasons = strings.NewReplacer(
	"value length must be at least 1 runes", "must not be empty",
	"value length must be at least 1 bytes", "must not be empty",
	"value must contain at least 1 item(s)", "must not be empty",
	`value does not match regex pattern "^[^\x00\n\r]*$"`, "must not hold a line break or NUL",
	" runes", " characters",
)

func plainReason(reason string) string {
	return strings.TrimPrefix(plainReasons.Replace(reason), "value ")
}

// memberNamed finds the field or else the oneof that has this name in Go.
func memberNamed(m protoreflect.MessageDescriptor, goName string) (protoreflect.FieldDescriptor, protoreflect.OneofDescriptor) {
	same := func(name protoreflect.Name) bool {
		return strings.EqualFold(strings.ReplaceAll(string(name), "_", ""), strings.ReplaceAll(goName, "_", ""))
	}
	for i := range m.Fields().Len() {
		if f := m.Fields().Get(i); same(f.Name()) {
			return f, nil
		}
	}
	for i := range m.Oneofs().Len() {
		if o := m.Oneofs().Get(i); same(o.Name()) {
			return nil, o
		}
	}
	return nil, nil
}

func memberNames(oneof protoreflect.OneofDescriptor) string {
	if oneof == nil {
		return "its fields"
	}
	names := make([]string, oneof.Fields().Len())
	for i := range names {
		names[i] = string(oneof.Fields().Get(i).Name())
	}
	return strings.Join(names, ", ")
}

// What is disallowed changes from one release to the next, and a runtime key can allow it again.
func (w *walk) disallowed(p *plan, m proto.Message) {
	w.rule = disallowedField
	message := m.ProtoReflect()
	for _, f := range p.disallowed {
		switch name := string(f.Name()); {
		case isDisallowed(f) && message.Has(f):
			w.rejectUpstream(name, "%s is deprecated and no longer allowed", f.FullName()).fix("use the field that replaces it")
		case f.Enum() != nil && !f.IsList():
			if v := f.Enum().Values().ByNumber(message.Get(f).Enum()); isDisallowedValue(v) {
				w.rejectUpstream(name, "%s is deprecated and no longer allowed as %s", v.Name(), name).fix("choose another value")
			}
		}
	}
}
