package verdict

import (
	"reflect"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"telltale/internal/base/memo"
)

// judge is what all walks for one proxy share.
type judge struct {
	ctx       *memo.Ctx
	proxy     Proxy
	factories *factories
}

// walk visits every message inside one, and runs the rules for each.
type walk struct {
	*judge
	findings
	path       []step
	rule       *Rule      // the rule that is running
	slot       *slot      // the slot of the config that is being walked
	depth      int        // how many configs this one is packed inside
	formatters formatters // those that the enclosing messages add
	ignored    bool       // in a part that Envoy decodes and then does not build
}

// step is one field on the way to the current message. Steps are joined into a path only for a fault, which is rare.
type step struct {
	field string
	index int // in a list, or -1
	key   reflect.Value
}

func newWalk(c *memo.Ctx, p Proxy) *walk {
	return &walk{judge: &judge{c, p, factoriesOf.Get(c, p)}}
}

func (w *walk) here() string {
	var b strings.Builder
	for i, s := range w.path {
		if i > 0 {
			b.WriteByte('.')
		}
		b.WriteString(s.field)
		switch {
		case s.key.IsValid():
			b.WriteString("[" + strconv.Quote(keyText(s.key)) + "]")
		case s.index >= 0:
			b.WriteString("[" + strconv.Itoa(s.index) + "]")
		}
	}
	return b.String()
}

func keyText(key reflect.Value) string {
	switch {
	case key.CanInt():
		return strconv.FormatInt(key.Int(), 10)
	case key.CanUint():
		return strconv.FormatUint(key.Uint(), 10)
	}
	return key.String()
}

// under reports whether the current message is the value of a field of one of these names.
func (w *walk) under(fields ...string) bool {
	return len(w.path) > 0 && slices.Contains(fields, w.path[len(w.path)-1].field)
}

// root judges a message that Envoy validates as a whole. Its typed_config, if any, is in s.
func (w *walk) root(m proto.Message, s *slot) {
	w.constraints(m)
	w.visit(planOf(m), reflect.ValueOf(m), s)
}

// parts visits all that is inside m, and not m itself.
func (w *walk) parts(m proto.Message) { w.fields(planOf(m), reflect.ValueOf(m), nil) }

func (w *walk) visit(p *plan, v reflect.Value, s *slot) {
	if len(p.checks) > 0 {
		w.apply(p, v.Interface().(proto.Message))
	}
	w.fields(p, v, s)
}

func (w *walk) apply(p *plan, m proto.Message) {
	for _, c := range p.checks {
		if !w.ignored || c.rule.ID == durationRule {
			w.rule = c.rule
			c.run(w, m)
		}
	}
}

func (w *walk) fields(p *plan, v reflect.Value, s *slot) {
	if len(p.disallowed) > 0 {
		w.disallowed(p, v.Interface().(proto.Message))
	}
	ignored, outer := w.ignored, w.formatters
	if p.formatters {
		w.formatters = slices.Concat(outer, v.Interface().(formatterHolder).GetFormatters())
	}
	message := v.Elem()
	for i := range p.fields {
		f := &p.fields[i]
		value := message.Field(f.index)
		if value.IsNil() {
			continue
		}
		if f.oneof != nil {
			if f = f.oneof[value.Elem().Type()]; f == nil {
				continue
			}
			value = value.Elem().Elem().Field(0)
		}
		w.ignored = ignored || p.ignores(v, f.name)
		w.field(f, value, message, s)
	}
	w.ignored, w.formatters = ignored, outer
}

func (p *plan) ignores(v reflect.Value, field string) bool {
	return slices.ContainsFunc(p.unusedByEnvoy, func(o unusedFields) bool {
		return slices.Contains(o.fields, field) && o.applies(v.Interface().(proto.Message))
	})
}

// field visits each message of a field. A slot reaches from a field to the typed_config of its messages.
func (w *walk) field(f *field, value, holder reflect.Value, inherited *slot) {
	s := f.slot
	if s == nil && f.name == "typed_config" {
		s = inherited
	}
	switch value.Kind() {
	case reflect.Slice:
		for i := range value.Len() {
			w.enter(step{field: f.name, index: i}, f.plan, value.Index(i), holder, s)
		}
	case reflect.Map:
		keys := value.MapKeys()
		slices.SortFunc(keys, func(a, b reflect.Value) int { return strings.Compare(keyText(a), keyText(b)) })
		for _, key := range keys {
			w.enter(step{field: f.name, key: key}, f.plan, value.MapIndex(key), holder, s)
		}
	default:
		w.enter(step{field: f.name, index: -1}, f.plan, value, holder, s)
	}
}

func (w *walk) enter(at step, p *plan, v, holder reflect.Value, s *slot) {
	if v.IsNil() {
		return
	}
	w.path = append(w.path, at)
	switch {
	case !p.isAny:
		if s != nil && !w.ignored {
			w.typed(v.Interface().(proto.Message), s)
		}
		w.visit(p, v, s)
	case !w.ignored:
		w.extensionIn(v.Interface().(*anypb.Any), s, holder.Addr().Interface().(proto.Message))
	}
	w.path = w.path[:len(w.path)-1]
}
