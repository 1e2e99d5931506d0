package verdict

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/dynamicpb"
	"google.golang.org/protobuf/types/known/structpb"

	"telltale/internal/base/finding"
	"telltale/internal/envoy/compiled"
)

var badTypedStruct = &Rule{
	ID: "typed-struct", Code: finding.EnvoyInvalidField, Envoy: "Unable to parse JSON as proto",
	What: "A value of the wrong type in a `TypedStruct`",
}

// fromStruct fills m as Envoy's JSON parser would. With an error it returns the path of the bad value.
func fromStruct(s *structpb.Struct, m proto.Message) (string, error) {
	descriptor := m.ProtoReflect().Descriptor()
	object := s.AsMap()
	tidyMessage(object, descriptor)
	if parse(object, m) == nil {
		return "", nil
	}
	return findBadValue(object, descriptor)
}

func parse(object map[string]any, m proto.Message) error {
	text, err := json.Marshal(object)
	if err != nil {
		return err
	}
	return protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(text, m)
}

func fieldNamed(m protoreflect.MessageDescriptor, key string) protoreflect.FieldDescriptor {
	if f := m.Fields().ByName(protoreflect.Name(key)); f != nil {
		return f
	}
	return m.Fields().ByJSONName(key)
}

// tidyMessage rewrites, in place, the lax forms that Envoy's parser takes and Go's does not.
func tidyMessage(object map[string]any, m protoreflect.MessageDescriptor) {
	for _, key := range slices.Sorted(maps.Keys(object)) {
		f, value := fieldNamed(m, key), object[key]
		delete(object, key)
		if f != nil && value != nil {
			object[string(f.Name())] = tidyField(value, f)
		}
	}
}

func tidyField(value any, f protoreflect.FieldDescriptor) any {
	switch entries, isObject := value.(map[string]any); {
	case f.IsList():
		list := []any{}
		for _, entry := range flatten(value) {
			list = append(list, tidyValue(entry, f))
		}
		return list
	case f.IsMap() && isObject:
		for key, entry := range entries {
			entries[key] = tidyValue(entry, f.MapValue())
		}
		return entries
	}
	return tidyValue(value, f)
}

// flatten makes one list of a single value, or of lists inside lists.
func flatten(value any) []any {
	list, ok := value.([]any)
	if !ok {
		return []any{value}
	}
	var flat []any
	for _, entry := range list {
		if entry != nil {
			flat = append(flat, flatten(entry)...)
		}
	}
	return flat
}

func tidyValue(value any, f protoreflect.FieldDescriptor) any {
	switch v := value.(type) {
	case string:
		return tidyString(v, f)
	case map[string]any:
		if f.Message() != nil {
			return tidyObject(v, f.Message())
		}
	}
	return value
}

func tidyString(s string, f protoreflect.FieldDescriptor) any {
	isBool := f.Kind() == protoreflect.BoolKind || f.Message() != nil && f.Message().FullName() == "google.protobuf.BoolValue"
	switch {
	case isBool && slices.Contains([]string{"true", "t", "yes", "y", "1"}, strings.ToLower(s)):
		return true
	case isBool && slices.Contains([]string{"false", "f", "no", "n", "0"}, strings.ToLower(s)):
		return false
	case f.Enum() != nil:
		for i := range f.Enum().Values().Len() {
			if v := f.Enum().Values().Get(i); strings.EqualFold(string(v.Name()), s) || fmt.Sprint(v.Number()) == s {
				return v.Number()
			}
		}
	}
	return s
}

func tidyObject(object map[string]any, m protoreflect.MessageDescriptor) any {
	switch name := string(m.FullName()); {
	case name == "google.protobuf.Any":
		return tidyAny(object)
	case name == "google.protobuf.Struct" || name == "google.protobuf.Value":
	case name == "google.protobuf.Duration":
		return durationText(object)
	case strings.HasPrefix(name, "google.protobuf.") && m.Fields().ByName("value") != nil:
		f := m.Fields().ByName("value")
		if object["value"] == nil && f.Kind() != protoreflect.BytesKind {
			return f.Default().Interface()
		}
		return tidyValue(object["value"], f)
	default:
		tidyMessage(object, m)
	}
	return object
}

func durationText(object map[string]any) string {
	var seconds, nanos float64
	// What is not a number counts as 0: a miss is better than a false refusal.
	_, _ = fmt.Sscan(fmt.Sprint(object["seconds"]), &seconds)
	_, _ = fmt.Sscan(fmt.Sprint(object["nanos"]), &nanos)
	return fmt.Sprintf("%.9fs", seconds+nanos/1e9)
}

// tidyAny turns a type that only the proxy may know into a TypedStruct, which parses.
func tidyAny(object map[string]any) any {
	url, ok := object["@type"].(string)
	if !ok {
		return object
	}
	t, err := protoregistry.GlobalTypes.FindMessageByURL(url)
	if err != nil {
		return map[string]any{"@type": "type.googleapis.com/xds.type.v3.TypedStruct", "type_url": url}
	}
	if t.Descriptor().ParentFile().Package() != "google.protobuf" {
		tidyMessage(object, t.Descriptor())
		object["@type"] = url
	}
	return object
}

// findBadValue parses one field at a time, since the parser's errors point into text that no user wrote.
func findBadValue(object map[string]any, m protoreflect.MessageDescriptor) (string, error) {
	for _, key := range slices.Sorted(maps.Keys(object)) {
		f := fieldNamed(m, key)
		entries := []any{object[key]}
		if f.IsList() {
			entries = flatten(object[key])
		}
		for i, entry := range entries {
			path, alone := key, entry
			if f.IsList() {
				path, alone = compiled.Index(key, i), []any{entry}
			}
			if parse(map[string]any{key: alone}, dynamicpb.NewMessage(m)) == nil {
				continue
			}
			hasOwnFields := f.Message() != nil && !f.IsMap() && f.Message().ParentFile().Package() != "google.protobuf"
			if inner, ok := entry.(map[string]any); ok && hasOwnFields {
				rest, err := findBadValue(inner, f.Message())
				return compiled.Join(path, rest), err
			}
			return path, fmt.Errorf("%s must be of type %s", key, kindName(f))
		}
	}
	return "", fmt.Errorf("%s has two fields of which only one may be set", m.Name())
}

func kindName(f protoreflect.FieldDescriptor) string {
	switch {
	case f.IsMap():
		return "map of " + kindName(f.MapValue())
	case f.Message() != nil:
		return string(f.Message().Name())
	}
	return f.Kind().String()
}
