package resource

import (
	"slices"
	"strings"
	"unicode"

	"telltale/internal/base/finding"
	"telltale/internal/model/resource/tree"
)

// File is a parsed file.
type File struct {
	Text    string
	Objects []*Object
	// Unreadable has a finding for each document that was meant as a manifest and gave no object.
	Unreadable []finding.Finding
	// Malformed is set if some of the file could not be read, or is not YAML.
	Malformed bool
	// Unidentified are the documents that are YAML, but lack a usable apiVersion, kind or name.
	Unidentified []Fragment
	// Others are the documents that are no manifests, such as Helm values or an error page.
	Others []tree.Document

	documents int
	clean     map[string]*parsed // the documents with no findings, by their text
	unread    []string           // the text of the documents behind Unreadable
}

// Fragment is what could be read of an object's identity. Either part may be empty or misspelt.
type Fragment struct{ Kind, Name string }

// MayBe reports whether the fragment's kind leaves it open that it is of that kind.
func (f Fragment) MayBe(kind string) bool {
	_, known := kinds[f.Kind]
	return !known || f.Kind == kind
}

func (f *File) add(p *parsed) {
	f.Objects = append(f.Objects, p.objects...)
	f.Unreadable = append(f.Unreadable, p.unreadable...)
	f.Unidentified = append(f.Unidentified, p.unidentified...)
	f.Malformed = f.Malformed || p.malformed
	if len(p.unreadable) > 0 {
		f.unread = append(f.unread, p.text)
		return
	}
	if !p.manifest {
		f.Others = append(f.Others, tree.Document{Text: p.text, Line: int(p.line.Load())})
	}
	if !slices.ContainsFunc(p.objects, func(o *Object) bool { return len(o.Findings) > 0 }) {
		f.clean[p.text] = p
	}
}

func (f *File) find(text string) *parsed {
	if f == nil {
		return nil
	}
	return f.clean[text]
}

// Empty reports whether the file has no document and not even a comment.
func (f *File) Empty() bool { return f.documents == 0 && !f.OnlyComments() }

// OnlyComments reports whether the file has a comment and no document.
func (f *File) OnlyComments() bool { return f.documents == 0 && strings.Contains(f.Text, "#") }

// Mentions reports whether the file defines an object, or seems to in a document that could not be read.
func (f *File) Mentions(ref finding.Ref) bool {
	return slices.ContainsFunc(f.Objects, func(o *Object) bool { return o.Ref == ref }) ||
		slices.ContainsFunc(f.Unidentified, func(u Fragment) bool { return u.Name == ref.Name && u.MayBe(ref.Kind) }) ||
		slices.ContainsFunc(f.unread, func(text string) bool { return seemsToDefine(text, ref) })
}

// seemsToDefine reports whether text has the object's kind and name as whole words, and its namespace too if it gives one.
func seemsToDefine(text string, ref finding.Ref) bool {
	if !strings.Contains(text, ref.Kind) || !strings.Contains(text, ref.Name) {
		return false
	}
	words := strings.FieldsFunc(text, func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) && r != '-' && r != '.' })
	elsewhere := ref.Namespace != "" && slices.Contains(words, "namespace") && !slices.Contains(words, ref.Namespace)
	// The name of one of Kubernetes' roles may have a colon, and so be several words.
	named := slices.Contains(words, ref.Name) || strings.Contains(ref.Name, ":")
	return named && slices.Contains(words, ref.Kind) && !elsewhere
}

// CutsShort reports whether the file is an earlier version that ends in the middle of a line, or in
// the middle of a document that others followed. A writer that was interrupted leaves such a file.
func (f *File) CutsShort(earlier *File) bool {
	rest, isStart := strings.CutPrefix(earlier.Text, f.Text)
	if !isStart || strings.TrimSpace(rest) == "" {
		return false
	}
	if !strings.HasSuffix(f.Text, "\n") && !strings.HasPrefix(rest, "\n") {
		return true
	}
	endsInDocument := f.documents+len(tree.Split(rest)) > earlier.documents
	return endsInDocument && f.documents < earlier.documents
}

// NearKind reports whether the object's kind is not one that is read, but differs from kind by its group or by a slip.
func (o *Object) NearKind(kind string) bool {
	written, _, _ := strings.Cut(o.Kind, ".")
	_, known := kinds[o.Kind]
	return !known && distance(strings.ToLower(written), strings.ToLower(kind)) <= 2
}

// IsGatewayAPI reports whether the object belongs to the Gateway API, whose Gateway is not Istio's.
func (o *Object) IsGatewayAPI() bool { return strings.HasPrefix(o.APIVersion, gatewayAPIPrefix) }

// LacksSpec reports whether one of Istio's objects was written with no spec, not even an empty one.
func (o *Object) LacksSpec() bool {
	if kinds[o.Kind].message == nil {
		return false
	}
	root, _, err := tree.Parse(string(o.JSON))
	return err == nil && root.Get("spec") == nil
}
