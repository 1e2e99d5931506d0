package resource

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"telltale/internal/base/finding"
	"telltale/internal/base/parallel"
	"telltale/internal/model/resource/tree"
)

// Options say how to read objects.
type Options struct {
	Namespace string // of an object that names none; default if empty
}

// Parse reads a YAML or JSON file. The findings returned are about input that gave no object.
func Parse(file string, data []byte, opts Options) ([]*Object, []finding.Finding) {
	f := ParseFile(file, data, opts, nil)
	return f.Objects, f.Unreadable
}

// File is a parsed file.
type File struct {
	Objects    []*Object
	Unreadable []finding.Finding

	clean  map[string]*parsed // the documents with no findings, by their text
	unread []string           // the documents behind Unreadable
}

// Mentions reports whether the file defines an object, or has its kind and name in a document that could not be read.
func (f *File) Mentions(ref finding.Ref) bool {
	return slices.ContainsFunc(f.Objects, func(o *Object) bool { return o.Ref == ref }) ||
		slices.ContainsFunc(f.unread, func(text string) bool { return strings.Contains(text, ref.Kind) && strings.Contains(text, ref.Name) })
}

// parsed is what one document gave.
type parsed struct {
	*document
	opts       Options
	objects    []*Object
	unreadable []finding.Finding
}

// ParseFile is Parse for a file that may have been read before, with the same name and options.
// A document whose text is the same gives the same *Object again, whose positions follow it if it moved.
func ParseFile(file string, data []byte, opts Options, previous *File) *File {
	parts := tree.Split(tree.Text(data))
	results := make([]*parsed, len(parts))
	reused := map[*parsed]bool{}
	var fresh []int
	for i, part := range parts {
		if old := previous.find(part.Text); old != nil && !reused[old] {
			old.line.Store(int64(part.Line))
			results[i], reused[old] = old, true
		} else {
			fresh = append(fresh, i)
		}
	}
	parallel.Each(len(fresh), func(n int) { results[fresh[n]] = parseDocument(newDocument(file, parts[fresh[n]]), opts) })

	f := &File{clean: make(map[string]*parsed, len(parts))}
	for _, p := range results {
		f.Objects = append(f.Objects, p.objects...)
		f.Unreadable = append(f.Unreadable, p.unreadable...)
		if len(p.unreadable) > 0 {
			f.unread = append(f.unread, p.text)
		} else if !slices.ContainsFunc(p.objects, func(o *Object) bool { return len(o.Findings) > 0 }) {
			f.clean[p.text] = p
		}
	}
	return f
}

func (f *File) find(text string) *parsed {
	if f == nil {
		return nil
	}
	return f.clean[text]
}

// FromJSON reads one object that came from no file. One that is invalid is returned, with its findings.
func FromJSON(doc []byte, opts Options) (*Object, error) {
	root, _, syntax := tree.Parse(string(doc))
	if syntax != nil {
		return nil, errors.New(syntax.Message)
	}
	r, problem := identify(root, opts)
	switch {
	case problem != nil:
		return nil, errors.New(problem.Message)
	case r == nil:
		return nil, errors.New("not a Kubernetes object: it needs apiVersion, kind and metadata.name")
	}
	return r.read(), nil
}

func parseDocument(d *document, opts Options) *parsed {
	p := &parsed{document: d, opts: opts}
	root, repeats, err := tree.Parse(d.text)
	if err != nil {
		p.refuse(err)
		return p
	}
	p.collect(root, "")
	for _, repeat := range repeats {
		p.reportRepeat(root, repeat)
	}
	return p
}

func (p *parsed) refuse(err *tree.Error) {
	code := finding.UnreadableInput
	if err.Template {
		code = finding.UnrenderedTemplate
	}
	f := finding.New(code, finding.Origin{}, err.Message, err.Fix)
	p.pin(&f, err.At)
	p.unreadable = append(p.unreadable, f)
}

// collect reads the object at n, or each one if n is a list.
func (p *parsed) collect(n *tree.Node, path string) {
	kind, items := n.Get("kind").Str(), n.Get("items")
	switch {
	case n.Kind == tree.List:
		for i := range n.Children {
			if item := &n.Children[i]; item.Get("apiVersion") != nil && item.Get("kind") != nil {
				p.collect(item, tree.Index(path, i))
			}
		}
	case kind == "List" && laterDump(n) != nil:
		p.refuse(laterDump(n))
	case strings.HasSuffix(kind, "List") && items.Is(tree.List):
		for i := range items.Children {
			item := &items.Children[i]
			if version := n.Get("apiVersion"); item.Kind == tree.Map && item.Get("kind") == nil && version != nil && kind != "List" {
				// The API server leaves these out of the items of a typed list.
				item.Set(tree.Node{Kind: tree.String, Key: "kind", Text: strings.TrimSuffix(kind, "List"), At: item.At})
				item.Set(*version)
			}
			p.collect(item, tree.Index(tree.Member(path, "items"), i))
		}
	default:
		r, problem := identify(n, p.opts)
		if problem != nil {
			p.refuse(problem)
		} else if r != nil {
			r.Source = &Source{document: p.document, path: path}
			p.objects = append(p.objects, r.read())
		}
	}
}

const separate = "put a line with --- between the two objects"

// reportRepeat blames the last object that starts above the repeated key.
func (p *parsed) reportRepeat(root *tree.Node, repeat tree.Repeat) {
	if repeat.Key == "kind" && repeat.Last.Column == 1 && IsSecurityPolicy(repeat.Dropped) {
		p.refuse(&tree.Error{At: repeat.First, Message: "this " + repeat.Dropped + " runs into the next object, which would replace it", Fix: separate})
	}
	if len(p.objects) == 0 {
		return
	}
	after, _ := slices.BinarySearchFunc(p.objects, repeat.Last.Line+1, func(o *Object, line int32) int {
		return int(o.Source.place("", false).Line - line)
	})
	o := p.objects[max(after-1, 0)]
	if len(o.Findings) >= maxFindings {
		return
	}
	fix := "remove one, or merge the two"
	if repeat.Key == "kind" && repeat.Last.Column == 1 {
		fix = separate
	}
	at := finding.Origin{Object: o.Ref}
	code, message := finding.DuplicateKey, fmt.Sprintf("key %q is written twice, and only this value counts", repeat.Key)
	if IsSecurityPolicy(o.Kind) && inSpec(root, repeat.Last, false) {
		o.Invalid, code, message = true, finding.InvalidResource, message+": the policy may allow more than was meant"
	}
	f := finding.New(code, at, message, fix)
	f.Related = []finding.Related{{Origin: at, Position: p.position(repeat.First), Message: "this value is dropped"}}
	p.pin(&f, repeat.Last)
	o.Findings = append(o.Findings, f)
}

// inSpec reports whether the key at a place is spec, or below one.
func inSpec(n *tree.Node, key tree.Place, below bool) bool {
	below = below || n.Key == "spec"
	return below && n.KeyAt == key || slices.ContainsFunc(n.Children, func(child tree.Node) bool { return inSpec(&child, key, below) })
}
