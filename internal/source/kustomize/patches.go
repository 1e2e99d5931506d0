package kustomize

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/resid"

	"telltale/internal/base/finding"
	"telltale/internal/model/resource/tree"
	"telltale/internal/source/manifest"
	"telltale/internal/source/unknown"
)

// patch is something that a kustomization lays over the objects of a kind and name. It serves only to find the line
// to blame, where the value that it gives must agree too, so its test of what it applies to may be loose.
type patch struct {
	manifest.Layer
	kind, name string // regular expressions; an empty one matches all
}

func (p patch) appliesTo(base, built *tree.Node) bool {
	matches := func(pattern, text string) bool {
		matched, _ := regexp.MatchString("^(?:"+cmp.Or(pattern, ".*")+")$", text) // Kustomize has refused a bad one
		return matched
	}
	first, last := base.Get("metadata", "name").Str(), built.Get("metadata", "name").Str()
	isBetween := strings.Contains(p.name, first) && strings.Contains(last, p.name) // it has some of the prefixes and suffixes
	return matches(p.kind, built.Get("kind").Str()) && (matches(p.name, first) || matches(p.name, last) || isBetween)
}

// namedIn reports whether an error of Kustomize's is about this patch's target, which it writes as KIND.VERSION.GROUP/NAME.NAMESPACE.
func (p patch) namedIn(message string) bool {
	return p.At == nil && p.name != "" && strings.Contains(message, p.kind+".") && strings.Contains(message, "/"+p.name+".")
}

// addPatches stages the patches of all three lists. It notes them, in the order in which they apply, on the folder's inputs.
func (f *folder) addPatches(k *types.Kustomization) {
	for i, written := range f.source.PatchesStrategicMerge {
		p := types.Patch{Path: string(written)}
		if isInline(p.Path) {
			p = types.Patch{Patch: p.Path}
		}
		field := tree.Index("patchesStrategicMerge", i)
		for _, staged := range f.addPatch(p, field, field) {
			if staged.Target == nil {
				k.PatchesStrategicMerge = append(k.PatchesStrategicMerge, types.PatchStrategicMerge(staged.Path))
			} else {
				k.Patches = append(k.Patches, staged)
			}
		}
	}
	for i, p := range f.source.Patches {
		field := tree.Index("patches", i)
		k.Patches = append(k.Patches, f.addPatch(p, field+".path", field+".patch")...)
	}
	f.noteMetadata()
	for i, p := range f.source.PatchesJson6902 {
		field := tree.Index("patchesJson6902", i)
		k.PatchesJson6902 = append(k.PatchesJson6902, f.addPatch(p, field+".path", field+".patch")...)
	}
}

// isInline tells a document from a path, in a list that may hold either.
func isInline(text string) bool { return strings.Contains(text, "\n") || strings.HasPrefix(text, "{") }

// inline returns the documents that are written in a field of the kustomization.
func (f *folder) inline(text, field string) (docs []*manifest.Doc) {
	for _, part := range tree.Split(text) {
		if d := (&manifest.Doc{Text: part.Text, Blame: manifest.Below(f.source.Blame, field)}); f.out.Parse(d) != nil {
			docs = append(docs, d)
		}
	}
	return docs
}

// addPatch stages one entry of a list of patches, and returns an entry for each of its documents.
func (f *folder) addPatch(p types.Patch, pathField, textField string) (staged []types.Patch) {
	what, before := named{"the patch", f.source.spot("%s", textField)}, len(f.out.Findings)
	docs := f.inline(p.Patch, textField)
	if p.Path != "" {
		what = named{p.Path, f.source.spot("%s", pathField)}
		docs = f.readValid(what)
	}
	f.unsure = f.unsure || len(f.out.Findings) > before
	for _, d := range docs {
		root, entry := d.Root(), types.Patch{Target: p.Target, Options: p.Options}
		if root.Kind == tree.Null || root.Kind == tree.List && f.level == bare {
			continue
		}
		applies := patch{kind: root.Get("kind").Str(), name: root.Get("metadata", "name").Str()}
		if p.Target != nil {
			applies = patch{kind: p.Target.Kind, name: p.Target.Name}
		} else if f.level >= lenient { // with a target, a patch that matches nothing is no error
			id := resid.ResId{Gvk: resid.Gvk{Kind: regexp.QuoteMeta(applies.kind)}, Name: regexp.QuoteMeta(applies.name)}
			entry.Target = &types.Selector{ResId: id}
		}
		f.notePatch(applies, d)
		f.noteIfUnapplied(applies, d)
		entry.Path = f.write(what, d.Text)
		staged = append(staged, entry)
	}
	return staged
}

// noteIfUnapplied records a patch that is for none of the known objects, in a folder that lacks some.
func (f *folder) noteIfUnapplied(p patch, d *manifest.Doc) {
	isTarget := func(in *input) bool { return p.appliesTo(in.base.Value, in.base.Value) }
	if f.level < lenient || slices.ContainsFunc(f.inputs, isTarget) {
		return
	}
	of := finding.Ref{Kind: cmp.Or(p.kind, "*"), Name: cmp.Or(p.name, "*")}
	f.out.Settings = append(f.out.Settings, unknown.Setting{Of: of, Text: string(d.Root().JSON()), At: d.Blame("", false).Position})
}

// notePatch records a strategic merge patch, or each operation of a JSON patch that gives a value.
func (f *folder) notePatch(applies patch, d *manifest.Doc) {
	root := d.Root()
	if root.Kind != tree.List {
		f.note(applies, manifest.Layer{Value: root, Blame: d.Blame})
		return
	}
	unescape := strings.NewReplacer("~1", "/", "~0", "~")
	for i := range root.Children {
		operation := &root.Children[i]
		var steps []string
		for step := range strings.SplitSeq(strings.TrimPrefix(operation.Get("path").Str(), "/"), "/") {
			steps = append(steps, unescape.Replace(step))
		}
		f.note(applies, manifest.Layer{Value: operation.Get("value"), At: steps, Blame: manifest.Below(d.Blame, tree.Index("", i)+".value")})
	}
}

func (f *folder) note(p patch, layer manifest.Layer) {
	p.Layer = layer
	f.patches = append(f.patches, p)
	for _, in := range f.inputs {
		in.patches = append(in.patches, p)
	}
}

// noteMetadata records the namespace, labels and annotations that the kustomization gives to every object.
func (f *folder) noteMetadata() {
	set := func(field, value string, at ...string) {
		f.note(patch{}, manifest.Layer{Value: &tree.Node{Kind: tree.String, Text: value}, At: at, Blame: manifest.Below(f.source.Blame, field)})
	}
	setAll := func(field string, pairs map[string]string, of string) {
		for key, value := range pairs {
			set(tree.Member(field, key), value, "metadata", of, key)
			set(tree.Member(field, key), value, "spec", "template", "metadata", of, key)
		}
	}
	if f.source.Namespace != "" {
		set("namespace", f.source.Namespace, "metadata", "namespace")
	}
	setAll("commonAnnotations", f.source.CommonAnnotations, "annotations")
	setAll("commonLabels", f.source.CommonLabels, "labels")
	for i, labels := range f.source.Labels {
		setAll(tree.Index("labels", i)+".pairs", labels.Pairs, "labels")
	}
}
