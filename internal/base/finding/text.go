package finding

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode"

	"golang.org/x/term"
	"golang.org/x/text/width"

	"telltale/internal/base/display"
)

// WriteText prints findings as a compiler does, in colour if w is a terminal and NO_COLOR is not set.
func WriteText(w io.Writer, findings []Finding) error {
	file, isFile := w.(*os.File)
	colour := isFile && term.IsTerminal(int(file.Fd())) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
	out := bufio.NewWriter(w)
	for i, f := range findings {
		text := f.text(palette(colour))
		if i > 0 {
			text = "\n" + text
		}
		if _, err := out.WriteString(text); err != nil {
			return err
		}
	}
	return out.Flush()
}

// String is the first line of the text form, for logs and errors.
func (f Finding) String() string { return f.headline(false) }

// Summary counts findings in words, as in "2 errors, 1 warning".
func Summary(findings []Finding) string {
	errors, warnings := Count(findings, Error), Count(findings, Warning)
	var parts []string
	for i, count := range []int{errors, warnings - errors, len(findings) - warnings} {
		noun := []string{"error", "warning", "note"}[i]
		if count > 1 {
			noun += "s"
		}
		if count > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", count, noun))
		}
	}
	if parts == nil {
		return "no findings"
	}
	return strings.Join(parts, ", ")
}

type palette bool

const (
	bold = "1"
	dim  = "2"
)

var severityColours = map[Severity]string{Error: "1;31", Warning: "1;33", Info: "1;36"}

func (colour palette) paint(code, text string) string {
	if !colour {
		return text
	}
	return "\x1b[" + code + "m" + text + "\x1b[0m"
}

func (f Finding) headline(p palette) string {
	return fmt.Sprintf("%s %s %s %s",
		p.paint(bold, display.Line(where(f.Position, f.Origin))+":"), p.paint(severityColours[f.Severity], string(f.Severity)+":"),
		display.Line(f.Message), p.paint(dim, "["+string(f.Code)+"]"))
}

func (f Finding) text(p palette) string {
	lines := []string{f.headline(p)}
	if f.Excerpt != (Excerpt{}) {
		before, blamed, after := f.Excerpt.window()
		gutter := fmt.Sprintf("%5d", f.Line)
		lines = append(lines,
			p.paint(dim, gutter+" |")+" "+strings.TrimRight(before+blamed+after, " "),
			p.paint(dim, strings.Repeat(" ", len(gutter))+" |")+" "+strings.Repeat(" ", columns(before))+
				p.paint(severityColours[f.Severity], strings.Repeat("^", max(1, columns(blamed)))))
	}
	if f.File == Stdin && f.Object != (Ref{}) { // a line number alone is of little use in a pipe
		lines = append(lines, "  "+p.paint(bold, "in:")+" "+display.Line(f.Object.String()))
	}
	for _, detail := range f.details() {
		lines = append(lines, "  "+p.paint(bold, detail[0]+":")+" "+display.Line(detail[1]))
	}
	return strings.Join(lines, "\n") + "\n"
}

// window cuts a long line, such as one of minified JSON, down to what is round the blamed part.
func (e Excerpt) window() (before, blamed, after string) {
	const most = 80
	before, blamed, after = e.Before, e.Blamed, e.After
	if len(before) > most {
		before = "..." + strings.ToValidUTF8(before[len(before)-most/2:], "")
	}
	if len(blamed) > most {
		blamed, after = strings.ToValidUTF8(blamed[:most], ""), "..."
	} else if len(after) > most {
		after = strings.ToValidUTF8(after[:most/2], "") + "..."
	}
	show := func(text string) string { return display.Line(strings.ReplaceAll(text, "\t", "    ")) }
	return show(before), show(blamed), show(after)
}

// columns is the width of text on a terminal.
func columns(text string) int {
	total := 0
	for _, r := range text {
		if kind := width.LookupRune(r).Kind(); kind == width.EastAsianWide || kind == width.EastAsianFullwidth {
			total += 2
		} else if !unicode.Is(unicode.Mn, r) {
			total++
		}
	}
	return total
}
