package helm

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"text/template/parse"

	"telltale/internal/source/manifest"
)

// To learn which line of a template wrote each line of the output, the chart is rendered once more, with a marker
// before each line of text and each action. Markers add no lines, so the two outputs can be laid side by side.
// This is done only for a chart that has a finding.

// lineOrigin is the line of a template that wrote a line of output.
type lineOrigin struct {
	template *templateFile
	line     int
	// verbatim is set if the output line starts with the template's own text, and not with what an action printed.
	verbatim bool
}

var marker = regexp.MustCompile("\ue000(\\d+):(\\d+)\ue001")

func markerFor(template, line int) string { return fmt.Sprintf("\ue000%d:%d\ue001", template, line) }

// mapLines gives each template the origins of its output lines, where they can be learnt.
func (r *rendering) mapLines() {
	// Markers inside named templates give better lines, but upset a chart that parses or compares what it includes.
	for _, insideDefines := range []bool{true, false} {
		_ = manifest.Quietly(func() error { return r.renderMarked(insideDefines) }) // without a map, a template is blamed as a whole
	}
}

func (r *rendering) renderMarked(insideDefines bool) error {
	var all []*templateFile
	unmapped := false
	for _, name := range slices.Sorted(maps.Keys(r.templates)) {
		t := r.templates[name]
		if len(t.Data) > 0 {
			t.Data = []byte(withMarkers(t.text, len(all), insideDefines))
		}
		all, unmapped = append(all, t), unmapped || t.lines == nil && r.output[name] != ""
	}
	if !unmapped {
		return nil
	}
	output, err := r.execute(&functions{})
	for name, text := range output {
		if t := r.templates[name]; t.lines == nil && strings.Count(text, "\n") == strings.Count(r.output[name], "\n") {
			t.lines = originsIn(text, all)
		}
	}
	return err
}

func originsIn(marked string, templates []*templateFile) (origins []lineOrigin) {
	var last lineOrigin
	for line := range strings.SplitSeq(marked, "\n") {
		own := lineOrigin{template: last.template, line: last.line}
		for _, found := range marker.FindAllStringSubmatchIndex(line, -1) {
			template, _ := strconv.Atoi(line[found[2]:found[3]]) // both are digits
			number, _ := strconv.Atoi(line[found[4]:found[5]])
			last = lineOrigin{templates[min(template, len(templates)-1)], number, true}
			if strings.TrimSpace(marker.ReplaceAllString(line[:found[0]], "")) == "" {
				own = last
			}
		}
		origins = append(origins, own)
	}
	return origins
}

// keyLine matches a line of a named template that is YAML, and not part of a name or another short value.
var keyLine = regexp.MustCompile(`^(- +)?[\w./-]+:(\s|$)`)

// withMarkers returns the text of a template with the markers put in.
func withMarkers(text string, index int, insideDefines bool) string {
	trees, top := map[string]*parse.Tree{}, parse.New("")
	top.Mode = parse.SkipFuncCheck
	if _, err := top.Parse(text, "", "", trees); err != nil {
		return text
	}
	var offsets []int
	for name, t := range trees {
		if name == "" || insideDefines {
			offsets = append(offsets, markable(t.Root, text, name == "")...)
		}
	}
	slices.Sort(offsets)
	var marked strings.Builder
	done, line := 0, 1
	for _, offset := range slices.Compact(offsets) {
		line += strings.Count(text[done:offset], "\n")
		marked.WriteString(text[done:offset])
		if strings.HasPrefix(text[offset:], "{{-") { // the marker must trim the same space that the action does
			marked.WriteString(`{{- "` + markerFor(index, line) + `" }}`)
		} else {
			marked.WriteString(markerFor(index, line))
		}
		done = offset
	}
	return marked.String() + text[done:]
}

// markable returns the offsets at which a marker may go.
func markable(list *parse.ListNode, text string, topLevel bool) (offsets []int) {
	if list == nil {
		return nil
	}
	for _, node := range list.Nodes {
		var branch *parse.BranchNode
		switch n := node.(type) {
		case *parse.TextNode:
			offset := int(n.Pos)
			for line := range strings.Lines(string(n.Text)) {
				if content := strings.TrimLeft(line, " \t\r\n"); content != "" && (topLevel || keyLine.MatchString(content)) {
					offsets = append(offsets, offset+len(line)-len(content))
				}
				offset += len(line)
			}
		case *parse.ActionNode, *parse.TemplateNode:
			if start := strings.LastIndex(text[:n.Position()], "{{"); topLevel && start >= 0 {
				offsets = append(offsets, start)
			}
		case *parse.IfNode:
			branch = &n.BranchNode
		case *parse.RangeNode:
			branch = &n.BranchNode
		case *parse.WithNode:
			branch = &n.BranchNode
		}
		if branch != nil {
			offsets = slices.Concat(offsets, markable(branch.List, text, topLevel), markable(branch.ElseList, text, topLevel))
		}
	}
	return offsets
}
