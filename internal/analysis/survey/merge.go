package survey

import (
	"slices"

	"telltale/internal/base/finding"
	"telltale/internal/source/target"
)

// merger keeps one finding for each cause that targets share. The zero value is empty.
type merger struct {
	merged []finding.Finding
	index  map[cause]int
}

// cause leaves out the object and the message, since overlays give one line of a base other names and namespaces.
type cause struct {
	code     finding.Code
	position finding.Position
	// about tells apart the findings that have no line, or whose line says nothing of them.
	about string
	// nth counts the findings of one target that are alike in all of the above.
	nth int
}

func causeOf(f finding.Finding) cause {
	switch {
	case f.Code == finding.UnknownInput:
		return cause{code: f.Code, about: f.Message}
	case f.Line == 0:
		return cause{code: f.Code, position: f.Position, about: f.Object.String() + " " + f.Field}
	}
	return cause{code: f.Code, position: f.Position}
}

// add takes the findings of one target. Where targets differ in how bad a cause is, the worst are kept.
func (m *merger) add(t *target.Target, findings []finding.Finding) {
	if m.index == nil {
		m.index = map[cause]int{}
	}
	said := map[cause][]string{}
	for _, f := range findings {
		key := causeOf(f)
		if len(t.Tools) > 0 && slices.Contains(said[key], f.Message) {
			continue // one line of a template or patch has gone into several objects
		}
		said[key] = append(said[key], f.Message)
		if f.Code != finding.UnknownInput {
			key.nth = len(said[key])
		}
		f.Targets = []string{t.Name}
		switch i, known := m.index[key]; {
		case !known:
			m.index[key], m.merged = len(m.merged), append(m.merged, f)
		case !m.merged[i].Severity.AtLeast(f.Severity):
			m.merged[i] = f
		case m.merged[i].Severity == f.Severity && !slices.Contains(m.merged[i].Targets, t.Name):
			m.merged[i].Targets = append(m.merged[i].Targets, t.Name)
		}
	}
}

// findings returns what was added for the targets, sorted.
func (m *merger) findings(targets []*target.Target) []finding.Finding {
	sorted := finding.Sorted(m.merged)
	if Plain(targets) {
		for i := range sorted {
			sorted[i].Targets = nil
		}
	}
	return sorted
}

// Plain reports whether the input is one set of plain files, so that there is no need to speak of targets.
func Plain(targets []*target.Target) bool { return len(targets) == 1 && len(targets[0].Tools) == 0 }
