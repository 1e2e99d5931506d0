package tree

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"sort"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// Error says why a document cannot be read.
type Error struct {
	At           Place
	Message, Fix string
	Template     bool // the cause is a template that was not rendered
}

const tooDeepMessage = "the document is nested more than 100 levels deep"

func placeAt(text string, offset int) Place {
	before := text[:offset]
	line := before[strings.LastIndexByte(before, '\n')+1:]
	return Place{int32(strings.Count(before, "\n") + 1), int32(utf8.RuneCountInString(line) + 1)}
}

func checkEncoding(text string) *Error {
	for i, r := range text {
		switch {
		case r == utf8.RuneError && !strings.HasPrefix(text[i:], "\ufffd"):
			return &Error{At: placeAt(text, i), Message: fmt.Sprintf("byte 0x%02x is not UTF-8", text[i]), Fix: "save the file as UTF-8"}
		case r == 0:
			return &Error{
				At: placeAt(text, i), Message: "a zero byte is not allowed; UTF-16 is read only after a byte order mark",
				Fix: "save the file as UTF-8, or check that it is a text file",
			}
		case r < ' ' && r != '\n' && r != '\t' && r != '\r':
			return &Error{
				At: placeAt(text, i), Message: fmt.Sprintf("control character %U is not allowed", r),
				Fix: "remove it, or check that this is a text file",
			}
		}
	}
	return nil
}

// templateAction matches the first {{ of a line that is outside quotes and comments.
var templateAction = regexp.MustCompile(`(?m)^(?:[^#"'\n]|"[^"\n]*"|'[^'\n]*')*?(\{\{)`)

func findTemplate(text string) *Error {
	match := templateAction.FindStringSubmatchIndex(text)
	if match == nil || !strings.Contains(text[match[2]:], "}}") {
		return nil
	}
	return &Error{
		At: placeAt(text, match[2]), Template: true,
		Message: "this is a Helm template that has not been rendered",
		Fix:     "render it first, as in: helm template . | telltale check -",
	}
}

var (
	conflictMarker = regexp.MustCompile(`(?m)^<<<<<<<( |$)`)
	codeFence      = regexp.MustCompile("(?m)^```")
	yamlError      = regexp.MustCompile(`(?s)^yaml: (?:line (\d+): )?(.*)`)
)

// explain finds the cause and the place of a syntax error.
func explain(text string, cause error) *Error {
	if match := conflictMarker.FindStringIndex(text); match != nil {
		return &Error{At: placeAt(text, match[0]), Message: "a merge conflict is not resolved", Fix: "keep one side and remove the markers"}
	}
	if match := codeFence.FindStringIndex(text); match != nil {
		return &Error{At: placeAt(text, match[0]), Message: "a Markdown code fence is not YAML", Fix: "remove the lines that start with ```"}
	}
	hint, problem := splitYAMLError(cause)
	if strings.Contains(problem, "exceeded max depth") {
		return &Error{At: Place{int32(max(hint, 1)), 1}, Message: tooDeepMessage, Fix: "flatten the document"}
	}
	if template := findTemplate(text); template != nil && !insideString(text, template.At) {
		return template
	}
	if err := explainJSON(text); err != nil {
		return err
	}
	if i := strings.Index(text, ":\u00a0"); i >= 0 {
		return &Error{At: placeAt(text, i+1), Message: "invalid YAML: a no-break space (U+00A0) follows the colon",
			Fix: "replace it with a plain space"}
	}
	start := faultyLine(text, hint, problem)
	line, _, _ := strings.Cut(text[start:], "\n")
	column, fix := advise(line, problem)
	if strings.HasPrefix(problem, "unknown anchor") {
		problem = "the alias has no anchor" // its name may be a password that starts with *
	}
	return &Error{At: placeAt(text, start+column), Message: "invalid YAML: " + problem, Fix: fix}
}

// insideString reports whether the line is part of a block scalar, where {{ is only text.
func insideString(text string, at Place) bool {
	lines := strings.SplitAfter(text, "\n")
	parsed, err := parseYAML(strings.Join(lines[:at.Line], ""))
	if err != nil {
		return false
	}
	for len(parsed.Content) > 0 {
		parsed = parsed.Content[len(parsed.Content)-1]
	}
	return parsed.Style&(yaml.LiteralStyle|yaml.FoldedStyle) != 0 && strings.Contains(parsed.Value, "{{")
}

func splitYAMLError(err error) (line int, problem string) {
	match := yamlError.FindStringSubmatch(err.Error())
	if match == nil {
		return 0, err.Error()
	}
	line, _ = strconv.Atoi(match[1])
	return line, match[2]
}

func explainJSON(text string) *Error {
	var syntax *json.SyntaxError
	if strings.HasPrefix(text, "//") || strings.HasPrefix(text, "/*") {
		return &Error{At: Place{1, 1}, Message: "neither JSON nor YAML has comments that start with a slash", Fix: "remove the comment"}
	}
	if !looksLikeJSON(text) || !strings.HasPrefix(strings.TrimLeft(text, "[{ \t\n"), `"`) ||
		!errors.As(json.Unmarshal([]byte(text), new(json.RawMessage)), &syntax) {
		return nil
	}
	return &Error{
		At:      placeAt(text, min(len(text), max(0, int(syntax.Offset)-1))),
		Message: "invalid JSON: " + syntax.Error(), Fix: "check the commas, quotes and brackets here",
	}
}

// faultyLine returns the offset of the first line with which the text fails in this way.
// The parser's own number is often that of the enclosing block, far above.
func faultyLine(text string, hint int, problem string) int {
	var starts []int
	offset := 0
	for line := range strings.Lines(text) {
		starts = append(starts, offset)
		offset += len(line)
	}
	first := min(max(hint-1, 0), len(starts)-1)
	const tooSlowToSearch = 256 << 10
	if len(text) > tooSlowToSearch {
		return starts[first]
	}
	return starts[first+sort.Search(len(starts)-1-first, func(i int) bool {
		_, err := parseYAML(text[:starts[first+i+1]])
		if err == nil {
			return false
		}
		_, same := splitYAMLError(err)
		return same == problem
	})]
}

func advise(line, problem string) (offset int, fix string) {
	content := strings.TrimLeft(line, " \t")
	indent := len(line) - len(content)
	switch {
	case strings.Contains(line[:indent], "\t"):
		return strings.IndexByte(line, '\t'), "indent with spaces: YAML allows no tabs there"
	case strings.Contains(line, "\u00a0"):
		return strings.Index(line, "\u00a0"), "replace the no-break spaces (U+00A0) with plain ones"
	case strings.Contains(problem, "unknown anchor"):
		return max(0, strings.IndexByte(line, '*')), "define the anchor above, in the same document, or put the value in quotes"
	case strings.Contains(problem, "alphabetic or numeric") && strings.Contains(line, "*"):
		return strings.IndexByte(line, '*'), `put a value that starts with * in quotes, as in "*.example.com"`
	case strings.Contains(problem, "escape"):
		return max(0, strings.IndexByte(line, '\\')), "use single quotes round a value with backslashes"
	case strings.Contains(problem, "end of stream"):
		return max(0, strings.IndexAny(line, `"'`)), "close the quotes"
	case strings.Contains(problem, "',' or"):
		return max(indent, strings.IndexAny(line, "[{")), "close the bracket, or add the missing comma"
	case strings.Contains(problem, "mapping values") && strings.Count(line, ": ") > 1:
		return strings.LastIndex(line, ": "), "put a value that contains ': ' in quotes"
	case strings.Contains(problem, "cannot start any token"):
		return max(indent, strings.IndexAny(line, "@`%")), "put the value in quotes"
	}
	return indent, "check this line's indentation, and that it and the line above have ': ' after the key"
}
