package kustomize

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/filesys"

	"telltale/internal/model/resource"
	"telltale/internal/source/helm"
	"telltale/internal/source/manifest"
	"telltale/internal/source/unknown"
)

// mostFolders bounds one build, since bases that each include the next one twice multiply.
const mostFolders = 5000

var errCycle = errors.New("it includes this kustomization in turn")

// staging is one attempt at a build: the files that Kustomize will see, and what each of them stands for.
type staging struct {
	*Builder
	*concessions
	fs  filesys.FileSystem
	out manifest.Output

	staged     []named // the file or folder staged-N stands for staged[N]
	inputs     []*input
	patches    []patch
	generators []named
	stack      []*Kustomization // those that are being staged, the outermost first
	folders    int
	shortened  bool     // some CRD was staged without its schema
	hasSchema  bool     // some kustomization replaces Kustomize's global schema
	unsureOf   []string // the generators that lack a file

	sources map[string]*Kustomization // by folder in memory
	used    map[string]rigour         // with which each folder of the repository was staged
}

// named is something that a kustomization names.
type named struct {
	name string
	spot func() resource.Spot
}

func (b *Builder) newStaging(c *concessions) *staging {
	return &staging{
		Builder: b, concessions: c, fs: filesys.MakeFsInMemory(), out: manifest.Output{Tools: []string{"Kustomize"}},
		sources: map[string]*Kustomization{}, used: map[string]rigour{},
	}
}

func (s *staging) use(name string) {
	if real, err := s.tree.Real(name); err == nil && name != "" {
		s.out.Used = append(s.out.Used, real)
	}
}

func (s *staging) newName(what named) string {
	s.staged = append(s.staged, what)
	return fmt.Sprint("staged-", len(s.staged)-1)
}

// folder is one kustomization while it is staged. A base that is included twice is staged twice.
type folder struct {
	*staging
	source *Kustomization
	dir    string // in memory
	// inputs are the documents that its patches and transformers apply to.
	inputs []*input
	level  rigour
	// unsure is set if something that could change any of its objects is left out.
	unsure bool
}

// write stages a file, and returns the name by which the folder's kustomization knows it.
func (f *folder) write(what named, content string) string {
	name := f.newName(what)
	_ = f.fs.WriteFile(path.Join(f.dir, name), []byte(content)) // a file system in memory refuses only odd names
	return name
}

// stage writes a kustomization with all that it names, and returns its folder in memory and the documents that it has.
// The given documents are its first resources. A component also applies to the inherited ones.
func (s *staging) stage(source *Kustomization, given []*manifest.Doc, inherited []*input) (dir string, inputs []*input) {
	s.stack = append(s.stack, source)
	defer func() { s.stack = s.stack[:len(s.stack)-1] }()
	f := &folder{staging: s, source: source, inputs: slices.Clip(inherited)}
	f.dir = "/" + s.newName(named{s.tree.Show(source.Dir), source.spot("")})
	s.sources[f.dir] = source
	problems, opened := len(s.out.Findings), len(s.out.Open)
	if len(s.stack) == 1 {
		opened = 0 // the given documents may lack some too
	}

	// This starts from nothing, so that no field that holds a path can pass by being forgotten.
	k := types.Kustomization{
		TypeMeta: source.TypeMeta, MetaData: &types.ObjectMeta{Name: "staged"}, // with a name, it is never refused as empty
		NamePrefix: source.NamePrefix, NameSuffix: source.NameSuffix, Namespace: source.Namespace,
		CommonLabels: source.CommonLabels, Labels: source.Labels, CommonAnnotations: source.CommonAnnotations,
		Images: slices.Concat(source.Images, source.ImageTags), Replicas: source.Replicas, GeneratorOptions: source.GeneratorOptions,
	}
	k.Resources = slices.Concat(
		f.addDocs(named{"the manifests", source.spot("")}, given),
		f.include("resources", source.Resources), f.include("bases", source.Bases), f.addCharts(),
	)
	k.Components = f.include("components", source.Components)
	f.level = s.rigour[source.Dir]
	incompleteComponent := source.Kind == types.ComponentKind && s.out.Incomplete
	if len(s.out.Findings) > problems || f.hasRemoteChart() || incompleteComponent {
		f.level = max(f.level, lenient) // a patch may be for what is missing
	}
	s.used[source.Dir] = f.level
	k.Crds, k.Configurations = f.copyAll("crds", source.Crds), f.copyAll("configurations", source.Configurations)
	f.addSchema(&k)
	f.addGenerators(&k)
	f.addPatches(&k)
	k.Generators, k.Transformers = f.addPlugins("generators", source.Generators), f.addPlugins("transformers", source.Transformers)
	for _, validator := range source.Validators { // they change nothing
		s.use(path.Join(source.Dir, validator))
	}
	k.Vars = slices.DeleteFunc(slices.Clone(source.Vars), func(v types.Var) bool { return strings.Contains(s.errors, "{"+v.Name+" ") })
	if f.level < bare {
		k.Replacements = f.addReplacements()
	}
	for _, in := range f.inputs {
		in.doubted = in.doubted || f.unsure || f.level == bare
	}
	if source.Namespace != "" && len(s.out.Open) > opened { // what is missing would be put there too
		s.out.Open = append(slices.Clip(s.out.Open[:opened]), source.Namespace)
	}
	text, _ := json.Marshal(k)                                       // it was decoded from JSON
	_ = s.fs.WriteFile(path.Join(f.dir, "kustomization.yaml"), text) // the name is not odd
	return f.dir, f.inputs
}

// hasRemoteChart reports whether some of the folder's objects are unknown, because a chart that makes them is.
func (f *folder) hasRemoteChart() bool {
	return slices.ContainsFunc(f.inputs, func(in *input) bool { return in.base.Value.Get("kind").Str() == helm.RemoteKind })
}

// locate returns the real name of a path that the kustomization has written.
func (f *folder) locate(written string) (string, error) {
	if path.IsAbs(written) {
		return f.tree.Real(written)
	}
	return f.tree.Real(f.source.Dir + "/" + written)
}

func (f *folder) lacks(what named, err error) {
	f.out.Lacks(f.tree, what.spot(), what.name, path.Join(f.source.Dir, what.name), err)
}

// include stages the files and folders of a list, and returns the list as Kustomize is to see it.
func (f *folder) include(key string, paths []string) (staged []string) {
	for i, written := range paths {
		what := named{written, f.source.spot("%s[%d]", key, i)}
		real, err := f.locate(written)
		if err == nil && !f.tree.IsDir(real) {
			staged = append(staged, f.addDocs(what, f.readDocs(what))...)
			continue
		}
		if err == nil {
			err = f.canEnter(real)
		}
		if err != nil {
			f.lacks(what, err)
		} else if k := f.read(real); k != nil && key == "components" {
			var dir string
			dir, f.inputs = f.stage(k, nil, f.inputs)
			staged = append(staged, ".."+dir)
		} else if k != nil {
			dir, inputs := f.stage(k, nil, nil)
			staged, f.inputs = append(staged, ".."+dir), append(f.inputs, inputs...)
		}
	}
	return staged
}

func (f *folder) canEnter(dir string) error {
	children, _ := f.tree.List(dir) // one that cannot be listed is as good as missing
	f.folders++
	switch {
	case len(children) == 0:
		return fs.ErrNotExist
	case FileIn(f.tree, dir) == "":
		return errors.New("the folder has no kustomization.yaml")
	case slices.ContainsFunc(f.stack, func(k *Kustomization) bool { return k.Dir == dir && k.isFile }):
		return errCycle
	case f.folders > mostFolders:
		return fmt.Errorf("the build includes more than %d folders", mostFolders)
	}
	return nil
}

// readDocs returns the documents of a file, or none once it has reported why not.
func (f *folder) readDocs(what named) []*manifest.Doc {
	real, err := f.locate(what.name)
	var docs []*manifest.Doc
	if err == nil {
		docs, err = f.Docs(real)
		f.use(real)
	}
	if err != nil {
		f.lacks(what, err)
	}
	return docs
}

// readValid is readDocs without those that do not parse, which it reports.
func (f *folder) readValid(what named) []*manifest.Doc {
	return slices.DeleteFunc(slices.Clone(f.readDocs(what)), func(d *manifest.Doc) bool { return f.out.Parse(d) == nil })
}

// copyAll stages the files of a list as they are.
func (f *folder) copyAll(key string, paths []string) (staged []string) {
	for i, written := range paths {
		if name := f.copy(named{written, f.source.spot("%s[%d]", key, i)}); name != "" {
			staged = append(staged, name)
		}
	}
	return staged
}

// copy stages a file of one document that holds no path. It returns "" if there is none.
func (f *folder) copy(what named) string {
	if docs := f.readValid(what); len(docs) > 0 {
		return f.write(what, docs[0].Text)
	}
	return ""
}

func (f *folder) addSchema(k *types.Kustomization) {
	if written := f.source.OpenAPI["path"]; written != "" {
		if name := f.copy(named{written, f.source.spot("openapi.path")}); name != "" {
			k.OpenAPI, f.hasSchema = map[string]string{"path": name}, true
		} else {
			f.unsure = true
		}
	}
}

func (f *folder) addReplacements() (staged []types.ReplacementField) {
	for i, r := range f.source.Replacements {
		if r.Path != "" {
			if r.Path = f.copy(named{r.Path, f.source.spot("replacements[%d].path", i)}); r.Path == "" {
				f.unsure = true
				continue
			}
		}
		staged = append(staged, r)
	}
	return staged
}

func (f *folder) addGenerators(k *types.Kustomization) {
	for i, g := range f.source.ConfigMapGenerator {
		g.GeneratorArgs = f.generator(g.GeneratorArgs, f.source.spot("configMapGenerator[%d].name", i))
		k.ConfigMapGenerator = append(k.ConfigMapGenerator, g)
	}
	for i, g := range f.source.SecretGenerator {
		g.GeneratorArgs = f.generator(g.GeneratorArgs, f.source.spot("secretGenerator[%d].name", i))
		k.SecretGenerator = append(k.SecretGenerator, g)
	}
	if f.level == bare { // these need an object that may be missing
		k.ConfigMapGenerator = slices.DeleteFunc(k.ConfigMapGenerator, func(g types.ConfigMapArgs) bool { return amends(g.GeneratorArgs) })
		k.SecretGenerator = slices.DeleteFunc(k.SecretGenerator, func(g types.SecretArgs) bool { return amends(g.GeneratorArgs) })
	}
}

func amends(g types.GeneratorArgs) bool { return g.Behavior == "merge" || g.Behavior == "replace" }

// generator stages the files of a ConfigMap or Secret. These are often kept out of git, so one that is missing is no failure.
func (f *folder) generator(g types.GeneratorArgs, spot func() resource.Spot) types.GeneratorArgs {
	f.generators = append(f.generators, named{g.Name, spot})
	stage := func(written, otherwise string) string {
		real, err := f.locate(written)
		var data []byte
		if err == nil {
			data, err = f.tree.ReadFile(real)
			f.use(real)
		}
		if err != nil {
			message := fmt.Sprintf("%s is not in the repository, so what %s holds is unknown", written, g.Name)
			f.out.Findings = append(f.out.Findings, unknown.Note(spot(), message, "generate the file first"))
			data, f.unsureOf = []byte(otherwise), append(f.unsureOf, g.Name)
		}
		return f.write(named{written, spot}, string(data))
	}
	sources := types.KvPairSources{LiteralSources: g.LiteralSources}
	for _, source := range g.FileSources {
		key, written, hasKey := strings.Cut(source, "=")
		if !hasKey {
			key, written = path.Base(source), source
		}
		sources.FileSources = append(sources.FileSources, cmp.Or(key, "-")+"="+stage(written, "unknown"))
	}
	for _, written := range append(slices.Clip(g.EnvSources), g.EnvSource) {
		if written != "" {
			sources.EnvSources = append(sources.EnvSources, stage(written, ""))
		}
	}
	g.KvPairSources = sources
	return g
}
