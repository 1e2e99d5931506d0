package verdict

import (
	"fmt"
	"reflect"
	"slices"

	"google.golang.org/protobuf/proto"

	"telltale/internal/base/finding"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
)

// Rule is one of Envoy's reasons to refuse config. The docs and the tests read the same table.
type Rule struct {
	ID    string
	Code  finding.Code
	What  string // in Markdown
	Envoy string // a regular expression that matches Envoy's own message

	checks []check // none if the rule is part of the walk itself, or spans resources
}

var rules = slices.Concat(
	[]*Rule{
		constraint, disallowedField, badTypedStruct,
		untypedExtension, unlinkedExtension, misplacedExtension, noRouteConfig,
		duplicateName, duplicateAddress, unknownCluster,
	},
	valueRules, formatRules, scriptRules, listenerRules, httpRules, routeRules, clusterRules, tlsRules, sourceRules, filterRules,
)

// Rules lists every rule. The caller must not modify them.
func Rules() []*Rule { return slices.Clone(rules) }

// A check is the part of a rule that looks at one type of message, wherever Envoy builds one.
type check struct {
	message reflect.Type
	run     func(*walk, proto.Message)
}

func rule(id string, code finding.Code, what, envoy string, checks ...check) *Rule {
	return &Rule{id, code, what, envoy, checks}
}

func on[M proto.Message](run func(*walk, M)) check {
	return check{reflect.TypeFor[M](), func(w *walk, m proto.Message) { run(w, m.(M)) }}
}

// A fault is a Problem that is not yet tied to a resource.
type fault struct {
	rule    *Rule
	unsure  bool
	base    string // the path of the message that the rule looked at
	path    string
	others  []string
	message string
	advice  string
}

// reject reports that the running rule is broken at a field of the current message.
func (w *walk) reject(field, format string, args ...any) *fault {
	base := w.here()
	f := &fault{
		rule: w.rule, base: base, path: compiled.Join(base, field), message: fmt.Sprintf(format, args...), advice: "correct or remove it",
	}
	w.faults = append(w.faults, f)
	return f
}

// mayReject is reject for what Envoy may or may not accept.
func (w *walk) mayReject(field, format string, args ...any) *fault {
	f := w.reject(field, format, args...)
	f.unsure = true
	return f
}

// rejectUpstream is reject for what was seen in stock Envoy and may differ in Istio's build.
func (w *walk) rejectUpstream(field, format string, args ...any) *fault {
	f := w.reject(field, format, args...)
	f.unsure = w.proxy.build != mesh.Upstream
	return f
}

func (f *fault) fix(advice string) *fault {
	f.advice = advice
	return f
}

// with names another field of the same message that is involved.
func (f *fault) with(field string) *fault {
	f.others = append(f.others, compiled.Join(f.base, field))
	return f
}

// option is a field and whether it is in use.
type option struct {
	field string
	set   bool
}

// atMostOne rejects the second of the options that are set.
func (w *walk) atMostOne(options ...option) {
	first := ""
	for _, o := range options {
		switch {
		case o.set && first != "":
			w.reject(o.field, "%s and %s cannot both be set", first, o.field).with(first).fix("keep one of them")
			return
		case o.set:
			first = o.field
		}
	}
}

// exactlyOne is atMostOne for options of which one is required.
func (w *walk) exactlyOne(a, b option) {
	if !a.set && !b.set {
		w.reject(a.field, "one of %s and %s is required", a.field, b.field).fix("set one of them")
	}
	w.atMostOne(a, b)
}

// needs rejects a field that is set without another.
func (w *walk) needs(a, b option) {
	if a.set && !b.set {
		w.reject(a.field, "%s needs %s", a.field, b.field).with(b.field).fix("set both or neither")
	}
}

// distinct rejects each entry of a list whose key an earlier one has. An empty key is left out.
func distinct[E any](w *walk, list string, entries []E, key func(E) string) {
	if len(entries) < 2 {
		return
	}
	seen := map[string]int{}
	for i, entry := range entries {
		k := key(entry)
		if first, ok := seen[k]; ok && k != "" {
			w.reject(compiled.Index(list, i), "%s has %q twice", list, k).with(compiled.Index(list, first)).fix("keep one of them")
		}
		seen[k] = i
	}
}

// markUnsure makes the faults from start on Unknown.
func (w *walk) markUnsure(start int, why string) {
	for _, f := range w.faults[start:] {
		f.unsure, f.message = true, f.message+why
	}
}
