package resource

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"

	"telltale/internal/model/resource/tree"
)

// protoDecoder fills a message from a tree. Unlike protojson it goes on after an
// error, knows the line of each, and reads durations such as 5m, as Istio does.
type protoDecoder struct {
	*reader
	// lenient is for the mesh config, which no CRD guards: numbers may be quoted, enums numbered, and fields in snake case.
	lenient bool
}

func (d *protoDecoder) message(n *tree.Node, m protoreflect.Message) bool {
	descriptor := m.Descriptor()
	if descriptor.ParentFile().Package() == "google.protobuf" {
		return d.wellKnown(n, m)
	}
	if n.Kind != tree.Map {
		d.mistyped(n, tree.Map.String())
		return false
	}
	fields := descriptor.Fields()
	for i := range n.Children {
		member := &n.Children[i]
		field := fields.ByJSONName(member.Key)
		if field == nil && (d.lenient || member.Key == "mirror_percent" || member.Key == "jwks_uri") { // all that the CRDs have in snake case
			field = fields.ByName(protoreflect.Name(member.Key))
		}
		switch {
		case field == nil:
			d.unknown(member, fieldNames(fields), nestedField(fields, member.Key))
		case member.Kind == tree.Null:
		case field.ContainingOneof() != nil && m.WhichOneof(field.ContainingOneof()) != nil:
			other := m.WhichOneof(field.ContainingOneof()).JSONName()
			d.refuse(d.path(member), fmt.Sprintf("%s and %s cannot both be set", other, member.Key), "keep one of them")
		default:
			d.field(member, m, field)
		}
	}
	return true
}

func fieldNames(fields protoreflect.FieldDescriptors) []string {
	names := make([]string, fields.Len())
	for i := range names {
		names[i] = fields.Get(i).JSONName()
	}
	return names
}

// nestedField advises on a key that belongs one level further in.
func nestedField(fields protoreflect.FieldDescriptors, key string) string {
	var parents []string
	for i := range fields.Len() {
		if field := fields.Get(i); !field.IsMap() && field.Message() != nil && field.Message().Fields().ByJSONName(key) != nil {
			parents = append(parents, field.JSONName())
		}
	}
	if len(parents) == 0 {
		return ""
	}
	return strings.TrimSpace(didYouMean(key, fieldNames(fields)) + " " + key + " belongs under " + strings.Join(parents, " or "))
}

func (d *protoDecoder) field(n *tree.Node, m protoreflect.Message, field protoreflect.FieldDescriptor) {
	switch {
	case field.IsMap() && n.Kind != tree.Map:
		d.mistyped(n, tree.Map.String())
	case field.IsMap():
		d.entries(n, m.Mutable(field).Map(), field)
	case field.IsList() && n.Kind != tree.List:
		d.mistyped(n, tree.List.String())
	case field.IsList():
		list := m.Mutable(field).List()
		for i := range n.Children {
			// A bad item stays, empty, so that those after it keep their index.
			value, _ := d.value(&n.Children[i], field, list.NewElement())
			list.Append(value)
		}
	default:
		if value, ok := d.value(n, field, m.NewField(field)); ok {
			m.Set(field, value)
		}
	}
}

func (d *protoDecoder) entries(n *tree.Node, entries protoreflect.Map, field protoreflect.FieldDescriptor) {
	for i := range n.Children {
		entry := &n.Children[i]
		if entry.Kind == tree.Null {
			continue
		}
		key, err := parseScalar(field.MapKey().Kind(), entry.Key)
		if err != nil {
			d.refuse(d.path(entry), fmt.Sprintf("key %q must be a port number", entry.Key), "use the number of the port")
		} else if value, ok := d.value(entry, field.MapValue(), entries.NewValue()); ok {
			entries.Set(key.MapKey(), value)
		}
	}
}

// value returns empty, filled in if it is a message, or the scalar that n holds.
func (d *protoDecoder) value(n *tree.Node, field protoreflect.FieldDescriptor, empty protoreflect.Value) (protoreflect.Value, bool) {
	want, description := tree.Number, "a whole number"
	switch field.Kind() {
	case protoreflect.MessageKind:
		return empty, d.message(n, empty.Message())
	case protoreflect.EnumKind:
		return d.enum(n, field.Enum().Values(), empty)
	case protoreflect.StringKind, protoreflect.BytesKind:
		want, description = tree.String, tree.String.String()
	case protoreflect.BoolKind:
		want, description = tree.Bool, "true or false"
	case protoreflect.DoubleKind, protoreflect.FloatKind:
		description = tree.Number.String()
	}
	if n.Kind != want && (!d.lenient || n.Kind != tree.String) {
		d.mistyped(n, description)
		return empty, false
	}
	value, err := parseScalar(field.Kind(), n.Text)
	if err != nil {
		path := d.path(n)
		if field.Kind() == protoreflect.BytesKind {
			d.refuse(path, tree.LastField(path)+" is not base64", "encode it with base64")
		} else {
			d.refuse(path, fmt.Sprintf("%s cannot be %s: its type is %s", tree.LastField(path), n.Text, field.Kind()),
				"write "+description+" in range")
		}
		return empty, false
	}
	return value, true
}

func parseScalar(kind protoreflect.Kind, text string) (protoreflect.Value, error) {
	switch kind {
	case protoreflect.StringKind:
		return protoreflect.ValueOfString(text), nil
	case protoreflect.BytesKind:
		data, err := base64.StdEncoding.DecodeString(text)
		return protoreflect.ValueOfBytes(data), err
	case protoreflect.BoolKind:
		b, err := strconv.ParseBool(text)
		return protoreflect.ValueOfBool(b), err
	case protoreflect.DoubleKind:
		f, err := strconv.ParseFloat(text, 64)
		return protoreflect.ValueOfFloat64(f), err
	case protoreflect.FloatKind:
		f, err := strconv.ParseFloat(text, 32)
		return protoreflect.ValueOfFloat32(float32(f)), err
	case protoreflect.Uint32Kind, protoreflect.Fixed32Kind:
		u, err := strconv.ParseUint(text, 10, 32)
		return protoreflect.ValueOfUint32(uint32(u)), err
	case protoreflect.Uint64Kind, protoreflect.Fixed64Kind:
		u, err := strconv.ParseUint(text, 10, 64)
		return protoreflect.ValueOfUint64(u), err
	case protoreflect.Int32Kind, protoreflect.Sint32Kind, protoreflect.Sfixed32Kind:
		i, err := strconv.ParseInt(text, 10, 32)
		return protoreflect.ValueOfInt32(int32(i)), err
	}
	i, err := strconv.ParseInt(text, 10, 64)
	return protoreflect.ValueOfInt64(i), err
}

func (d *protoDecoder) enum(n *tree.Node, values protoreflect.EnumValueDescriptors, empty protoreflect.Value) (protoreflect.Value, bool) {
	value := values.ByName(protoreflect.Name(n.Str()))
	if number, err := strconv.ParseInt(n.Text, 10, 32); d.lenient && n.Kind == tree.Number && err == nil {
		value = values.ByNumber(protoreflect.EnumNumber(number))
	}
	if value != nil {
		return protoreflect.ValueOfEnum(value.Number()), true
	}
	names := make([]string, values.Len())
	for i := range names {
		names[i] = string(values.Get(i).Name())
	}
	path, written := d.path(n), n.Kind.String()
	if n.Kind == tree.String {
		written = strconv.Quote(n.Text)
	}
	d.refuse(path, fmt.Sprintf("%s cannot be %s", tree.LastField(path), written),
		cmp.Or(didYouMean(n.Text, names), "use one of "+strings.Join(names, ", ")))
	return empty, false
}

func (d *protoDecoder) wellKnown(n *tree.Node, m protoreflect.Message) bool {
	name := m.Descriptor().Name()
	if duration, ok := m.Interface().(*durationpb.Duration); ok {
		parsed, err := time.ParseDuration(n.Str())
		if err != nil {
			path := d.path(n)
			d.refuse(path, tree.LastField(path)+" is not a duration", "write a number with a unit (ms, s, m or h), such as 1.5s")
		}
		duration.Seconds, duration.Nanos = int64(parsed/time.Second), int32(parsed%time.Second)
		return err == nil
	}
	if wrapped := m.Descriptor().Fields().ByName("value"); wrapped != nil && name != "Any" {
		value, ok := d.value(n, wrapped, m.NewField(wrapped))
		if ok {
			m.Set(wrapped, value)
		}
		return ok
	}
	if name == "Struct" && n.Kind != tree.Map {
		d.mistyped(n, tree.Map.String())
		return false
	}
	if protojson.Unmarshal(n.JSON(), m.Interface()) != nil {
		path := d.path(n)
		d.refuse(path, fmt.Sprintf("%s is not a valid %s", tree.LastField(path), name), "write it as JSON for google.protobuf."+string(name))
		return false
	}
	return true
}
