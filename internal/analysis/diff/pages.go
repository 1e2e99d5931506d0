package diff

import (
	"strings"

	"telltale/internal/base/display"
)

// fill puts each text, in the form given, in the place of a %s.
func fill(format string, texts []string, form func(string) string) string {
	var out strings.Builder
	for i, words := range strings.Split(format, "%s") {
		if i > 0 {
			out.WriteString(form(display.Line(texts[i-1])))
		}
		out.WriteString(words)
	}
	return out.String()
}

type plain struct{ strings.Builder }

func (p *plain) heading(text string) { p.WriteString("\n" + text + "\n") }

func (p *plain) line(depth int, format string, texts ...string) {
	p.WriteString(strings.Repeat("  ", depth) + fill(format, texts, func(text string) string { return text }) + "\n")
}

func (p *plain) block(lines []string) {
	for _, line := range lines {
		p.line(3, "%s", line)
	}
}

// markdown has all that users wrote in code, where no link, tag or mention comes to life.
type markdown struct{ strings.Builder }

func (m *markdown) heading(text string) { m.WriteString("\n### " + text + "\n\n") }

func (m *markdown) line(depth int, format string, texts ...string) {
	m.WriteString([]string{"", "- ", "  - "}[depth] + fill(format, texts, codeSpan) + "\n")
}

func (m *markdown) block(lines []string) {
	const indent = "    "
	fence := fenceFor(strings.Join(lines, "\n"), "```")
	m.WriteString(indent + fence + "diff\n")
	for _, line := range lines {
		m.WriteString(indent + display.Line(line) + "\n")
	}
	m.WriteString(indent + fence + "\n")
}

func codeSpan(text string) string {
	fence := fenceFor(text, "`")
	if len(fence) > 1 || text == "" {
		text = " " + text + " "
	}
	return fence + text + fence
}

// fenceFor returns more backticks than the text has in a row.
func fenceFor(text, least string) string {
	for strings.Contains(text, least) {
		least += "`"
	}
	return least
}
