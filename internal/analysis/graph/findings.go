package graph

import (
	"slices"

	"telltale/internal/base/finding"
	"telltale/internal/envoy/compiled"
)

// attachFindings gives each part the findings that point into it, and lets them decide which edges are broken.
func (g *Graph) attachFindings(nodes map[string]*Node, held []finding.Finding) {
	// A finding about a held edit breaks no link, because the version that is drawn is the last good one.
	isHeld := func(i int) bool {
		f := g.Findings[i]
		return slices.ContainsFunc(held, func(h finding.Finding) bool { return h.Origin == f.Origin && h.Code == f.Code })
	}
	byObject := map[finding.Ref][]int{}
	for i, f := range g.Findings {
		if f.Object != (finding.Ref{}) {
			byObject[f.Object] = append(byObject[f.Object], i)
		}
	}
	attach := func(w *Written, at finding.Origin, codes ...finding.Code) {
		for _, i := range byObject[at.Object] {
			f := g.Findings[i]
			hasCode := slices.Contains(codes, f.Code) && !inSubset(f.Field)
			if hasCode || compiled.Within(f.Field, at.Field) {
				w.Findings = appendNew(w.Findings, i)
			}
		}
	}
	for _, n := range g.Nodes {
		for _, at := range append(n.otherOrigins, n.Origin) {
			attach(&n.Written, at)
		}
		// A finding about one subset does not belong to the other subsets of its DestinationRule.
		n.Findings = slices.DeleteFunc(n.Findings, func(i int) bool {
			f := g.Findings[i]
			return inSubset(f.Field) && (f.Object != n.Origin.Object || !compiled.Within(f.Field, n.Origin.Field))
		})
		for i := range n.Rules {
			attach(&n.Rules[i].Written, n.Rules[i].Origin)
			n.Rules[i].Findings = slices.DeleteFunc(n.Rules[i].Findings, isHeld)
		}
	}
	for _, p := range g.Policies {
		attach(&p.Written, p.Origin)
	}
	for _, e := range g.Edges {
		attach(&e.Written, e.Origin, e.codes...)
		// The origin of an edge to endpoints is a whole Service, and most findings about a Service are about something else.
		if e.Origin.Field == "" {
			e.Findings = slices.DeleteFunc(e.Findings, func(i int) bool { return !slices.Contains(e.codes, g.Findings[i].Code) })
		}
		if from := nodes[e.From]; from.Missing { // a Gateway that is written, but invalid
			attach(&e.Written, from.Origin)
		}
		if e.Problem == "" {
			e.Findings = slices.DeleteFunc(e.Findings, isHeld)
		}
		e.State = g.stateOf(e)
	}
}

func inSubset(field string) bool { return compiled.Within(field, "spec.subsets") }

func (g *Graph) stateOf(e *Edge) State {
	worst, found := g.worst(e.Findings)
	switch {
	case found && worst.Severity == finding.Error, found && worst.Severity == finding.Warning && e.Problem != "":
		return Broken
	case e.Problem != "":
		return Unresolved
	}
	return Sound
}

// worst returns the most severe of the findings, and of several such the first.
func (g *Graph) worst(findings []int) (worst finding.Finding, found bool) {
	for _, i := range findings {
		if !found || !worst.Severity.AtLeast(g.Findings[i].Severity) {
			worst, found = g.Findings[i], true
		}
	}
	return worst, found
}
