// Package unknown keeps track of what is deployed but not in the repo: remote bases and charts, values that a chart
// lacks, and variables that are not set.
//
// The rest of the input is checked as usual. Afterwards, each finding that depends on an unknown is lowered, so that it
// cannot fail a build. The package does no I/O.
package unknown

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"telltale/internal/base/finding"
	"telltale/internal/model/resource"
	"telltale/internal/model/resource/tree"
)

// Everywhere stands for all namespaces.
const Everywhere = "*"

// Set is what is unknown about some objects. The zero value is empty.
type Set struct {
	// Placeholders maps each text that stands in for a variable to the variable as it is written.
	Placeholders map[string]string
	// Objects maps each object that may differ in any field to the reason.
	Objects map[finding.Ref]string
	// Namespaces may hold more than the input shows.
	Namespaces []string
	// Settings are what the repo says of things that it does not hold.
	Settings []Setting
}

// Setting is a text that shapes something unknown, such as a patch for an object of a remote base. No object shows an edit to it.
type Setting struct {
	Of   finding.Ref
	Text string
	At   finding.Position
}

// Note returns the finding that says what is unknown.
func Note(at resource.Spot, message, fix string) finding.Finding {
	f := finding.New(finding.UnknownInput, finding.Origin{}, message, fix)
	at.Pin(&f)
	return f
}

// Add makes s the union of both sets.
func (s *Set) Add(other Set) {
	if s.Placeholders == nil {
		s.Placeholders = map[string]string{}
	}
	maps.Copy(s.Placeholders, other.Placeholders)
	for ref, reason := range other.Objects {
		s.Doubt(ref, reason)
	}
	s.Open(other.Namespaces...)
	s.Settings = slices.Concat(s.Settings, other.Settings)
}

// Doubt records that an object may differ in any field.
func (s *Set) Doubt(ref finding.Ref, reason string) {
	if s.Objects == nil {
		s.Objects = map[finding.Ref]string{}
	}
	s.Objects[ref] = reason
	s.Open(ref.Namespace)
}

// Open records that namespaces may hold more than the input shows.
func (s *Set) Open(namespaces ...string) {
	for _, namespace := range namespaces {
		if namespace != "" && !slices.Contains(s.Namespaces, namespace) {
			s.Namespaces = append(s.Namespaces, namespace)
		}
	}
}

// Weigh returns the findings with those that depend on an unknown lowered or dropped, and with variables as the user wrote them.
func (s Set) Weigh(findings []finding.Finding, lookup func(finding.Ref) *resource.Object) []finding.Finding {
	if len(s.Placeholders)+len(s.Objects)+len(s.Namespaces) == 0 {
		return findings
	}
	// The longest come first, since one may start with another.
	placeholders := slices.SortedFunc(maps.Keys(s.Placeholders), func(a, b string) int { return cmp.Or(len(b)-len(a), cmp.Compare(a, b)) })
	var pairs []string
	for _, placeholder := range placeholders {
		pairs = append(pairs, placeholder, s.Placeholders[placeholder])
	}
	w := weigher{s, placeholders, strings.NewReplacer(pairs...), lookup}
	var weighed []finding.Finding
	for _, f := range findings {
		if !w.isAboutPlaceholder(f) {
			weighed = append(weighed, w.restore(w.lower(f)))
		}
	}
	return weighed
}

type weigher struct {
	Set
	placeholders []string
	written      *strings.Replacer
	lookup       func(finding.Ref) *resource.Object
}

// ownCodes are about an object on its own, whatever else is deployed.
var ownCodes = []finding.Code{finding.InvalidResource, finding.UnknownField, finding.DuplicateKey, finding.DuplicateObject}

// isAboutPlaceholder reports whether a finding blames the very value that was made up. The variable's note says all there is to say.
func (w weigher) isAboutPlaceholder(f finding.Finding) bool {
	if f.Code != finding.InvalidResource && slices.Contains(ownCodes, f.Code) {
		return false
	}
	n := w.valueAt(f.Origin)
	return n != nil && !strings.Contains(n.Text, "\n") && n.Key != "mesh" && w.variableIn(n.Text) != ""
}

func (w weigher) lower(f finding.Finding) finding.Finding {
	if f.Severity == finding.Info || f.Object == (finding.Ref{}) {
		return f
	}
	if slices.Contains(ownCodes, f.Code) {
		return f
	}
	mayHaveMorePolicies := slices.Contains(w.Namespaces, f.Object.Namespace) || slices.Contains(w.Namespaces, Everywhere)
	isDenial := f.Code == finding.CallerDenied
	switch reason, isDirect := w.dependence(f); {
	case isDirect || reason != "" && isDenial:
		f.Severity, f.Notes = finding.Info, append(slices.Clip(f.Notes), "this may not hold: "+reason)
	case reason != "" && f.Severity == finding.Error:
		f.Severity, f.Notes = finding.Warning, append(slices.Clip(f.Notes), "this may not hold: "+reason)
	case isDenial && f.Severity == finding.Error && mayHaveMorePolicies:
		f.Severity, f.Notes = finding.Warning, append(slices.Clip(f.Notes), "a policy that the input does not show in full may let it in")
	}
	return f
}

// dependence says how a finding depends on an unknown, or returns "". It is direct if the finding speaks of the unknown,
// and not just of a field that has one somewhere inside.
func (w weigher) dependence(f finding.Finding) (reason string, isDirect bool) {
	origins, said := []finding.Origin{f.Origin}, slices.Concat([]string{f.Message, f.Fix}, f.Notes)
	for _, related := range f.Related {
		origins, said = append(origins, related.Origin), append(said, related.Message)
	}
	var inside []string
	for _, origin := range origins {
		if reason := w.Objects[origin.Object]; reason != "" {
			return reason, true
		}
		if n := w.valueAt(origin); n.Is(tree.String) {
			said = append(said, n.Text)
		} else if n != nil {
			inside = append(inside, string(n.JSON()))
		}
	}
	if reason := w.variableIn(strings.Join(said, "\n")); reason != "" {
		return reason, true
	}
	return w.variableIn(strings.Join(inside, "\n")), false
}

// valueAt returns the field, or the embedded text that holds it. It is nil if the field is not written.
func (w weigher) valueAt(at finding.Origin) *tree.Node {
	o := w.lookup(at.Object)
	if o == nil || len(w.placeholders) == 0 {
		return nil
	}
	root, _, err := tree.Parse(string(o.JSON))
	if err != nil {
		return nil
	}
	if n, rest := root.Find(at.Field); rest == "" || n.Is(tree.String) {
		return n
	}
	return nil
}

func (w weigher) variableIn(text string) string {
	for _, placeholder := range w.placeholders {
		if strings.Contains(text, placeholder) {
			return fmt.Sprintf("it depends on %s, which has no value here", placeholder)
		}
	}
	return ""
}

func (w weigher) restore(f finding.Finding) finding.Finding {
	f.Message, f.Fix = w.written.Replace(f.Message), w.written.Replace(f.Fix)
	f.Notes, f.Related = slices.Clone(f.Notes), slices.Clone(f.Related)
	for i, note := range f.Notes {
		f.Notes[i] = w.written.Replace(note)
	}
	for i, related := range f.Related {
		f.Related[i].Message = w.written.Replace(related.Message)
	}
	return f
}
