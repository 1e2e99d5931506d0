package helm

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"helm.sh/helm/v4/pkg/chart/v2/loader"
	"helm.sh/helm/v4/pkg/strvals"

	"telltale/internal/model/resource"
	"telltale/internal/model/resource/tree"
	"telltale/internal/source/manifest"
)

// Values are those from one place: a file, a field of a HelmRelease, or a flag.
type Values struct {
	text string        // YAML
	doc  *manifest.Doc // set if the text is a document of a file
	// assign is set in place of text for those written as for --set, which may reach into a list of earlier values.
	assign func(into map[string]any) error
	blame  resource.Blame // nil for a flag
}

// ValuesIn returns the values that a YAML or JSON text holds.
func ValuesIn(text string, blame resource.Blame) Values { return Values{text: text, blame: blame} }

// ValuesOf returns the values of a file's documents.
func ValuesOf(docs []*manifest.Doc) (all []Values) {
	for _, d := range docs {
		all = append(all, Values{text: d.Text, doc: d, blame: d.Blame})
	}
	return all
}

// Set returns the values of KEY=VALUE, as Helm's --set reads it, or with asString its --set-string. The spot may be empty.
func Set(assignment string, asString bool, at resource.Spot) Values {
	parse := strvals.ParseInto
	if asString {
		parse = strvals.ParseIntoString
	}
	v := Values{assign: func(into map[string]any) error { return parse(assignment, into) }}
	if at.File != "" {
		v.blame = func(string, bool) resource.Spot { return at }
	}
	return v
}

// root returns what these values alone would be, or nil.
func (v Values) root() *tree.Node {
	if v.doc != nil {
		return v.doc.Root()
	}
	text := v.text
	if alone := map[string]any{}; v.assign != nil && v.assign(alone) == nil {
		encoded, _ := json.Marshal(alone) // it holds only what strvals has parsed
		text = string(encoded)
	}
	root, _, _ := tree.Parse(text)
	return root
}

// merge lays the values over one another. It reports those that cannot be read, and goes on without them.
func merge(all []Values, out *manifest.Output) map[string]any {
	merged := map[string]any{}
	for _, v := range all {
		if v.doc != nil && out.Parse(v.doc) == nil {
			continue
		}
		next, err := v.over(merged)
		if err == nil {
			merged = next
			continue
		}
		var at resource.Spot
		if v.blame != nil {
			at = v.blame("", false)
		}
		out.Fail(at, "Helm cannot read these values: "+err.Error(), "correct them")
	}
	return merged
}

func (v Values) over(earlier map[string]any) (map[string]any, error) {
	if v.assign != nil {
		return earlier, v.assign(earlier)
	}
	if _, _, syntax := tree.Parse(v.text); syntax != nil { // it also bounds what aliases expand to
		return nil, fmt.Errorf("%s, at line %d", syntax.Message, syntax.At.Line)
	}
	own, err := loader.LoadValues(strings.NewReader(v.text))
	return loader.MergeMaps(earlier, own), err
}

// lastWith returns the spot of a field in the last values that have it.
func lastWith(all []Values, field string, ofKey bool) (spot resource.Spot, found bool) {
	for _, v := range slices.Backward(all) {
		if root := v.root(); root != nil && v.blame != nil {
			if _, rest := root.Find(field); rest == "" {
				return v.blame(field, ofKey), true
			}
		}
	}
	return spot, false
}
