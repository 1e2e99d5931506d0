package graph

import (
	"fmt"
	"io"
	"strings"
	"unicode"

	"telltale/internal/base/finding"
	"telltale/internal/model/resource"
)

// By default Mermaid refuses a chart with more edges or bytes than these.
const mermaidEdges, mermaidBytes = 500, 50_000

type chart struct {
	strings.Builder
	g *Graph
	// ids are generated for Mermaid, so that no name is ever read as syntax.
	ids map[string]string
	// edges counts those written, since Mermaid styles an edge by its number.
	edges       int
	brokenEdges []string
	classes     map[string][]string
}

// WriteMermaid writes a flowchart. fits is false if Mermaid, with its default limits, would refuse one so large.
func (g *Graph) WriteMermaid(w io.Writer) (fits bool, err error) {
	c := &chart{g: g, ids: map[string]string{}, classes: map[string][]string{}}
	c.WriteString("flowchart LR\n")
	for _, n := range g.Nodes {
		c.node(n)
	}
	l := g.links()
	for _, e := range g.Edges {
		c.edge(e, l.nodes[e.From], l.nodes[e.To])
	}
	c.policies()
	c.styles()
	_, err = io.WriteString(w, c.String())
	return c.edges <= mermaidEdges && c.Len() <= mermaidBytes, err
}

func (c *chart) line(format string, args ...any) {
	c.WriteString("  " + fmt.Sprintf(format, args...) + "\n")
}

func (c *chart) box(id, shape, class string, lines []string) {
	c.ids[id] = fmt.Sprintf("n%d", len(c.ids)+1)
	c.line("%s%s%s%s", c.ids[id], shape[:len(shape)/2], label(lines), shape[len(shape)/2:])
	c.classes[class] = append(c.classes[class], c.ids[id])
}

func (c *chart) node(n *Node) {
	shape, class := "[]", ""
	switch n.Kind {
	case Gateway, Mesh:
		shape = "([])"
	case Workload, Addresses:
		shape = "()"
	}
	lines := append([]string{n.title()}, n.Details...)
	for i, rule := range n.Rules {
		if rule.Action != "" {
			lines = append(lines, fmt.Sprintf("rule %d, %s: %s", i+1, rule.Match, rule.Action))
		}
	}
	// A policy's own box cannot say what it does to this workload in particular.
	for _, chip := range n.Chips {
		if chip.Note != "" {
			lines = append(lines, chip.String())
		}
		if chip.Effect == DeniesAll {
			class = "denied"
		}
	}
	if n.Missing {
		class = "missing"
		if worst, found := c.g.worst(n.Findings); found {
			lines, class = append(lines, cite(worst)...), "broken"
		}
	}
	c.box(n.ID, shape, class, lines)
}

func (c *chart) edge(e *Edge, from, to *Node) {
	var t terms
	if e.Rule > 0 {
		if match := from.Rules[e.Rule-1].Match; len(from.Rules) > 1 || match != everything {
			t.add("", match)
		}
	}
	t.add("", e.share())
	arrow := "-->"
	if e.Mirror || e.State == Unresolved {
		arrow = "-.->"
	}
	if worst, _ := c.g.worst(e.Findings); e.State == Broken {
		t, arrow = append(t, cite(worst)...), "--x"
		c.brokenEdges = append(c.brokenEdges, fmt.Sprint(c.edges))
		for _, end := range []*Node{from, to} {
			if end.Missing {
				c.classes["broken"] = appendNew(c.classes["broken"], c.ids[end.ID])
			}
		}
	}
	if len(t) > 0 {
		arrow += "|" + label(t) + "|"
	}
	c.arrow(e.From, arrow, e.To)
}

func (c *chart) arrow(from, arrow, to string) {
	c.line("%s %s %s", c.ids[from], arrow, c.ids[to])
	c.edges++
}

func cite(f finding.Finding) []string {
	place := f.Object.String()
	if f.File != "" {
		place = fmt.Sprintf("%s:%d", f.File, f.Line)
	}
	return []string{f.Message, fmt.Sprintf("%s at %s", f.Code, place)}
}

// policies draws a box for each policy. Only those with a selector get edges to their workloads,
// since edges from the others to every workload would hide the routes.
func (c *chart) policies() {
	selective := map[string]bool{}
	for _, p := range c.g.Policies {
		t, class := p.lines(), "policy"
		selective[p.ID] = p.Reach == ReachSelector
		if p.NotEnforced != "" {
			class = "unenforced"
		}
		// A DestinationRule's errors are on the edges that they break.
		if worst, _ := c.g.worst(p.Findings); worst.Severity == finding.Error && p.Origin.Object.Kind != resource.DestinationRule {
			t, class = append(t, cite(worst)...), "broken"
		}
		c.box(p.ID, "{{}}", class, t)
	}
	for _, n := range c.g.Nodes {
		for _, id := range n.Policies {
			if selective[id] {
				c.arrow(id, "-.-", n.ID)
			}
		}
	}
}

func (c *chart) styles() {
	for _, class := range [][2]string{
		{"policy", "fill:#f1eefc,stroke:#7a68c9,color:#2b2350"},
		{"unenforced", "fill:none,stroke:#888,color:#888,stroke-dasharray:4 3"},
		{"denied", "fill:#fff4dd,stroke:#935c00,color:#5c3a00"},
		{"missing", "stroke-dasharray:4 3"},
		{"broken", "fill:#fdecec,stroke:#d1242f,color:#86181d"},
	} {
		if members := c.classes[class[0]]; len(members) > 0 {
			c.line("classDef %s %s", class[0], class[1])
			c.line("class %s %s", strings.Join(members, ","), class[0])
		}
	}
	if len(c.brokenEdges) > 0 {
		c.line("linkStyle %s stroke:#d1242f,stroke-width:2px,color:#d1242f", strings.Join(c.brokenEdges, ","))
	}
}

// label quotes lines of text. Mermaid reads HTML, Markdown, maths, icons and directives inside a
// label, so all but letters, digits and harmless punctuation is written as a character code.
func label(lines []string) string {
	var b strings.Builder
	b.WriteByte('"')
	for i, line := range lines {
		if i > 0 {
			b.WriteString("<br>")
		}
		runes := []rune(" " + line + " ")
		for j := 1; j < len(runes)-1; j++ {
			switch r := runes[j]; {
			case !unicode.IsGraphic(r):
				b.WriteByte(' ')
			case harmless(runes[j-1], r, runes[j+1]):
				b.WriteRune(r)
			default:
				fmt.Fprintf(&b, "#%d;", r)
			}
		}
	}
	return keywords.Replace(b.String()) + `"`
}

// keywords are those that Mermaid finds even between quotes: "direction TB" would swallow its whole line.
var keywords = strings.NewReplacer("direction", "#100;irection", "style", "#115;tyle", "classDef", "#99;lassDef")

// harmless reports whether Mermaid takes a character, between those two, as plain text.
func harmless(before, r, after rune) bool {
	switch r {
	case '%': // two start a comment or a directive
		return unicode.IsDigit(before)
	case ':': // fa:fa-icon would be an icon, and https://host a link
		return after == ' ' || unicode.IsDigit(after)
	case '-', '.': // before a space these start a list, and www.host would be a link
		return after != ' ' && (r == '-' || before != 'w')
	}
	return unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune(" /,=?'×", r)
}
