package verdict

import (
	"reflect"
	"strings"
	"sync"

	"github.com/envoyproxy/go-control-plane/envoy/annotations"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/anypb"
)

// A plan is how to walk one type of message. Following a plan with package
// reflect is many times faster than protoreflect's Range.
type plan struct {
	formatters    bool // is a formatterHolder
	isAny         bool
	checks        []boundCheck
	fields        []field // that hold messages
	disallowed    []protoreflect.FieldDescriptor
	unusedByEnvoy []unusedFields
}

type formatterHolder interface {
	GetFormatters() []*corev3.TypedExtensionConfig
}

type boundCheck struct {
	rule *Rule
	run  func(*walk, proto.Message)
}

type field struct {
	index int // in the Go struct
	name  string
	plan  *plan
	slot  *slot
	oneof map[reflect.Type]*field // by wrapper type; then only index is set
}

// Plans follow from the linked types alone, so all graphs share them.
var plans = struct {
	sync.Mutex
	byType map[reflect.Type]*plan
}{byType: map[reflect.Type]*plan{}}

func planOf(m proto.Message) *plan {
	plans.Lock()
	defer plans.Unlock()
	return makePlan(reflect.TypeOf(m))
}

func makePlan(t reflect.Type) *plan {
	if p := plans.byType[t]; p != nil {
		return p
	}
	p := &plan{isAny: t == reflect.TypeFor[*anypb.Any](), formatters: t.Implements(reflect.TypeFor[formatterHolder]())}
	plans.byType[t] = p
	for _, r := range rules {
		for _, c := range r.checks {
			if c.message == t {
				p.checks = append(p.checks, boundCheck{r, c.run})
			}
		}
	}
	for _, o := range unusedByEnvoy {
		if o.message == t {
			p.unusedByEnvoy = append(p.unusedByEnvoy, o)
		}
	}
	message := reflect.New(t.Elem()).Interface().(proto.Message).ProtoReflect()
	if message.Descriptor().ParentFile().Package() == "google.protobuf" {
		return p
	}
	for i := range t.Elem().NumField() {
		if f := planField(message, t.Elem().Field(i)); f != nil {
			f.index = i
			p.fields = append(p.fields, *f)
		}
	}
	for fields, i := message.Descriptor().Fields(), 0; i < fields.Len(); i++ {
		if canBeDisallowed(fields.Get(i)) {
			p.disallowed = append(p.disallowed, fields.Get(i))
		}
	}
	return p
}

// planField returns nil for a field that cannot hold anything of interest.
func planField(message protoreflect.Message, goField reflect.StructField) *field {
	if name := goField.Tag.Get("protobuf_oneof"); name != "" {
		return planOneof(message, message.Descriptor().Oneofs().ByName(protoreflect.Name(name)), goField)
	}
	t := goField.Type
	if t.Kind() == reflect.Slice || t.Kind() == reflect.Map {
		t = t.Elem()
	}
	_, name, tagged := strings.Cut(goField.Tag.Get("protobuf"), "name=")
	if !tagged || !t.Implements(reflect.TypeFor[proto.Message]()) {
		return nil
	}
	name, _, _ = strings.Cut(name, ",")
	p := makePlan(t)
	if !p.isAny && len(p.checks) == 0 && strings.Contains(t.Elem().PkgPath(), "/types/known/") {
		return nil
	}
	return &field{name: name, plan: p, slot: slots[message.Descriptor().FullName().Append(protoreflect.Name(name))]}
}

// planOneof sets each member in turn, which is the only way to learn its wrapper type.
func planOneof(message protoreflect.Message, oneof protoreflect.OneofDescriptor, goField reflect.StructField) *field {
	members := map[reflect.Type]*field{}
	for i := range oneof.Fields().Len() {
		member := oneof.Fields().Get(i)
		message.Set(member, message.NewField(member))
		wrapper := reflect.ValueOf(message.Interface()).Elem().FieldByIndex(goField.Index).Elem().Type()
		if f := planField(message, wrapper.Elem().Field(0)); f != nil {
			members[wrapper] = f
		}
	}
	return &field{oneof: members}
}

func canBeDisallowed(f protoreflect.FieldDescriptor) bool {
	if isDisallowed(f) {
		return true
	}
	for i := 0; f.Enum() != nil && !f.IsList() && i < f.Enum().Values().Len(); i++ {
		if isDisallowedValue(f.Enum().Values().Get(i)) {
			return true
		}
	}
	return false
}

func isDisallowed(f protoreflect.FieldDescriptor) bool {
	return proto.GetExtension(f.Options(), annotations.E_DisallowedByDefault).(bool)
}

func isDisallowedValue(v protoreflect.EnumValueDescriptor) bool {
	return v != nil && proto.GetExtension(v.Options(), annotations.E_DisallowedByDefaultEnum).(bool)
}
