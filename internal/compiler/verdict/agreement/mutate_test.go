package agreement

import (
	"math/rand/v2"
	"regexp"
	"slices"
	"time"

	xdstype "github.com/cncf/xds/go/xds/type/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/structpb"

	"telltale/internal/envoy/compiled"
)

// mutator changes plausible patch values at random. It knows protobuf and the seeds, and nothing of verdict.
type mutator struct {
	*rand.Rand
	seeds []sample
	// values are what the seeds have in each field, and messages what they have of each type.
	values   map[protoreflect.FullName][]protoreflect.Value
	messages map[protoreflect.FullName][]proto.Message
}

func newMutator(seed uint64, seeds []sample) *mutator {
	m := &mutator{
		rand.New(rand.NewPCG(seed, 0)), seeds, map[protoreflect.FullName][]protoreflect.Value{},
		map[protoreflect.FullName][]proto.Message{},
	}
	for _, s := range seeds {
		each(proto.Clone(s.value).ProtoReflect(), func(message protoreflect.Message) {
			name := message.Descriptor().FullName()
			m.messages[name] = append(m.messages[name], message.Interface())
			for _, f := range fieldsOf(message, true) {
				for _, v := range entries(message, f) {
					m.values[f.FullName()] = append(m.values[f.FullName()], v)
				}
			}
		})
	}
	return m
}

func pick[T any](m *mutator, from ...T) T { return from[m.IntN(len(from))] }

// next makes one to three changes to a seed. Most random changes break a constraint of the API,
// which is the easy kind of rejection, so four in five of those are thrown away.
func (m *mutator) next() sample {
	s := pick(m, m.seeds...)
	keepInvalid := m.IntN(5) == 0
	for changes := 1 + m.IntN(3); changes > 0; {
		changed := proto.Clone(s.value)
		m.mutate(changed.ProtoReflect())
		if !proto.Equal(changed, s.value) && (keepInvalid || valid(changed) || !valid(s.value)) {
			s.value = changed
			changes--
		}
	}
	return s
}

func valid(root proto.Message) bool {
	ok := true
	each(root.ProtoReflect(), func(m protoreflect.Message) {
		if v, has := m.Interface().(interface{ Validate() error }); has && ok {
			ok = v.Validate() == nil
		}
	})
	return ok
}

// each visits every message, inner ones first, and packs each Any again afterwards.
func each(m protoreflect.Message, visit func(protoreflect.Message)) {
	if a, ok := m.Interface().(*anypb.Any); ok {
		if payload, err := a.UnmarshalNew(); err == nil {
			each(payload.ProtoReflect(), visit)
			a.Value = compiled.Any(payload).GetValue()
		}
	} else if m.Descriptor().ParentFile().Package() == "google.protobuf" || m.Descriptor().Name() == "TypedStruct" {
		return
	}
	for _, f := range fieldsOf(m, true) {
		for _, v := range entries(m, f) {
			if inner, ok := v.Interface().(protoreflect.Message); ok {
				each(inner, visit)
			}
		}
	}
	visit(m)
}

// offLimits are fields that would have Envoy reach for credentials, namespaces or other machines.
var offLimits = regexp.MustCompile(`google_grpc|network_namespace|credential|dns_resol|resolver_name|environment_variable|` +
	`^remote$|socket_options`)

func fieldsOf(m protoreflect.Message, onlySet bool) []protoreflect.FieldDescriptor {
	var fields []protoreflect.FieldDescriptor
	for i := range m.Descriptor().Fields().Len() {
		if f := m.Descriptor().Fields().Get(i); m.Has(f) || !onlySet && !offLimits.MatchString(string(f.Name())) {
			fields = append(fields, f)
		}
	}
	return fields
}

func entries(m protoreflect.Message, f protoreflect.FieldDescriptor) []protoreflect.Value {
	var values []protoreflect.Value
	switch v := m.Get(f); {
	case f.IsList():
		for i := range v.List().Len() {
			values = append(values, v.List().Get(i))
		}
	case f.IsMap():
		var keys []protoreflect.MapKey
		v.Map().Range(func(key protoreflect.MapKey, _ protoreflect.Value) bool {
			keys = append(keys, key)
			return true
		})
		slices.SortFunc(keys, func(a, b protoreflect.MapKey) int { return slices.Compare([]byte(a.String()), []byte(b.String())) })
		for _, key := range keys {
			values = append(values, v.Map().Get(key))
		}
	default:
		values = append(values, v)
	}
	return values
}

func (m *mutator) mutate(root protoreflect.Message) {
	n := 0
	each(root, func(protoreflect.Message) { n++ })
	n = m.IntN(n)
	each(root, func(message protoreflect.Message) {
		if n--; n == -1 {
			m.change(message)
		}
	})
}

func (m *mutator) change(message protoreflect.Message) {
	if a, ok := message.Interface().(*anypb.Any); ok {
		m.changeAny(a)
		return
	}
	set, all := fieldsOf(message, true), fieldsOf(message, false)
	switch roll := m.IntN(10); {
	case len(all) == 0:
	case roll < 5 || len(set) == 0:
		m.set(message, pick(m, all...), 2)
	case roll < 8:
		m.set(message, pick(m, set...), 2)
	default:
		m.rearrange(message, pick(m, set...))
	}
}

func (m *mutator) rearrange(message protoreflect.Message, f protoreflect.FieldDescriptor) {
	if !f.IsList() || m.IntN(4) == 0 {
		message.Clear(f)
		return
	}
	list := message.Mutable(f).List()
	i, last := m.IntN(list.Len()), list.Len()-1
	a, b := copyOf(list.Get(i)), copyOf(list.Get(last))
	switch m.IntN(3) {
	case 0:
		list.Append(a)
	case 1:
		list.Set(i, b)
		list.Set(last, a)
	default:
		list.Set(i, b)
		list.Truncate(last)
	}
}

func copyOf(v protoreflect.Value) protoreflect.Value {
	if message, ok := v.Interface().(protoreflect.Message); ok {
		return protoreflect.ValueOfMessage(proto.Clone(message.Interface()).ProtoReflect())
	}
	return v
}

// changeAny swaps in another config, or writes this one as a TypedStruct, perhaps with a slip.
func (m *mutator) changeAny(a *anypb.Any) {
	payload, err := a.UnmarshalNew()
	if err != nil || m.IntN(3) == 0 {
		other := pick(m, m.messages["google.protobuf.Any"]...).(*anypb.Any)
		a.TypeUrl, a.Value = other.GetTypeUrl(), other.GetValue()
		return
	}
	value := new(structpb.Struct)
	text, err := protojson.MarshalOptions{UseProtoNames: true}.Marshal(payload)
	if err != nil || protojson.Unmarshal(text, value) != nil || payload.ProtoReflect().Descriptor().Name() == "TypedStruct" {
		return
	}
	if set := fieldsOf(payload.ProtoReflect(), true); len(set) > 0 && m.IntN(2) == 0 {
		value.Fields[string(pick(m, set...).Name())] = pick(m, structpb.NewNumberValue(5), structpb.NewStringValue("true"),
			structpb.NewBoolValue(true), structpb.NewNullValue(), structpb.NewStructValue(&structpb.Struct{}))
	}
	packed := compiled.Any(&xdstype.TypedStruct{TypeUrl: a.GetTypeUrl(), Value: value})
	a.TypeUrl, a.Value = packed.GetTypeUrl(), packed.GetValue()
}

func (m *mutator) set(message protoreflect.Message, f protoreflect.FieldDescriptor, depth int) {
	switch {
	case f.IsList():
		list := message.Mutable(f).List()
		if v := m.value(f, f, list.NewElement(), depth); list.Len() > 0 && m.IntN(2) == 0 {
			list.Set(m.IntN(list.Len()), v)
		} else {
			list.Append(v)
		}
	case f.IsMap():
		entries := message.Mutable(f).Map()
		entries.Set(m.scalar(f.MapKey()).MapKey(), m.value(f, f.MapValue(), entries.NewValue(), depth))
	default:
		message.Set(f, m.value(f, f, message.NewField(f), depth))
	}
}

// value borrows from the seeds as often as it invents.
func (m *mutator) value(f, element protoreflect.FieldDescriptor, empty protoreflect.Value, depth int) protoreflect.Value {
	if seen := m.values[f.FullName()]; len(seen) > 0 && m.IntN(2) == 0 {
		return copyOf(pick(m, seen...))
	}
	if element.Message() == nil {
		return m.scalar(element)
	}
	message, name := empty.Message(), element.Message().FullName()
	switch seen, all := m.messages[name], fieldsOf(message, false); {
	case name == "google.protobuf.Duration":
		proto.Merge(message.Interface(), durationpb.New(pick(m, durations...)))
	case name == "google.protobuf.Any" || len(seen) > 0 && m.IntN(3) > 0:
		proto.Merge(message.Interface(), pick(m, seen...))
	case name == "google.protobuf.Value":
		proto.Merge(message.Interface(), structpb.NewStringValue(pick(m, words...)))
	case len(all) > 0 && depth >= 0:
		for range 1 + m.IntN(3) {
			m.set(message, pick(m, all...), depth-1)
		}
	}
	return empty
}

var (
	durations = []time.Duration{
		-time.Second, 0, time.Microsecond, 10 * time.Millisecond, 250 * time.Millisecond, time.Second, 5 * time.Second, time.Minute,
		time.Hour,
	}
	numbers = []uint32{0, 1, 2, 5, 10, 50, 100, 200, 429, 1024, 8080, 65536, 1<<32 - 1}
	// No word is a path outside the working folder, or the name of another machine.
	words = []string{
		"", "a", "app", "x-user", "X-User", "host", ":path", "*", "100%", "%REQ(x-id)%", "%NOPE%", "two words", "a(b", "websocket", "1",
	}
)

// vocabularies are what people write, rightly or wrongly, in fields of certain names. The first that matches is used.
var vocabularies = []struct {
	field *regexp.Regexp
	words []string
}{
	{regexp.MustCompile(`(SocketAddress\.address|\.address_prefix|\.hostname|\.authority)$`),
		[]string{"127.0.0.1", "127.0.0.9", "::1", "localhost", ""}},
	{regexp.MustCompile(`\.(uri|url|issuer|\w+_(endpoint|uri|url))$`), []string{"http://localhost/a", "localhost", ""}},
	{regexp.MustCompile(`\.(regex|pattern)$`),
		[]string{".*", "^/v[0-9]+/(.*)$", "(?i)abc", "(?!x)", "*.json", "a(b", `(a)\1`, "[z-a]", "a{2,1}", `\d{1001}`, ""}},
	{regexp.MustCompile(`^envoy\.config\.route\..*(path|prefix)\w*$`),
		[]string{"/", "/api", "/api/", "api", "/a?b=1", "/%REQ(x-id)%", "/100%", ""}},
	{regexp.MustCompile(`\.Pipe\.path$`), []string{"a.sock", "b.sock", "missing/file", ""}},
	{regexp.MustCompile(`\.(FileAccessLog\.path|TlsKeyLog\.path|event_log_path)$`), []string{"out.log", "other.log", "missing/file", ""}},
	{regexp.MustCompile(`\.(filename|\w*path|\w*dir\w*)$`), []string{"cert.pem", "key.pem", "missing/file", ""}},
	{regexp.MustCompile(`\.(domains|server_names|sni)$`),
		[]string{"a.localhost", "A.localhost", "base.localhost", "*.localhost", "*", "a.*", "*a.localhost", ""}},
	{regexp.MustCompile(`\.inline_code$`), []string{
		"function envoy_on_request(h) end", "function envoy_on_request(h)", "local t = {1, 2} x = t[1]", "if a != b then end",
		"error('no')", "local j = require('cjson')", "x = config.limit", "setup()", "",
	}},
	{regexp.MustCompile(`(HeaderValue\.value|format|inline_string)$`), []string{
		"plain", "50%", "50%%", "%START_TIME%", "%START_TIME(%s)%", "%REQ(:path):10%", "%REQ%", "%REQ(a?b?c)%", "%RESPONSE_CODE(x)%",
		"%DURATION:3%", "%UPSTREAM_HOSTS%", "%DYNAMIC_METADATA(a:b)%", "%FILTER_STATE(a:RAW)%", "%req(a)%", "a%20b", "",
	}},
}

func (m *mutator) scalar(f protoreflect.FieldDescriptor) protoreflect.Value {
	n := pick(m, numbers...)
	switch f.Kind() {
	case protoreflect.BoolKind:
		return protoreflect.ValueOfBool(m.IntN(4) > 0)
	case protoreflect.EnumKind:
		return protoreflect.ValueOfEnum(f.Enum().Values().Get(m.IntN(f.Enum().Values().Len())).Number())
	case protoreflect.StringKind:
		return protoreflect.ValueOfString(m.word(f))
	case protoreflect.BytesKind:
		return protoreflect.ValueOfBytes([]byte(m.word(f)))
	case protoreflect.Uint32Kind, protoreflect.Fixed32Kind:
		return protoreflect.ValueOfUint32(n)
	case protoreflect.Uint64Kind, protoreflect.Fixed64Kind:
		return protoreflect.ValueOfUint64(uint64(n))
	case protoreflect.Int32Kind, protoreflect.Sint32Kind, protoreflect.Sfixed32Kind:
		return protoreflect.ValueOfInt32(int32(n))
	case protoreflect.FloatKind:
		return protoreflect.ValueOfFloat32(float32(int32(n)))
	case protoreflect.DoubleKind:
		return protoreflect.ValueOfFloat64(float64(int32(n)))
	}
	return protoreflect.ValueOfInt64(int64(int32(n)))
}

func (m *mutator) word(f protoreflect.FieldDescriptor) string {
	for _, v := range vocabularies {
		if v.field.MatchString(string(f.FullName())) {
			return pick(m, v.words...)
		}
	}
	return pick(m, words...)
}
