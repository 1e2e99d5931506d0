package resource

import (
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"unicode/utf8"
	"weak"

	"telltale/internal/base/finding"
	"telltale/internal/model/resource/tree"
)

// Source is where an object and each of its fields are written. Read it with Object.Position.
type Source struct {
	document *document
	path     string // to the object within the document; empty unless that is a list
	bare     bool   // the document is the text of data.mesh
	blame    Blame  // set if a tool wrote the document, from files that the user wrote
}

// document keeps its text, and parses it again when a position is asked for:
// few are, and the text is a fraction of the size of any table of positions.
type document struct {
	file   string
	text   string
	secret bool         // no line of it may be shown
	line   atomic.Int64 // of its start; follows edits above it in a watched file

	mu     sync.Mutex
	parsed weak.Pointer[layout]
}

type layout struct {
	root  *tree.Node
	lines []string
}

func newDocument(file string, part tree.Document) *document {
	d := &document{file: file, text: strings.Clone(part.Text), secret: maySpillSecret(part.Text)}
	d.line.Store(int64(part.Line))
	return d
}

// maySpillSecret goes by the text, since a Secret that does not parse is still one.
func maySpillSecret(text string) bool {
	return strings.Contains(text, "Secret") || strings.Contains(text, "stringData") ||
		strings.Contains(text, "PRIVATE KEY") || strings.Contains(text, "tls.key")
}

func (d *document) layout() *layout {
	d.mu.Lock()
	defer d.mu.Unlock()
	l := d.parsed.Value()
	if l == nil {
		l = &layout{lines: strings.Split(d.text, "\n")}
		l.root, _, _ = tree.Parse(d.text)
		d.parsed = weak.Make(l)
	}
	return l
}

func (d *document) position(at tree.Place) finding.Position {
	return finding.Position{File: d.file, Line: int(d.line.Load()) + int(at.Line) - 1, Column: int(at.Column)}
}

// pin ties a finding to a place for good.
func (d *document) pin(f *finding.Finding, at tree.Place) {
	f.Position, f.Excerpt, f.Pinned = d.position(at), d.excerpt(at), true
}

func (d *document) excerpt(at tree.Place) finding.Excerpt {
	if d.secret || len(d.text) > tree.MaxBytes {
		return finding.Excerpt{}
	}
	lines := d.layout().lines
	if at.Line < 1 || int(at.Line) > len(lines) {
		return finding.Excerpt{}
	}
	line, start := lines[at.Line-1], 0
	for column := int32(1); column < at.Column && start < len(line); column++ {
		_, size := utf8.DecodeRuneInString(line[start:])
		start += size
	}
	end := start + tokenLength(line[start:], strings.ContainsAny(line[:start], "[{"))
	return finding.Excerpt{Before: line[:start], Blamed: line[start:end], After: line[end:]}
}

// tokenLength measures the key or scalar at the start of text.
func tokenLength(text string, inFlow bool) int {
	if strings.HasPrefix(text, `"`) || strings.HasPrefix(text, "'") {
		if end := strings.IndexByte(text[1:], text[0]); end >= 0 {
			return end + 2
		}
	}
	text, _, _ = strings.Cut(text, " #")
	if !strings.HasPrefix(text, "{") && !strings.HasPrefix(text, "[") {
		text, _, _ = strings.Cut(text, ": ")
		if end := strings.IndexAny(text, ",]}"); inFlow && end > 0 {
			text = text[:end]
		}
	}
	return len(strings.TrimRight(text, ": \t"))
}

// place is that of a scalar's value, and otherwise of the key, which is on the line that names the field.
func (s *Source) place(field string, ofKey bool) tree.Place {
	l := s.document.layout()
	if l.root == nil {
		return tree.Place{Line: 1, Column: 1}
	}
	n, _ := l.root.Find(s.path)
	if s.bare {
		field = strings.TrimPrefix(field, meshField)
	}
	n, rest := n.Find(field)
	if rest != "" && n.Literal && int(n.At.Line) < len(l.lines) {
		if at, found := placeInBlock(n, rest, ofKey, l.lines[n.At.Line:]); found {
			return at
		}
	}
	return blamedPlace(n, ofKey || rest != "")
}

func blamedPlace(n *tree.Node, ofKey bool) tree.Place {
	if n.KeyAt.Line > 0 && (ofKey || n.Kind == tree.Null || n.Kind >= tree.List || n.Literal) {
		return n.KeyAt
	}
	return n.At
}

// placeInBlock finds a field in YAML that is embedded in a block scalar, as the mesh config is.
func placeInBlock(block *tree.Node, field string, ofKey bool, lines []string) (tree.Place, bool) {
	root, _, err := tree.Parse(block.Text)
	if err != nil {
		return withinBlock(block, err.At, lines), true
	}
	n, rest := root.Find(field)
	return withinBlock(block, blamedPlace(n, ofKey || rest != ""), lines), n != root
}

func withinBlock(block *tree.Node, at tree.Place, lines []string) tree.Place {
	inner := strings.Split(block.Text, "\n")
	if i := int(at.Line) - 1; i >= 0 && i < len(lines) && i < len(inner) {
		at.Column += int32(max(0, len(lines[i])-len(inner[i])))
	}
	at.Line += block.At.Line
	return at
}

// Position finds a field, or the nearest enclosing one that is written.
func (o *Object) Position(field string) finding.Position {
	if o == nil || o.Source == nil {
		return finding.Position{}
	}
	if o.Source.blame != nil {
		return o.Source.Find(field, false).Position
	}
	return o.Source.document.position(o.Source.place(field, false))
}

// Pin gives f the position of its field in o, which Locate then leaves alone.
func (o *Object) Pin(f *finding.Finding) {
	if o.Source != nil {
		o.Source.Find(f.Field, false).Pin(f)
	}
}

// Locate fills in, in place, the position and source line of each finding and the
// positions of what it relates to. lookup may return nil.
func Locate(findings []finding.Finding, lookup func(finding.Ref) *Object) {
	for i := range findings {
		f := &findings[i]
		if f.Pinned {
			continue
		}
		if o := lookup(f.Object); o != nil {
			o.Pin(f)
			f.Pinned = false
		}
		f.Related = slices.Clone(f.Related) // it may be shared with a memo
		for j, related := range f.Related {
			if o := lookup(related.Object); o != nil {
				f.Related[j].Position = o.Position(related.Field)
			}
		}
	}
}
