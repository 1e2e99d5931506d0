package kustomize

import (
	"encoding/json"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/api/konfig"
	"sigs.k8s.io/kustomize/api/types"

	"telltale/internal/model/resource"
	"telltale/internal/source/manifest"
	"telltale/internal/source/repo"
)

// Kustomization is what a kustomization says, wherever it is written.
type Kustomization struct {
	types.Kustomization
	// Dir is the folder that its paths start from.
	Dir string
	// Blame finds a field of it, such as patches[0].patch.
	Blame resource.Blame

	isFile bool
}

// spot returns a function that finds a field, since few spots are ever needed.
func (k *Kustomization) spot(format string, args ...any) func() resource.Spot {
	return func() resource.Spot { return k.Blame(fmt.Sprintf(format, args...), false) }
}

// IsFileName reports whether a file of that name may be a kustomization.
func IsFileName(name string) bool {
	return slices.Contains(konfig.RecognizedKustomizationFileNames(), path.Base(name))
}

// FileIn returns the kustomization file of a folder, or "". Some repos give that name to a manifest of Flux's kind Kustomization.
func FileIn(t *repo.Tree, dir string) string {
	for _, base := range konfig.RecognizedKustomizationFileNames() {
		name := path.Join(dir, base)
		if data, err := t.ReadFile(name); err == nil && !fluxVersion.Match(data) {
			return name
		}
	}
	return ""
}

var fluxVersion = regexp.MustCompile(`(?m)^apiVersion:.*toolkit\.fluxcd\.io/`)

// Outline is what can be told of a kustomization without a build.
type Outline struct {
	// Includes are the real names of the files and folders in its lists.
	Includes []string
	// StandsAlone is false for a component, and for a kustomization that has only patches.
	StandsAlone bool
	// OnlyGenerates is set if it only makes ConfigMaps and Secrets, and so says nothing of the manifests beside it.
	OnlyGenerates bool
}

// Outline reads the kustomization in a folder.
func (b *Builder) Outline(dir string) (outline Outline) {
	s := &staging{Builder: b}
	k := s.read(dir)
	if k == nil {
		return Outline{StandsAlone: len(s.out.Findings) > 0} // a build reports them
	}
	for _, written := range slices.Concat(k.Resources, k.Bases, k.Components, k.Generators, k.Transformers, k.Validators) {
		if real, err := b.tree.Real(path.Join(dir, written)); err == nil && real != dir {
			outline.Includes = append(outline.Includes, real)
		}
	}
	reads := len(k.Resources)+len(k.Bases)+len(k.Components)+len(k.Generators)+len(k.HelmCharts)+len(k.HelmChartInflationGenerator) > 0
	generates := len(k.ConfigMapGenerator)+len(k.SecretGenerator) > 0
	outline.StandsAlone = k.Kind != types.ComponentKind && (reads || generates || len(s.out.Findings) > 0)
	outline.OnlyGenerates = outline.StandsAlone && generates && !reads
	return outline
}

// Parts returns the real names of the files and folders that a kustomization is made of, without a build.
func (b *Builder) Parts(dir string) []string {
	s := b.newStaging(&concessions{})
	if k := s.read(dir); k != nil {
		s.stage(k, nil, nil)
	}
	return s.out.Used
}

var unknownField = regexp.MustCompile(`unknown field "([^"]+)"`)

// read returns the kustomization of a folder, or nil once it has reported why not.
func (s *staging) read(dir string) *Kustomization {
	name := FileIn(s.tree, dir)
	docs, _ := s.Docs(name) // FileIn has just read it
	s.use(dir)
	s.use(name)
	if len(docs) == 0 {
		s.out.Fail(manifest.WholeFile(s.tree, name), "the kustomization is empty", "list its resources, or remove it")
		return nil
	}
	d := docs[0]
	root := s.out.Parse(d)
	if root == nil {
		return nil
	}
	k := &Kustomization{Dir: dir, Blame: d.Blame, isFile: true}
	if err := k.Unmarshal(root.JSON()); err != nil {
		field := ""
		if found := unknownField.FindStringSubmatch(err.Error()); found != nil {
			field = found[1]
		}
		s.out.Fail(d.Blame(field, true), "Kustomize cannot read this: "+strings.ReplaceAll(err.Error(), "json: ", ""), "correct the field")
		_ = json.Unmarshal(root.JSON(), &k.Kustomization) // it keeps the fields that can be read
	}
	return k
}
