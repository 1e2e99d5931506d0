package check

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/model/resource"
)

// pass is one object under the rules for its kind.
type pass struct {
	c      *memo.Ctx
	o      *resource.Object
	drafts []*draft
}

// draft is a finding that its rule may still add to.
type draft struct{ finding.Finding }

// report starts a finding. The first of a code at a field stands, so a loop over proxies reports a cause once.
func (p *pass) report(code finding.Code, at finding.Origin, format string, args ...any) *draft {
	d := &draft{finding.New(code, at, fmt.Sprintf(format, args...), "")}
	p.drafts = append(p.drafts, d)
	return d
}

// failed reports whether an earlier rule has found an error, which would be the cause of what a later one finds.
func (p *pass) failed() bool {
	return slices.ContainsFunc(p.drafts, func(d *draft) bool { return d.Severity == finding.Error })
}

func (p *pass) findings() []finding.Finding {
	return once(each(p.drafts, func(d *draft) finding.Finding { return d.Finding }))
}

// once keeps, of the findings with one cause, the first of the worst.
func once(all []finding.Finding) []finding.Finding {
	var found []finding.Finding
	index := map[cause]int{}
	for _, f := range all {
		i, seen := index[causeOf(f)]
		if !seen {
			index[causeOf(f)], found = len(found), append(found, f)
		} else if !found[i].Severity.AtLeast(f.Severity) {
			found[i] = f
		}
	}
	return found
}

type cause struct {
	code  finding.Code
	istio string
	at    finding.Origin
}

func causeOf(f finding.Finding) cause { return cause{f.Code, f.IstioCode, f.Origin} }

func (d *draft) fix(format string, args ...any) *draft {
	d.Fix = fmt.Sprintf(format, args...)
	return d
}

// so states the consequence.
func (d *draft) so(format string, args ...any) *draft {
	d.Notes = append(d.Notes, fmt.Sprintf(format, args...))
	return d
}

// see points at the other end, if that is written anywhere.
func (d *draft) see(at finding.Origin, format string, args ...any) *draft {
	if at.Object.Name != "" && at.Object.Kind != standInKind && at != d.Origin {
		d.Related = append(d.Related, finding.Related{Origin: at, Message: fmt.Sprintf(format, args...)})
	}
	return d
}

func (d *draft) istio(code string) *draft {
	d.IstioCode = code
	return d
}

// when changes the severity if the condition holds.
func (d *draft) when(condition bool, severity finding.Severity) *draft {
	if condition {
		d.Severity = severity
	}
	return d
}

// ifSure lowers a finding that objects outside the input could make untrue.
func (d *draft) ifSure(sure bool) *draft {
	if !sure && d.Severity != finding.Info {
		d.Severity = finding.Info
		d.so("not certain: what is missing may be defined outside this input")
	}
	return d
}

// suggest puts a likely spelling before the fix.
func (d *draft) suggest(name string) *draft {
	if name != "" {
		d.Fix = fmt.Sprintf("did you mean %q? Otherwise %s", name, d.Fix)
	}
	return d
}

func nameOf(ref finding.Ref) finding.Origin { return ref.At("metadata.name") }

// pairs writes labels as a selector is typed.
func pairs(labels map[string]string) string {
	var parts []string
	for _, key := range sortedKeys(labels) {
		parts = append(parts, key+"="+labels[key])
	}
	return strings.Join(parts, ",")
}

// some lists the first few values.
func some[T any](values []T) string {
	const most = 5
	var words []string
	for _, value := range values[:min(len(values), most)] {
		words = append(words, fmt.Sprint(value))
	}
	if len(values) > most {
		words = append(words, fmt.Sprintf("and %d more", len(values)-most))
	}
	return cmp.Or(strings.Join(words, ", "), "none")
}

func sortedKeys[K cmp.Ordered, V any](m map[K]V) []K { return slices.Sorted(maps.Keys(m)) }

func distinct[T cmp.Ordered](values []T) []T {
	return slices.Compact(slices.Sorted(slices.Values(values)))
}

func every[T any](values []T, holds func(T) bool) bool {
	return !slices.ContainsFunc(values, func(v T) bool { return !holds(v) })
}

func where[T any](values []T, holds func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(values), func(v T) bool { return !holds(v) })
}

func each[T, U any](values []T, convert func(T) U) []U {
	converted := make([]U, len(values))
	for i, value := range values {
		converted[i] = convert(value)
	}
	return converted
}
