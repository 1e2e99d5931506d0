package diff

import (
	"fmt"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"

	"telltale/internal/base/display"
	"telltale/internal/envoy/redact"
	"telltale/internal/model/resource/tree"
)

// lines gives each value that differs under its path. The filter chains of a listener
// repeat each other, so what changes alike in several places is given once.
func (p *resourceChange) lines(all bool) ([]string, error) {
	var versions [2]*tree.Node
	for which := range versions {
		var err error
		if versions[which], err = p.document(which); err != nil {
			return nil, err
		}
	}
	type hunk struct {
		label  string
		body   []string
		places int
	}
	var hunks ordered[string, *hunk]
	for _, d := range deltas(versions[before], versions[after]) {
		if !all {
			d = d.abridged()
		}
		body, err := d.body()
		if err != nil {
			return nil, err
		}
		key := d.label[strings.LastIndexByte(d.label, '.')+1:] + strings.Join(body, "\n")
		hunks.at(key, func() *hunk { return &hunk{label: d.label, body: body} }).places++
	}
	if len(hunks.values) == 0 {
		return []string{"@ only secrets differ"}, nil
	}
	var lines []string
	for _, h := range hunks.values {
		if h.places > 1 {
			h.label += fmt.Sprintf(", and %s like it", count(h.places-1, "place"))
		}
		if h.label != "" {
			lines = append(lines, "@ "+shortLabels.Replace(h.label))
		}
		if !all && len(h.body) > mostLinesInPlace+1 {
			h.body = append(h.body[:mostLinesInPlace], fmt.Sprintf("  and %d more lines", len(h.body)-mostLinesInPlace))
		}
		lines = append(lines, h.body...)
	}
	return lines, nil
}

const mostLinesInPlace = 24

// abridged leaves the filters out of a whole chain that comes or goes, since its match says what it is for.
func (d delta) abridged() delta {
	for which, value := range d.values {
		if d.values[1-which] == nil && value.Get("filter_chain_match") != nil {
			d.values[which] = &tree.Node{Kind: tree.Map, Children: []tree.Node{*value.Get("filter_chain_match")}}
		}
	}
	return d
}

var shortLabels = strings.NewReplacer(".typed_config", "", "[envoy.filters.network.", "[", "[envoy.filters.http.", "[")

// document returns the old or the new version with its secrets redacted, and its fields named as in an EnvoyFilter.
// It returns nil if that version does not exist.
func (p *resourceChange) document(which int) (*tree.Node, error) {
	message, err := p.message(which)
	if message == nil || err != nil {
		return nil, err
	}
	text, err := protojson.MarshalOptions{UseProtoNames: true}.Marshal(message)
	if err != nil {
		return nil, err
	}
	if text, err = redact.JSON(text); err != nil {
		return nil, err
	}
	root, _, syntax := tree.Parse(string(text))
	if syntax != nil {
		return nil, fmt.Errorf("it cannot be shown: %s", syntax.Message)
	}
	return root, nil
}

func (d delta) body() (lines []string, err error) {
	for which, sign := range []string{"- ", "+ "} {
		if d.values[which] == nil {
			continue
		}
		text, err := display.YAML(d.values[which].JSON())
		if err != nil {
			return nil, err
		}
		for line := range strings.Lines(string(text)) {
			lines = append(lines, sign+strings.TrimSuffix(line, "\n"))
		}
	}
	return lines, nil
}
