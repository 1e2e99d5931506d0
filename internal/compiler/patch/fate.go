package patch

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"telltale/internal/base/finding"
	"telltale/internal/envoy/compiled"
)

// Fate is what became of one patch on one proxy.
type Fate struct {
	Patch   *Patch
	Touched []Touch
	// Miss is set if the patch touched nothing.
	Miss *Miss
	// Lost are the parts of the value that had no effect where the patch matched.
	Lost []Loss
}

// Touch is one place where a patch matched.
type Touch struct {
	Type     compiled.Type
	Resource string
	Part     string // a filter chain or virtual host; empty for the resource itself
	Changed  bool   // false for a merge of what was there already
}

// Changed reports whether the patch made a difference anywhere.
func (f Fate) Changed() bool {
	return slices.ContainsFunc(f.Touched, func(t Touch) bool { return t.Changed })
}

// Miss is why a patch touched nothing. It names the innermost condition of the match that was tried and failed.
type Miss struct {
	Field  string // below the patch, such as match.listener.portNumber
	Reason string
	Want   string   // what the condition asks for, if it names something
	Have   []string // what is there instead, nearest first
}

// Loss is a part of a value that does not reach the proxy.
type Loss struct {
	Origin finding.Origin
	Reason string
	By     finding.Origin // the write that replaced it, if that is the reason
	// Variant is that of the finding which reports the loss.
	Variant finding.Variant
}

// Trail is the record of one application of patches. Trails are shared like the resources that they describe.
type Trail struct {
	entries  map[*Patch]*entry
	byObject map[finding.Ref][]*Patch // those that have an entry
	inner    []*Trail
}

type entry struct {
	touched []Touch
	lost    []Loss
	failed  *condition
	want    string
	have    []string
}

func (t *Trail) entry(p *Patch) *entry {
	if t.entries == nil {
		t.entries, t.byObject = map[*Patch]*entry{}, map[finding.Ref][]*Patch{}
	}
	if t.entries[p] == nil {
		t.entries[p], t.byObject[p.Origin.Object] = &entry{}, append(t.byObject[p.Origin.Object], p)
	}
	return t.entries[p]
}

func (t *Trail) lose(p *Patch, loss Loss) {
	if e := t.entry(p); !slices.Contains(e.lost, loss) {
		e.lost = append(e.lost, loss)
	}
}

// fail records a condition that did not hold. Only the innermost is kept, since there the patch came closest to matching.
func (e *entry) fail(c *condition, want string, have []string) {
	switch {
	case len(e.touched) > 0:
	case e.failed == nil || c.depth > e.failed.depth:
		e.failed, e.want, e.have = c, want, slices.Clone(have)
	case c == e.failed:
		e.have = append(e.have, have...)
	}
}

func (t *Trail) collect(p *Patch, into *entry) {
	if t == nil {
		return
	}
	if e := t.entries[p]; e != nil {
		into.touched = append(into.touched, e.touched...)
		for _, loss := range e.lost {
			if !slices.Contains(into.lost, loss) {
				into.lost = append(into.lost, loss)
			}
		}
		if e.failed != nil {
			into.fail(e.failed, e.want, e.have)
		}
	}
	for _, inner := range t.inner {
		inner.collect(p, into)
	}
}

// Fates reads the fate of each of the plan's patches from the trails that Apply returned.
func (plan Plan) Fates(trails []*Trail) []Fate {
	fates := make([]Fate, len(plan.Patches))
	for i, p := range plan.Patches {
		var e entry
		(&Trail{inner: trails}).collect(p, &e)
		fates[i] = Fate{Patch: p, Touched: e.touched, Lost: e.lost, Miss: plan.excluded[p]}
		if len(e.touched) == 0 && fates[i].Miss == nil {
			fates[i].Miss = e.miss(p)
		}
	}
	return fates
}

func (e *entry) miss(p *Patch) *Miss {
	if e.failed == nil {
		return &Miss{Field: "applyTo", Reason: fmt.Sprintf("the proxy has no %s to patch", p.applyTo())}
	}
	slices.Sort(e.have)
	have := slices.DeleteFunc(slices.Compact(e.have), func(s string) bool { return s == "" || s == "0" })
	slices.SortStableFunc(have, func(a, b string) int { return cmp.Compare(likeness(e.want, b), likeness(e.want, a)) })
	reason := fmt.Sprintf("no %s %q", e.failed.noun, e.want)
	if len(have) > 0 {
		reason += fmt.Sprintf("; the nearest is %q", have[0])
	}
	return &Miss{Field: e.failed.field, Reason: reason, Want: e.want, Have: have}
}

// likeness counts the three-letter runs of want that name has, less a little for
// length. Unlike edit distance, it finds envoy.filters.http.router for envoy.router.
func likeness(want, name string) int {
	shared := 0
	for i := range len(want) {
		if strings.Contains(name, want[i:min(i+3, len(want))]) {
			shared++
		}
	}
	return 100*shared - len(name)
}
