package resource

import (
	"errors"
	"slices"
	"strings"

	"telltale/internal/base/finding"
	"telltale/internal/model/resource/tree"
)

// Spot is a place in a file that the user wrote, with its line if that may be shown.
type Spot struct {
	finding.Position
	Excerpt finding.Excerpt
	// Template is the line that uses the value at this spot, if the spot is in the values of a chart.
	Template finding.Position
}

// Pin ties a finding to the spot.
func (s Spot) Pin(f *finding.Finding) {
	f.Position, f.Excerpt, f.Pinned = s.Position, s.Excerpt, true
	use := finding.Related{Position: s.Template, Message: "the template that uses this value"}
	if s.Template.File != "" && !slices.Contains(f.Related, use) {
		f.Related = append(slices.Clip(f.Related), use)
	}
}

// Blame finds the spot to edit for a field of a document that a tool wrote. With ofKey, the fault is in the field's name.
type Blame func(field string, ofKey bool) Spot

// NewSource keeps a part of a file that is no manifest, such as a patch or a template, to find spots in it.
func NewSource(file string, part tree.Document) *Source {
	return &Source{document: newDocument(file, part)}
}

// At returns the spot at a place in the text of the source.
func (s *Source) At(place tree.Place) Spot {
	return Spot{Position: s.document.position(place), Excerpt: s.document.excerpt(place)}
}

// Find returns the spot of a field, or of the nearest enclosing one that is written. It is the Blame of the source.
func (s *Source) Find(field string, ofKey bool) Spot {
	switch {
	case s == nil:
		return Spot{}
	case s.blame == nil:
		return s.At(s.place(field, ofKey))
	}
	spot := s.blame(strings.Trim(s.path+"."+field, "."), ofKey)
	if s.document.secret {
		spot.Excerpt = finding.Excerpt{}
	}
	return spot
}

// ParsePart is Parse for one document of a file.
func ParsePart(file string, part tree.Document, opts Options) ([]*Object, []finding.Finding) {
	p := parseDocument(newDocument(file, part), opts)
	return p.objects, p.unreadable
}

// ParseBuilt is Parse for one document that a tool wrote. All positions are those that blame gives.
func ParseBuilt(text string, opts Options, blame Blame) ([]*Object, []finding.Finding) {
	p := parseDocument(newDocument("", tree.Document{Text: text, Line: 1}), opts)
	whole := &Source{document: p.document, blame: blame}
	for i := range p.unreadable {
		whole.repin(&p.unreadable[i], "")
	}
	for _, o := range p.objects {
		o.Source.blame = blame
		for i := range o.Findings {
			whole.repin(&o.Findings[i], o.Findings[i].Field)
		}
	}
	return p.objects, p.unreadable
}

// repin moves a finding from its place in the built text to the spot that the user would edit.
func (s *Source) repin(f *finding.Finding, field string) {
	spotOf := func(at finding.Position) Spot {
		root := s.document.layout().root
		place := tree.Place{Line: int32(at.Line), Column: int32(at.Column)}
		if n := nodeAt(root, place); n != nil {
			return s.Find(root.PathTo("", n), n.KeyAt == place)
		}
		return s.Find(field, f.Code == finding.UnknownField) // it is inside embedded text, such as the mesh config
	}
	for i, related := range f.Related {
		f.Related[i].Position = spotOf(related.Position).Position
	}
	spotOf(f.Position).Pin(f)
}

// nodeAt returns the innermost value that starts at a place, or whose key does.
func nodeAt(n *tree.Node, place tree.Place) *tree.Node {
	if n == nil {
		return nil
	}
	for i := range n.Children {
		if inner := nodeAt(&n.Children[i], place); inner != nil {
			return inner
		}
	}
	if n.At == place || n.KeyAt == place {
		return n
	}
	return nil
}

// Derive reads a document as an object that another one implies. Its positions are those of from, at the fields that fieldOf gives.
func Derive(doc []byte, from *Object, fieldOf func(field string) string) (*Object, error) {
	objects, unreadable := ParseBuilt(string(doc), Options{Namespace: from.Namespace}, func(field string, ofKey bool) Spot {
		return from.Source.Find(fieldOf(field), ofKey)
	})
	switch {
	case len(unreadable) > 0:
		return nil, errors.New(unreadable[0].Message)
	case len(objects) != 1:
		return nil, errors.New("not a Kubernetes object: it needs apiVersion, kind and metadata.name")
	}
	return objects[0], nil
}
