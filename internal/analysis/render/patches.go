package render

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"

	"github.com/rogpeppe/go-internal/diff"

	"telltale/internal/base/display"
	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/base/memo"
	"telltale/internal/base/parallel"
	"telltale/internal/compiler/engine"
	"telltale/internal/compiler/patch"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
)

// Patch is the fate of one patch on one proxy.
type Patch struct {
	finding.Origin
	finding.Position
	ApplyTo   string `json:"applyTo"`
	Operation string `json:"operation"`
	// Outcome is applied, no-change or no-match.
	Outcome string   `json:"outcome"`
	Touched []string `json:"touched"`
	Remarks []Remark `json:"remarks"`
	// Diff compares the config without this patch to the config with it.
	Diff string `json:"diff"`
	// Alone says that Diff leaves out the proxy's other patches too, on both sides.
	Alone bool `json:"alone,omitempty"`
}

// To take one patch away, all the others must be applied again. Past this many, each is shown alone if it does the same alone.
const mostComparedTogether = 32

// Remark is a condition that failed, or a part of the value that had no effect.
type Remark struct {
	Field string `json:"field"`
	finding.Position
	Message string `json:"message"`
}

// Patches reports on every patch in the proxy's scope, in the order in which they apply.
func Patches(c *memo.Ctx, config *engine.Config) ([]Patch, error) {
	fates := config.Fates()
	many := len(lists.Filter(fates, patch.Fate.Changed)) > mostComparedTogether
	var unpatched compiled.Snapshot
	if many {
		unpatched, _ = engine.Replanned(c, config, config.Plan.Only())
	}
	texts := keptTexts{}
	for _, layers := range slices.Concat(unpatched[:], config.Snapshot[:]) {
		for r := range layers.All() {
			texts[r] = sync.OnceValues(func() ([]byte, error) { return YAML(r) })
		}
	}
	errs := make([]error, len(fates))
	reports := make([]Patch, len(fates))
	parallel.Each(len(fates), func(i int) {
		fate, p := fates[i], fates[i].Patch
		report := Patch{
			Origin: p.Origin, Position: position(c, p.Origin), Outcome: "no-match", Touched: touched(fate), Remarks: remarks(c, fate),
			ApplyTo: p.Spec.GetApplyTo().String(), Operation: p.Spec.GetPatch().GetOperation().String(),
		}
		if fate.Changed() {
			var before, after compiled.Snapshot
			if many {
				before = unpatched
				after, report.Alone = appliedAlone(c, config, fate)
			}
			if !report.Alone {
				after = config.Snapshot
				before, _ = engine.Replanned(c, config, config.Plan.Without(p))
			}
			report.Outcome = "applied"
			report.Diff, errs[i] = texts.difference(before, after)
		} else if fate.Miss == nil {
			report.Outcome = "no-change"
		}
		reports[i] = report
	})
	return reports, errors.Join(errs...)
}

// appliedAlone returns the config with no other patch, and whether the patch then changes the same places as among them.
func appliedAlone(c *memo.Ctx, config *engine.Config, among patch.Fate) (compiled.Snapshot, bool) {
	snapshot, alone := engine.Replanned(c, config, config.Plan.Only(among.Patch))
	return snapshot, alone[0].Changed() && slices.Equal(touched(alone[0]), touched(among))
}

func position(c *memo.Ctx, at finding.Origin) finding.Position {
	return mesh.Object(c, at.Object).Position(at.Field)
}

func touched(fate patch.Fate) []string {
	places := []string{}
	for _, t := range fate.Touched {
		places = append(places, strings.TrimSuffix(fmt.Sprintf("%s %s, %s", t.Type, t.Resource, t.Part), ", "))
	}
	slices.Sort(places)
	return slices.Compact(places)
}

func remarks(c *memo.Ctx, fate patch.Fate) []Remark {
	all, p := []Remark{}, fate.Patch
	add := func(at finding.Origin, format string, args ...any) {
		all = append(all, Remark{at.Field, position(c, at), fmt.Sprintf(format, args...)})
	}
	if fate.Miss != nil {
		add(p.Origin.At(".%s", fate.Miss.Field), "%s", fate.Miss.Reason)
	}
	if p.Spec.GetPatch().GetFilterClass() != 0 {
		add(p.Origin.At(".patch.filterClass"), "Istio ignores filterClass")
	}
	for _, unknown := range p.Value.Unknown {
		add(p.Origin.At(".patch.value%s", unknown.Field), "%s has no field %q, so it is dropped", unknown.Message.Name(), unknown.Name)
	}
	for _, loss := range fate.Lost {
		if loss.By == (finding.Origin{}) {
			add(loss.Origin, "%s", loss.Reason)
		} else {
			add(loss.Origin, "%s, at %s", loss.Reason, position(c, loss.By))
		}
	}
	return all
}

// keptTexts has the YAML of the resources that many diffs share.
type keptTexts map[*compiled.Resource]func() ([]byte, error)

func (k keptTexts) of(r *compiled.Resource) ([]byte, error) {
	if kept := k[r]; kept != nil {
		return kept()
	}
	return YAML(r)
}

func (k keptTexts) difference(before, after compiled.Snapshot) (string, error) {
	var out strings.Builder
	for t := range compiled.NumTypes {
		var names []string
		for r := range slices.Concat(before[t], after[t]).All() {
			names = append(names, r.Name)
		}
		slices.Sort(names)
		for _, name := range slices.Compact(names) {
			text, err := hunks(before[t].Get(name), after[t].Get(name), k.of)
			if err != nil {
				return "", err
			}
			if text != "" {
				fmt.Fprintf(&out, "--- %s %s\n%s", t, display.Line(name), text)
			}
		}
	}
	return out.String(), nil
}

// Diff is the hunks of a unified diff of two versions of a resource, either of which may be nil.
func Diff(before, after *compiled.Resource) (string, error) { return hunks(before, after, YAML) }

func hunks(before, after *compiled.Resource, textOf func(*compiled.Resource) ([]byte, error)) (string, error) {
	if before != nil && after != nil && before.Hash == after.Hash {
		return "", nil
	}
	old, err := textOf(before)
	if err != nil {
		return "", err
	}
	next, err := textOf(after)
	if err != nil {
		return "", err
	}
	whole := diff.Diff("", old, "", next)
	return string(whole[bytes.Index(whole, []byte("\n@@"))+1:]), nil
}

// WritePatches prints the reports as text.
func WritePatches(w io.Writer, reports []Patch) error {
	var out strings.Builder
	line := func(format string, args ...any) { out.WriteString(display.Line(fmt.Sprintf(format, args...)) + "\n") }
	if len(reports) == 0 {
		line("No EnvoyFilter applies to this proxy.")
	}
	for _, p := range reports {
		line("%s: %s: %s %s: %s", p.Position, p.Object, p.ApplyTo, p.Operation, p.Outcome)
		for _, place := range p.Touched {
			line("  touched %s", place)
		}
		for _, remark := range p.Remarks {
			line("  %s: %s", remark.Position, remark.Message)
		}
		if p.Alone {
			line("  shown without the other patches, since there are more than %d", mostComparedTogether)
		}
		for text := range strings.Lines(p.Diff) {
			line("    %s", strings.TrimSuffix(text, "\n"))
		}
	}
	_, err := io.WriteString(w, out.String())
	return err
}
