package kustomize

import (
	"cmp"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/api/types"

	"telltale/internal/model/resource/tree"
	"telltale/internal/source/helm"
	"telltale/internal/source/manifest"
)

// builtin is the apiVersion of Kustomize's own plugins.
const builtin = "builtin"

// pathless are the built-in plugins whose config names no file, so that it can be staged as it is.
var pathless = strings.Fields(`AnnotationsTransformer HashTransformer ImageTagTransformer LabelTransformer NamespaceTransformer
	PrefixSuffixTransformer PrefixTransformer ReplicaCountTransformer SuffixTransformer`)

// addPlugins stages a list of generators or transformers. Only Kustomize's own are run.
func (f *folder) addPlugins(key string, entries []string) (staged []string) {
	for i, written := range entries {
		field := tree.Index(key, i)
		what := named{written, f.source.spot("%s", field)}
		for _, d := range f.pluginConfigs(what, field) {
			kind := d.Root().Get("kind").Str()
			if d.Root().Get("apiVersion").Str() != builtin {
				f.skipPlugin(key, kind, d)
				continue
			}
			for _, config := range f.builtIn(kind, key, d) {
				staged = append(staged, f.write(what, config))
			}
		}
	}
	return staged
}

func (f *folder) skipPlugin(key, kind string, d *manifest.Doc) {
	f.out.Note(d.Blame("kind", false), fmt.Sprintf("the plugin %s is not run, so what it does is unknown", kind), manifest.RenderIt)
	f.unsure = f.unsure || key == "transformers"
}

// pluginConfigs reads an entry, which is a config, a file of them, or a kustomization that builds them.
func (f *folder) pluginConfigs(what named, field string) []*manifest.Doc {
	if isInline(what.name) {
		return f.inline(what.name, field)
	}
	real, err := f.locate(what.name)
	if err != nil || !f.tree.IsDir(real) {
		return f.readValid(what)
	}
	if err := f.canEnter(real); err != nil || slices.Contains(f.running, real) {
		f.lacks(what, cmp.Or(err, errCycle))
		return nil
	}
	built := f.Build(real)
	f.out.Inherit(built)
	return built.Docs
}

// builtInConfig has the fields of the built-in plugins that name files, and those that go with them.
type builtInConfig struct {
	APIVersion string           `json:"apiVersion"`
	Kind       string           `json:"kind"`
	Metadata   types.ObjectMeta `json:"metadata"`

	types.Patch
	JSONOp       string                   `json:"jsonOp,omitempty"`
	Paths        []string                 `json:"paths,omitempty"`
	Patches      string                   `json:"patches,omitempty"`
	Replacements []types.ReplacementField `json:"replacements,omitempty"`
}

// generatorConfig is that of the built-in ConfigMapGenerator or SecretGenerator.
type generatorConfig struct {
	APIVersion string           `json:"apiVersion"`
	Kind       string           `json:"kind"`
	Metadata   types.ObjectMeta `json:"metadata"`
	types.SecretArgs
}

// builtIn returns the configs to stage for one of Kustomize's own plugins, with the files that it names staged too.
func (f *folder) builtIn(kind, key string, d *manifest.Doc) (configs []string) {
	if slices.Contains(pathless, kind) {
		return []string{d.Text}
	}
	// The config's paths start from the kustomization's folder, and its fields are found in its own document.
	inner := *f
	inner.source = &Kustomization{Dir: f.source.Dir, Blame: d.Blame}
	defer func() { f.unsure = f.unsure || inner.unsure }()
	var given builtInConfig
	_ = json.Unmarshal(d.Root().JSON(), &given) // a field of the wrong type is left out
	var patches []types.Patch
	switch kind {
	case "PatchTransformer":
		patches = inner.addPatch(given.Patch, "path", "patch")
	case "PatchJson6902Transformer":
		patches = inner.addPatch(types.Patch{Path: given.Path, Patch: given.JSONOp, Target: given.Target}, "path", "jsonOp")
	case "PatchStrategicMergeTransformer":
		for i, written := range given.Paths {
			patches = append(patches, inner.addPatch(types.Patch{Path: written}, tree.Index("paths", i), "paths")...)
		}
		patches = append(patches, inner.addPatch(types.Patch{Patch: given.Patches}, "patches", "patches")...)
	case "ReplacementTransformer":
		if inner.source.Replacements = given.Replacements; f.level < bare {
			config := builtInConfig{APIVersion: builtin, Kind: kind, Metadata: given.Metadata, Replacements: inner.addReplacements()}
			return []string{encode(config)}
		}
	case "ConfigMapGenerator", "SecretGenerator":
		var config generatorConfig
		_ = json.Unmarshal(d.Root().JSON(), &config) // as above
		config.Name = cmp.Or(config.Name, config.Metadata.Name)
		config.GeneratorArgs = inner.generator(config.GeneratorArgs, inner.source.spot("metadata.name"))
		return []string{encode(config)}
	default:
		f.skipPlugin(key, kind, d)
	}
	for _, p := range patches {
		config := builtInConfig{APIVersion: builtin, Kind: "PatchTransformer", Metadata: types.ObjectMeta{Name: p.Path}, Patch: p}
		configs = append(configs, encode(config))
	}
	return configs
}

func encode[T any](config T) string {
	text, _ := json.Marshal(config) // it was decoded from JSON
	return string(text)
}

// addCharts renders the kustomization's charts, and stages their documents as resources.
func (f *folder) addCharts() (staged []string) {
	k := f.source.Kustomization
	k.ConfigMapGenerator, k.SecretGenerator, k.Resources, k.Images = nil, nil, nil, nil // FixKustomization writes to these
	k.FixKustomization()
	home := types.HelmDefaultHome
	if k.HelmGlobals != nil {
		home = cmp.Or(k.HelmGlobals.ChartHome, home)
	}
	for i, chart := range k.HelmCharts {
		field := tree.Index("helmCharts", i)
		what := named{path.Join(home, chart.Name), f.source.spot("%s.name", field)}
		release := helm.Release{Name: cmp.Or(chart.ReleaseName, "release-name"), Namespace: cmp.Or(chart.Namespace, f.releaseNamespace())}
		release.Values = f.chartValues(chart, field)
		dir, err := f.locate(what.name)
		if pulled, missing := f.locate(path.Join(home, chart.Name+"-"+chart.Version, chart.Name)); missing == nil {
			dir, err = pulled, nil
		}
		var out manifest.Output
		switch {
		case err == nil:
			out = helm.Render(f.tree, dir, release)
		case chart.Repo != "":
			out = helm.Remote(helm.RemoteChart{Chart: chart.Name, Version: chart.Version, Repository: chart.Repo}, release, what.spot())
		default:
			f.lacks(what, err)
		}
		f.out.Inherit(out)
		staged = append(staged, f.addDocs(what, out.Docs)...)
	}
	return staged
}

// releaseNamespace is that of the nearest kustomization that has one.
func (f *folder) releaseNamespace() string {
	for _, k := range slices.Backward(f.stack) {
		if k.Namespace != "" {
			return k.Namespace
		}
	}
	return f.namespace
}

func (f *folder) chartValues(chart types.HelmChart, field string) []helm.Values {
	var file, inline, additional []helm.Values
	if chart.ValuesFile != "" {
		file = helm.ValuesOf(f.readValid(named{chart.ValuesFile, f.source.spot("%s.valuesFile", field)}))
	}
	if chart.ValuesInline != nil {
		inline = []helm.Values{helm.ValuesIn(encode(chart.ValuesInline), manifest.Below(f.source.Blame, field+".valuesInline"))}
	}
	for i, written := range chart.AdditionalValuesFiles {
		additional = append(additional, helm.ValuesOf(f.readValid(named{written, f.source.spot("%s.additionalValuesFiles[%d]", field, i)}))...)
	}
	switch {
	case chart.ValuesMerge == "merge":
		return slices.Concat(inline, file, additional)
	case chart.ValuesMerge == "replace" && inline != nil:
		return slices.Concat(inline, additional)
	}
	return slices.Concat(file, inline, additional)
}
