// Package manifest is what the builders of manifests pass among themselves: documents that remember the line that a
// user would edit for each field, and the outcome of a build.
package manifest

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"telltale/internal/base/display"
	"telltale/internal/base/finding"
	"telltale/internal/model/resource"
	"telltale/internal/model/resource/tree"
	"telltale/internal/source/repo"
)

// Doc is one YAML or JSON document, as a user or a tool wrote it. It is never modified once it has been handed on.
type Doc struct {
	Text  string
	Blame resource.Blame
	// Origin is the same for all documents that are made from one document of a base, or one template of a chart.
	Origin string
	// Doubt says why any field of the document may really be different, or is "".
	Doubt string
	// Excuse returns the note on a missing value that explains why a field is invalid, or nil. It may be nil itself.
	Excuse func(field string) *finding.Finding

	// The file and first line of a document that is still as the user wrote it. They are zero if a tool built it.
	file string
	line int

	parsed  sync.Once
	root    *tree.Node
	repeats []tree.Repeat
	err     *tree.Error
}

// Split cuts the text of a file into its documents.
func Split(file, text string) (docs []*Doc) {
	for _, part := range tree.Split(text) {
		source := resource.NewSource(file, part)
		docs = append(docs, &Doc{Text: part.Text, Blame: source.Find, Origin: fmt.Sprint(file, ":", part.Line), file: file, line: part.Line})
	}
	return docs
}

// Read returns the documents of a file.
func Read(t *repo.Tree, name string) ([]*Doc, error) {
	data, err := t.ReadFile(name)
	if err != nil {
		return nil, err
	}
	return Split(t.Show(name), tree.Text(data)), nil
}

// WholeFile returns the spot of a file that has no line to blame.
func WholeFile(t *repo.Tree, name string) resource.Spot {
	return resource.Spot{Position: finding.Position{File: t.Show(name)}}
}

// Parse returns the document's values, its repeated keys, and its syntax error if it has one.
func (d *Doc) Parse() (*tree.Node, []tree.Repeat, *tree.Error) {
	d.parsed.Do(func() { d.root, d.repeats, d.err = tree.Parse(d.Text) })
	return d.root, d.repeats, d.err
}

// Root returns the document's values, or nil if it does not parse.
func (d *Doc) Root() *tree.Node {
	root, _, _ := d.Parse()
	return root
}

// At returns the spot of a place in the text. If a tool wrote the text, that is the spot of the whole document.
func (d *Doc) At(place tree.Place) resource.Spot {
	if d.file == "" {
		return d.Blame("", false)
	}
	return resource.NewSource(d.file, tree.Document{Text: d.Text, Line: d.line}).At(place)
}

// Rewritten returns a document with other text, whose fields are blamed on the same lines.
func (d *Doc) Rewritten(text string) *Doc {
	return &Doc{Text: text, Blame: d.Blame, Origin: d.Origin, Doubt: d.Doubt, Excuse: d.Excuse}
}

// Objects reads the document. The findings are about input that gave no object.
func (d *Doc) Objects(opts resource.Options) ([]*resource.Object, []finding.Finding) {
	if d.file != "" {
		return resource.ParsePart(d.file, tree.Document{Text: d.Text, Line: d.line}, opts)
	}
	return resource.ParseBuilt(d.Text, opts, d.Blame)
}

var (
	versionKey = regexp.MustCompile(`(?im)(^|["'{,])[ \t-]*apiVersion["']?\s*:\s*["']?([\w.-]+/)?v\d`)
	kindKey    = regexp.MustCompile(`(?m)(^|["'{,])[ \t-]*kind["']?\s*:\s*["']?[A-Z]`)
)

// Plausible reports whether a text may have been meant as manifests, whether or not it parses.
func Plausible(text string) bool {
	// Each regular expression is slow on a large file, and so comes after a search for its word.
	has := func(words ...string) bool {
		return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(text, word) })
	}
	switch {
	case strings.HasPrefix(text, "kind:"), has("\nkind:"):
		return true
	case has("apiVersion", "apiversion", "ApiVersion", "APIVersion") && versionKey.MatchString(text):
		return true
	}
	return has("kind:", `kind"`, "kind'", "kind :") && has("metadata", "spec") && kindKey.MatchString(text)
}

// YAML returns the document as Kustomize would print it, with quotes only where they are needed.
func (d *Doc) YAML() string {
	if root := d.Root(); root != nil {
		if text, err := display.YAML(root.JSON()); err == nil {
			return string(text)
		}
	}
	return d.Text
}
