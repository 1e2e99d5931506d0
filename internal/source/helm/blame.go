package helm

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"telltale/internal/base/finding"
	"telltale/internal/model/resource"
	"telltale/internal/model/resource/tree"
	"telltale/internal/source/manifest"
	"telltale/internal/source/unknown"
)

// renderedDoc is one document of a template's output.
type renderedDoc struct {
	*rendering
	template  *templateFile
	doc       *manifest.Doc
	firstLine int // in the template's output
}

// originOf returns the template line that wrote a line of the document.
func (d renderedDoc) originOf(line int32) lineOrigin {
	d.mapped.Do(d.mapLines)
	if i := d.firstLine + int(line) - 2; i < len(d.template.lines) && d.template.lines[i].template != nil {
		return d.template.lines[i]
	}
	return lineOrigin{template: d.template, line: 1}
}

func (t *templateFile) lineText(number int) string {
	if lines := strings.Split(t.text, "\n"); number >= 1 && number <= len(lines) {
		return lines[number-1]
	}
	return ""
}

// blame returns the template's line if the value is written there, and else the line of the values that gives it.
func (d renderedDoc) blame(field string, ofKey bool) resource.Spot {
	root, _, syntax := d.doc.Parse()
	if syntax != nil {
		origin := d.originOf(syntax.At.Line)
		return d.spotAt(origin.template, origin.line, 0)
	}
	n, rest := root.Find(field)
	embedded := rest != "" && n.Kind == tree.String
	ofKey = ofKey || rest != "" && !embedded
	isScalar, place := n.Kind < tree.List && !ofKey && !n.Literal, n.At
	if !isScalar && n.KeyAt.Line > 0 {
		place = n.KeyAt
	}
	if inner, _, err := tree.Parse(n.Text); embedded && n.Literal && err == nil {
		if found, _ := inner.Find(rest); found != inner {
			place, isScalar = tree.Place{Line: n.At.Line + max(found.KeyAt.Line, 1)}, found.Kind < tree.List && !ofKey
			n = found
		}
	}
	origin := d.originOf(place.Line)
	line := origin.template.lineText(origin.line)
	written := n.Key + ":"
	if isScalar {
		written = n.Text
	}
	column := strings.LastIndex(withoutActions(line), written)
	if origin.verbatim && (column >= 0 && written != "" || !isScalar) {
		return d.spotAt(origin.template, origin.line, max(column, 0))
	}
	inTemplate := d.spotAt(origin.template, origin.line, max(strings.Index(line, "{{"), 0))
	if spot, found := d.inValues(n, ofKey, field, origin); found {
		spot.Template = inTemplate.Position
		return spot
	}
	return inTemplate
}

var action = regexp.MustCompile(`\{\{.*?\}\}`)

// withoutActions blanks out the actions of a line, and keeps its length.
func withoutActions(line string) string {
	return action.ReplaceAllStringFunc(line, func(text string) string { return strings.Repeat("\x00", len(text)) })
}

// spotAt returns the spot at a byte offset in a line of a template, or at the first word after it.
func (r *rendering) spotAt(t *templateFile, line, offset int) resource.Spot {
	if t.source == nil {
		return r.wholeChart()
	}
	text := t.lineText(line)
	offset = len(text) - len(strings.TrimLeft(text[offset:], " \t"))
	return t.source.At(tree.Place{Line: int32(line), Column: int32(utf8.RuneCountInString(text[:offset]) + 1)})
}

// spotOfText returns the first line of any template that has a text, such as the message of a `required`.
func (r *rendering) spotOfText(text string) resource.Spot {
	for _, name := range slices.Sorted(maps.Keys(r.templates)) {
		if before, _, found := strings.Cut(r.templates[name].text, text); found && text != "" {
			return r.spotAt(r.templates[name], strings.Count(before, "\n")+1, 0)
		}
	}
	return r.wholeChart()
}

var word = regexp.MustCompile(`[\w-]+`)

// inValues finds the value that a node of the output was made from. It is one that is equal to the node, or is part of
// its text, and whose keys are those that the template line and the few lines above it speak of.
func (d renderedDoc) inValues(n *tree.Node, ofKey bool, field string, origin lineOrigin) (spot resource.Spot, found bool) {
	const linesAbove, onTheLine, nearby = 12, 4, 1
	weights := map[string]int{}
	for number := origin.line - linesAbove; number <= origin.line; number++ {
		for _, key := range word.FindAllString(strings.Join(action.FindAllString(origin.template.lineText(number), -1), " "), -1) {
			if weights[key] = nearby; number == origin.line {
				weights[key] = onTheLine
			}
		}
	}
	if !origin.verbatim { // a whole block was copied, with its keys
		for _, key := range word.FindAllString(field, -1) {
			weights[key] += onTheLine
		}
	}
	best := 0
	for _, values := range slices.Concat(d.defaults, d.release.Values) {
		root := values.root()
		var visit func(v *tree.Node, score, own int)
		visit = func(v *tree.Node, score, own int) {
			isPart := v.Text != "" && n.Kind == tree.String && own >= onTheLine && strings.Contains(n.Text, v.Text)
			if (isPart || own > 0 && manifest.Equal(v, n)) && (!ofKey || v.Key == n.Key) && score >= best {
				if best, found = score, values.blame != nil; found {
					spot = values.blame(root.PathTo("", v), ofKey)
				}
			}
			for i := range v.Children {
				child := &v.Children[i]
				if v.Kind == tree.List {
					visit(child, score, own)
				} else {
					visit(child, score+weights[child.Key], weights[child.Key])
				}
			}
		}
		if root != nil {
			visit(root, 0, 0)
		}
	}
	return spot, found
}

var valueName = regexp.MustCompile(`\.Values((?:\.\w+)+)`)

// excuse returns a note if an invalid field is made from a value that is not set.
func (d renderedDoc) excuse(field string) *finding.Finding {
	root, _, syntax := d.doc.Parse()
	var first, last int32
	isWritten := true
	if syntax != nil {
		first, last = max(syntax.At.Line-1, 1), syntax.At.Line
	} else {
		n, rest := root.Find(field)
		first, last, isWritten = max(n.KeyAt.Line, 1), lastLine(n), rest == "" && n.Kind != tree.Null
		if n.KeyAt.Line == 0 {
			first = n.At.Line
		}
	}
	from, to := d.originOf(first), d.originOf(last)
	if next := d.originOf(last + 1); !isWritten && next.template == from.template { // what is missing is in lines that printed nothing
		to.line = max(to.line, next.line-1)
	}
	for number := from.line; number <= max(to.line, from.line); number++ {
		line := from.template.lineText(number)
		for _, use := range valueName.FindAllStringSubmatch(line, -1) {
			isOptional := strings.Contains(line, "default ") || isWritten && opensBlock.MatchString(line)
			if name := use[1][1:]; !isOptional && !d.isSet(name) {
				note := d.lacks(gap{d.spotAt(from.template, number, 0), name + " is not set, so an object that needs it is left out"})
				return &note
			}
		}
	}
	return nil
}

var opensBlock = regexp.MustCompile(`\{\{-?\s*(if|else|with|range)\b`)

func lastLine(n *tree.Node) int32 {
	last := max(n.At.Line, n.KeyAt.Line)
	for i := range n.Children {
		last = max(last, lastLine(&n.Children[i]))
	}
	return last
}

// isSet reports whether the last values that have a key give it anything but an empty value.
func (r *rendering) isSet(name string) bool {
	for _, values := range slices.Backward(slices.Concat(r.defaults, r.release.Values)) {
		if root := values.root(); root != nil {
			if n, rest := root.Find(name); rest == "" {
				return n.Text != "" || len(n.Children) > 0
			}
		}
	}
	return false
}

func (r *rendering) lacks(g gap) finding.Finding {
	return unknown.Note(g.at, fmt.Sprintf("the chart %s lacks a value: %s", r.chart.Name(), g.what),
		"give it with --values or --set, or under targets in .telltale.yaml")
}
