package kustomize

import (
	"fmt"
	"slices"
	"strings"

	"telltale/internal/base/finding"
	"telltale/internal/model/resource"
	"telltale/internal/model/resource/tree"
	"telltale/internal/source/manifest"
)

// markKey is a top-level field that numbers each staged object. Kustomize carries it through as it does any field,
// which costs far less than its own annotations of origin, and tells apart the documents of one file.
const markKey = "telltaleInput"

// input is one object that goes into a build, with the patches that may apply to it on the way.
type input struct {
	doc       *manifest.Doc
	base      manifest.Layer
	patches   []patch
	shortened bool
	doubted   bool // something that may have changed it is left out
}

// addDocs stages documents as one file. It returns the file's name, unless no document was fit for it.
func (f *folder) addDocs(what named, docs []*manifest.Doc) []string {
	var text strings.Builder
	add := func(in *input, yaml string) {
		if text.Len() > 0 && !strings.HasSuffix(text.String(), "\n") { // at the end of a file, a newline would be part of a block scalar
			text.WriteString("\n")
		}
		fmt.Fprintf(&text, "---\n%s", withMark(yaml, in.base.Value, len(f.staging.inputs)))
		f.staging.inputs, f.inputs = append(f.staging.inputs, in), append(f.inputs, in)
	}
	for _, d := range docs {
		parsed := d
		if short, isShort := withoutSchemas(d.Text); isShort && !f.wholeCRDs {
			parsed, f.shortened = d.Rewritten(short), true
		}
		root, _, syntax := parsed.Parse()
		switch items := root.Get("items"); {
		case syntax != nil && d.Excuse != nil: // it is a chart's, and is reported where all of a chart's documents are
			f.out.Docs = append(f.out.Docs, d)
		case syntax != nil:
			f.out.Parse(d)
		case root.Kind == tree.Null, root.Kind == tree.Map && len(root.Children) == 0:
		case strings.HasSuffix(root.Get("kind").Str(), "List") && root.Get("metadata", "name") == nil:
			for i := 0; items != nil && i < len(items.Children); i++ {
				blame := manifest.Below(d.Blame, tree.Index("items", i))
				add(&input{doc: d, base: manifest.Layer{Value: &items.Children[i], Blame: blame}}, "")
			}
		case root.Get("kind").Str() == "" || root.Get("metadata", "name") == nil:
			f.out.Fail(d.Blame("", false), "a resource needs a kind and a metadata.name", "add them, or take the file out of "+f.listedBy())
		default:
			add(&input{doc: d, base: manifest.Layer{Value: root, Blame: d.Blame}, shortened: parsed != d}, parsed.Text)
		}
	}
	if text.Len() == 0 {
		return nil
	}
	return []string{f.write(what, text.String())}
}

func (f *folder) listedBy() string { return f.source.Blame("", false).File }

// withMark returns an object's YAML with the mark added. It keeps the text if it can, since Kustomize reads some scalars
// in its own way: to it, yes is a string.
func withMark(yaml string, root *tree.Node, mark int) string {
	startsLine := func(member tree.Node) bool { return member.KeyAt.Column == 1 }
	isBlock := !strings.HasPrefix(strings.TrimSpace(yaml), "{") && !strings.HasPrefix(yaml, "---")
	if yaml != "" && isBlock && slices.ContainsFunc(root.Children, startsLine) {
		return fmt.Sprintf("%s: %d\n%s", markKey, mark, yaml)
	}
	marked := tree.Node{Kind: tree.Map, Children: slices.Clone(root.Children)}
	marked.Set(tree.Node{Kind: tree.Number, Key: markKey, Text: fmt.Sprint(mark)})
	return string(marked.JSON())
}

// withoutSchemas cuts the schemas out of a large CRD. Such a CRD is then loaded as it is written.
func withoutSchemas(text string) (short string, isShort bool) {
	const large = 8 << 10
	if len(text) < large || !strings.Contains("\n"+text, "\nkind: CustomResourceDefinition\n") {
		return text, false
	}
	var kept strings.Builder
	inside := -1 // the indent of the key whose value is being cut
	for line := range strings.Lines(text) {
		content := strings.TrimLeft(line, " ")
		indent := len(line) - len(content)
		switch {
		case inside >= 0 && (indent > inside || content == "\n" || strings.HasPrefix(content, "#")):
		case content == "openAPIV3Schema:\n":
			inside, isShort = indent, true
			kept.WriteString(line[:indent] + "openAPIV3Schema: {}\n")
		default:
			inside = -1
			kept.WriteString(line)
		}
	}
	return kept.String(), isShort
}

// reportRepeats reports the keys that the input has twice. Kustomize refuses most, and drops a value of the others.
func (in *input) reportRepeats(out *manifest.Output, refused bool) (found bool) {
	if in.doc.Excuse != nil && !refused { // Helm has no such objection
		return false
	}
	_, repeats, _ := in.doc.Parse()
	for _, repeat := range repeats {
		const fix = "remove one, or put a line with --- between two objects"
		if refused {
			out.Fail(in.doc.At(repeat.Last), fmt.Sprintf("Kustomize refuses a key that is written twice: %q", repeat.Key), fix)
			continue
		}
		f := finding.New(finding.DuplicateKey, finding.Origin{},
			fmt.Sprintf("key %q is written twice, and only one value counts", repeat.Key), fix)
		in.doc.At(repeat.Last).Pin(&f)
		out.Findings = append(out.Findings, f)
	}
	return len(repeats) > 0
}

// result returns the document that the input has become.
func (in *input) result(text string) *manifest.Doc {
	d := in.doc.Rewritten(text)
	if in.doubted {
		d.Doubt = "its kustomization could be built only in part"
	}
	d.Blame = func(field string, ofKey bool) resource.Spot {
		built := d.Root()
		if built == nil {
			return in.base.Blame("", false)
		}
		var layers []manifest.Layer
		for _, p := range in.patches {
			if p.appliesTo(in.base.Value, built) {
				layers = append(layers, p.Layer)
			}
		}
		return manifest.BlameLayers(built, field, ofKey, in.base, layers)
	}
	return d
}
