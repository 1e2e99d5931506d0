package envoytype

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/known/structpb"
	networking "istio.io/api/networking/v1alpha3"
)

// Value is a patch's value as istiod reads it.
type Value struct {
	Message proto.Message // nil if the patch has no value, or its applyTo takes none
	// Fields maps each part of Message, by its path of proto names, to where it is written below patch.value.
	Fields  map[string]string
	Unknown []UnknownField
}

// UnknownField is a key that its message does not have. istiod drops it, or inside a TypedStruct Envoy does.
type UnknownField struct {
	Field   string // below patch.value, with its leading dot
	Name    string
	Message protoreflect.FullName
	Known   []string
}

// ValueError is why istiod cannot read a value.
type ValueError struct {
	Field  string // below patch.value, with its leading dot
	Reason string
}

func (e *ValueError) Error() string { return e.Reason }

var patchTypes = map[networking.EnvoyFilter_ApplyTo]proto.Message{
	networking.EnvoyFilter_LISTENER:            (*listenerv3.Listener)(nil),
	networking.EnvoyFilter_LISTENER_FILTER:     (*listenerv3.ListenerFilter)(nil),
	networking.EnvoyFilter_FILTER_CHAIN:        (*listenerv3.FilterChain)(nil),
	networking.EnvoyFilter_NETWORK_FILTER:      (*listenerv3.Filter)(nil),
	networking.EnvoyFilter_HTTP_FILTER:         (*hcmv3.HttpFilter)(nil),
	networking.EnvoyFilter_ROUTE_CONFIGURATION: (*routev3.RouteConfiguration)(nil),
	networking.EnvoyFilter_VIRTUAL_HOST:        (*routev3.VirtualHost)(nil),
	networking.EnvoyFilter_HTTP_ROUTE:          (*routev3.Route)(nil),
	networking.EnvoyFilter_CLUSTER:             (*clusterv3.Cluster)(nil),
	networking.EnvoyFilter_EXTENSION_CONFIG:    (*corev3.TypedExtensionConfig)(nil),
}

// DecodePatch reads the value of an EnvoyFilter patch. Istio's webhook refuses a patch for which it fails.
func DecodePatch(applyTo networking.EnvoyFilter_ApplyTo, value *structpb.Struct) (Value, *ValueError) {
	kind, ok := patchTypes[applyTo]
	if !ok || value == nil {
		return Value{}, nil
	}
	r := reader{value: Value{Fields: map[string]string{}}}
	m := kind.ProtoReflect().New()
	cleaned := r.message(m.Descriptor(), value.AsMap(), place{})
	if r.err == nil {
		r.decode(m, cleaned, place{})
	}
	if r.err != nil {
		return Value{}, r.err
	}
	r.value.Message = m.Interface()
	return r.value, nil
}

// place is one spot in a value, as Envoy names it and as the user wrote it.
type place struct{ path, field string }

func (p place) entry(index string) place { return place{p.path + index, p.field + index} }

// reader rewrites JSON into what protojson takes, since istiod's parser is more lenient.
type reader struct {
	value    Value
	err      *ValueError
	verbatim bool // inside a TypedStruct, whose faults are Envoy's to find
}

func (r *reader) fail(at place, format string, args ...any) {
	if r.err == nil && !r.verbatim {
		r.err = &ValueError{at.field, fmt.Sprintf(format, args...)}
	}
}

// protojson's errors point into JSON that the user never saw.
var jsonPosition = regexp.MustCompile(`^proto:.(syntax error )?\(line \d+:\d+\): `)

func (r *reader) decode(into protoreflect.Message, value any, at place) {
	text, err := json.Marshal(value)
	if err == nil {
		err = protojson.Unmarshal(text, into.Interface())
	}
	if err != nil {
		r.fail(at, "%s", jsonPosition.ReplaceAllString(err.Error(), ""))
	}
}

func (r *reader) message(d protoreflect.MessageDescriptor, value any, at place) any {
	if text, ok := value.(string); ok && d.FullName() == "google.protobuf.Duration" {
		return r.duration(text, at)
	}
	object, isObject := value.(map[string]any)
	switch {
	case isObject && d.FullName() == "google.protobuf.Any":
		return r.packed(object, at)
	case value == nil || d.ParentFile().Package() == "google.protobuf":
		return value
	case !isObject:
		r.fail(at, "%s must be an object, not %v", d.Name(), value)
		return nil
	}
	cleaned := map[string]any{}
	for _, key := range slices.Sorted(maps.Keys(object)) {
		field := d.Fields().ByJSONName(key)
		if field == nil {
			field = d.Fields().ByTextName(key)
		}
		if field == nil {
			r.unknown(d, key, at)
			continue
		}
		inner := place{strings.TrimPrefix(at.path+"."+field.TextName(), "."), at.field + keyField(key)}
		cleaned[field.TextName()] = r.field(field, object[key], inner)
	}
	if d.Name() == "TypedStruct" {
		r.typedStruct(cleaned, at)
	}
	return cleaned
}

func (r *reader) field(d protoreflect.FieldDescriptor, value any, at place) any {
	r.value.Fields[at.path] = at.field
	if list, ok := value.([]any); ok && d.IsList() {
		cleaned := make([]any, len(list))
		for i, item := range list {
			cleaned[i] = r.single(d, item, at.entry("["+strconv.Itoa(i)+"]"))
		}
		return cleaned
	}
	if entries, ok := value.(map[string]any); ok && d.IsMap() {
		cleaned := map[string]any{}
		for _, key := range slices.Sorted(maps.Keys(entries)) {
			entry := place{at.path + "[" + strconv.Quote(key) + "]", at.field + keyField(key)}
			cleaned[key] = r.single(d.MapValue(), entries[key], entry)
		}
		return cleaned
	}
	if value != nil && (d.IsList() || d.IsMap()) {
		r.fail(at, "%s must be a %s", d.Name(), map[bool]string{true: "list", false: "map"}[d.IsList()])
		return nil
	}
	return r.single(d, value, at)
}

func (r *reader) single(d protoreflect.FieldDescriptor, value any, at place) any {
	r.value.Fields[at.path] = at.field
	if d.Message() != nil {
		return r.message(d.Message(), value, at)
	}
	if name, ok := value.(string); ok && d.Enum() != nil && d.Enum().Values().ByName(protoreflect.Name(name)) == nil {
		r.fail(at, "%q is not a value of %s", name, d.Enum().FullName())
	}
	return value
}

// duration takes Go's forms, such as 100ms, as well as protobuf's.
func (r *reader) duration(text string, at place) string {
	d, err := time.ParseDuration(text)
	if err != nil {
		r.fail(at, "%q is not a duration, such as 1.5s", text)
	}
	sign := ""
	if d < 0 {
		sign = "-"
	}
	return fmt.Sprintf("%s%d.%09ds", sign, d.Abs()/time.Second, d.Abs()%time.Second)
}

func (r *reader) packed(object map[string]any, at place) any {
	url, _ := object["@type"].(string)
	kind, err := protoregistry.GlobalTypes.FindMessageByURL(url)
	switch {
	case url == "":
		r.fail(at, `a typed config needs an "@type"`)
		return nil
	case err != nil:
		r.fail(place{field: at.field + keyField("@type")}, "no Envoy message is called %q", url)
		return nil
	case kind.Descriptor().ParentFile().Package() == "google.protobuf":
		return object
	}
	payload := maps.Clone(object)
	delete(payload, "@type")
	cleaned, _ := r.message(kind.Descriptor(), payload, at).(map[string]any)
	cleaned["@type"] = url
	return cleaned
}

// typedStruct looks for unknown keys in the payload, which goes to Envoy as it is.
func (r *reader) typedStruct(fields map[string]any, at place) {
	url, _ := fields["type_url"].(string)
	if kind, err := protoregistry.GlobalTypes.FindMessageByURL(url); err == nil {
		defer func(was bool) { r.verbatim = was }(r.verbatim)
		r.verbatim = true
		r.message(kind.Descriptor(), fields["value"], place{at.path, at.field + ".value"})
	}
}

func (r *reader) unknown(d protoreflect.MessageDescriptor, key string, at place) {
	known := make([]string, d.Fields().Len())
	for i := range known {
		known[i] = d.Fields().Get(i).TextName()
	}
	r.value.Unknown = append(r.value.Unknown, UnknownField{at.field + keyField(key), key, d.FullName(), known})
}

var plainWord = regexp.MustCompile(`^[A-Za-z0-9_-]+$`)

func keyField(key string) string {
	if plainWord.MatchString(key) {
		return "." + key
	}
	return "[" + strconv.Quote(key) + "]"
}
