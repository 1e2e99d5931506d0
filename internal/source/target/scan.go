package target

import (
	"cmp"
	"errors"
	"path"
	"slices"
	"strings"

	"telltale/internal/base/finding"
	"telltale/internal/base/parallel"
	"telltale/internal/model/resource"
	"telltale/internal/source/files"
	"telltale/internal/source/gitops"
	"telltale/internal/source/kustomize"
	"telltale/internal/source/manifest"
	"telltale/internal/source/repo"
	"telltale/internal/source/unknown"
)

// finder holds what one call of Find has learnt.
type finder struct {
	Options
	namespaceGiven bool
	paths          []Path
	builders       map[*repo.Tree]*kustomize.Builder
	parsed         map[parseKey]parsed
	// taken are the files and folders that are part of some unit already.
	taken map[place]bool
	// unused may turn out to be taken yet.
	unused []place
	// selfManaged are the roots that deploy themselves, and so describe a whole cluster.
	selfManaged map[*unit]bool
}

// place is a real name in a tree.
type place struct {
	tree *repo.Tree
	name string
}

func newFinder(paths []Path, opts Options) *finder {
	f := &finder{
		Options: opts, paths: slices.Clone(paths), builders: map[*repo.Tree]*kustomize.Builder{},
		parsed: map[parseKey]parsed{}, taken: map[place]bool{}, selfManaged: map[*unit]bool{},
	}
	f.namespaceGiven, f.Namespace = f.Namespace != "", cmp.Or(f.Namespace, "default")
	for _, p := range paths {
		if p.Tree != nil && f.builders[p.Tree] == nil {
			f.builders[p.Tree] = kustomize.NewBuilder(p.Tree, f.Namespace)
		}
	}
	return f
}

func (f *finder) take(t *repo.Tree, names ...string) {
	for _, name := range names {
		f.taken[place{t, name}] = true
	}
}

func (f *finder) unusedNames() (names []string) {
	for _, p := range f.unused {
		if !f.taken[p] {
			names = append(names, p.tree.Show(p.name))
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

// listing is what a PATH holds.
type listing struct {
	*Path
	dir   string // "" for a file
	files []repo.Entry
	// These have the real names of the folders. Each chart has the values files that it is kept with.
	kustomizations []string
	charts         map[string][]string
}

// scan returns the units that the paths hold, in the order in which kubectl would apply them.
func (f *finder) scan() (units []*unit) {
	listings := make([]listing, len(f.paths))
	for i := range f.paths {
		listings[i] = f.list(&f.paths[i])
	}
	// Each step takes the files that it is made of, so that the later steps pass them over.
	found := make([][]*unit, len(listings))
	for _, step := range []func(listing) []*unit{f.fluxClusters, f.overlays, f.charts, f.plainFiles} {
		for i, l := range listings {
			found[i] = append(found[i], step(l)...)
		}
	}
	for _, some := range found {
		slices.SortStableFunc(some, func(a, b *unit) int { return slices.Compare(a.steps, b.steps) })
		units = append(units, some...)
	}
	return units
}

func (f *finder) list(p *Path) listing {
	l := listing{Path: p}
	switch {
	case p.Tree == nil:
		return l
	case p.Tree.IsDir(p.Name):
		l.dir = p.Name
		l.files = p.Tree.Walk(p.Name, func(name string, _ bool) bool {
			return files.Hidden(path.Base(name)) || f.Skip != nil && f.Skip(p.Tree, name)
		})
	default:
		real, err := p.Tree.Real(p.Name)
		l.files = []repo.Entry{{Name: p.Name, Real: real, Err: err}}
	}
	if f.NoBuild {
		return l
	}
	l.findCharts()
	for _, entry := range l.files {
		if kustomize.IsFileName(entry.Name) && kustomize.FileIn(p.Tree, path.Dir(entry.Name)) == entry.Name && !l.inChart(entry.Real) {
			l.kustomizations = append(l.kustomizations, l.folderOf(entry))
		}
	}
	return l
}

// folderOf returns the real name of the folder in which the walk met a file.
func (l listing) folderOf(entry repo.Entry) string {
	real, _ := l.Tree.Real(path.Dir(entry.Name)) // the walk has been there
	return real
}

func (l listing) newUnit(kind unitKind, at string) *unit {
	u := &unit{kind: kind, from: l.Path, at: at, name: l.Name}
	if u.root = u; l.Tree != nil {
		u.name = l.Tree.Show(at)
	}
	if at != l.Name {
		u.steps = strings.Split(strings.TrimPrefix(at, l.Name+"/"), "/")
	}
	return u
}

// fluxClusters finds the folders that Flux was bootstrapped from, and those that have its objects in a folder named clusters.
func (f *finder) fluxClusters(l listing) (units []*unit) {
	var dirs []string
	for _, entry := range l.files {
		steps := strings.Split(entry.Real, "/")
		i := slices.Index(steps, "clusters") + 2
		if strings.HasPrefix(path.Base(entry.Real), "gotk-") && path.Base(path.Dir(entry.Real)) == "flux-system" {
			i = len(steps) - 2
		} else if i == 1 || i != len(steps)-1 || !files.IsManifest(entry.Real) || !hasFluxKustomization(l.Tree, entry.Real) {
			continue
		}
		if dir := path.Join(".", path.Join(steps[:i]...)); !f.NoBuild && l.dir != "" && repo.Within(dir, l.dir) {
			dirs = append(dirs, dir)
		}
	}
	for _, dir := range slices.Compact(slices.Sorted(slices.Values(dirs))) {
		if isBase := path.Base(dir) == "base" || path.Base(dir) == "common"; !isBase && !f.taken[place{l.Tree, dir}] {
			u := l.newUnit(fluxCluster, dir)
			out := gitops.Follower{Tree: l.Tree, Builder: f.builders[l.Tree]}.Path(dir)
			out.Inherit(manifest.Output{Tools: []string{"Flux"}})
			units = append(units, f.built(u, out))
		}
	}
	return units
}

func hasFluxKustomization(t *repo.Tree, name string) bool {
	data, _ := t.ReadFile(name) // a file that cannot be read is reported later
	return strings.Contains(string(data), "kustomize.toolkit.fluxcd.io/v")
}

func (f *finder) built(u *unit, out manifest.Output) *unit {
	f.read(u, out, "")
	f.take(u.from.Tree, u.used...)
	return u
}

// overlays builds each kustomization that no other includes.
func (f *finder) overlays(l listing) (units []*unit) {
	builder, included, alone := f.builders[l.Tree], map[string]bool{}, map[string]bool{}
	for _, dir := range l.kustomizations {
		outline := builder.Outline(dir)
		alone[dir] = outline.StandsAlone
		for _, other := range outline.Includes {
			included[other] = true
		}
	}
	// The second round is for those that are included only by what is never built, such as each other.
	for _, wanted := range []bool{false, true} {
		for _, dir := range l.kustomizations {
			if included[dir] == wanted && alone[dir] && !f.taken[place{l.Tree, dir}] {
				units = append(units, f.built(l.newUnit(build, dir), builder.Build(dir)))
			}
		}
	}
	for _, dir := range l.kustomizations {
		if !f.taken[place{l.Tree, dir}] {
			f.unused = append(f.unused, place{l.Tree, dir})
			f.take(l.Tree, slices.DeleteFunc(builder.Parts(dir), func(name string) bool { return name == dir })...)
		}
	}
	return units
}

// plainFiles reads the files that are left.
func (f *finder) plainFiles(l listing) (units []*unit) {
	if l.Tree == nil {
		u := l.newUnit(namedFile, l.Name)
		f.readFile(u, l.Data)
		return slices.DeleteFunc([]*unit{u}, (*unit).isEmpty)
	}
	managed := f.managedFolders(l)
	for _, entry := range l.files {
		name := cmp.Or(entry.Real, entry.Name)
		mayBeFolder := entry.Err != nil && (path.Ext(name) == "" || l.Tree.IsDir(name) || errors.Is(entry.Err, repo.ErrSubmodule))
		if f.taken[place{l.Tree, name}] || l.dir != "" && !files.IsManifest(entry.Name) && !mayBeFolder || l.isChartFile(name) {
			continue
		}
		u := l.newUnit(plainFile, entry.Name)
		if u.used = []string{name}; l.dir == "" {
			u.kind = namedFile
		}
		if entry.Err != nil {
			u.cannotRead(entry.Err)
		}
		units = append(units, u)
		if !managed[path.Dir(name)] {
			f.take(l.Tree, name)
		}
	}
	parallel.Each(len(units), func(i int) {
		if u := units[i]; len(u.findings) > 0 {
			return
		} else if data, err := l.Tree.ReadFile(u.at); err != nil {
			u.cannotRead(err)
		} else {
			f.readFile(u, data)
		}
	})
	return slices.DeleteFunc(units, func(u *unit) bool {
		isLeftOver := managed[path.Dir(u.used[0])] && !u.configuresMesh() && len(u.deployers) == 0
		if isLeftOver && !u.isEmpty() {
			f.unused = append(f.unused, place{l.Tree, u.used[0]})
		}
		return isLeftOver || u.isEmpty()
	})
}

// managedFolders are those of kustomizations, and those below one that hold some of its files. What else they hold is not applied.
func (f *finder) managedFolders(l listing) map[string]bool {
	managed := map[string]bool{}
	for _, dir := range l.kustomizations {
		managed[dir] = l.dir != "" && !f.builders[l.Tree].Outline(dir).OnlyGenerates
	}
	for _, entry := range l.files {
		dir := path.Dir(entry.Real)
		isUsed := f.taken[place{l.Tree, entry.Real}] || path.Base(dir) == "patches"
		if _, known := managed[dir]; !known && managed[path.Dir(dir)] && isUsed && l.charts[dir] == nil {
			managed[dir] = true
		}
	}
	return managed
}

// configuresMesh reports whether a unit is a file for istioctl or for istiod's chart, which no kustomization would list.
func (u *unit) configuresMesh() bool {
	isOther := func(o *resource.Object) bool { return o.Kind != "IstioOperator" && o.Kind != "IstiodValues" }
	return u.kind == plainFile && len(u.objects) > 0 && !slices.ContainsFunc(u.objects, isOther)
}

func (u *unit) cannotRead(err error) {
	if !errors.Is(err, repo.ErrOutside) {
		u.findings = []finding.Finding{files.CannotRead(u.name, err)}
		return
	}
	at := manifest.WholeFile(u.from.Tree, u.at)
	u.findings = []finding.Finding{unknown.Note(at, "the link "+u.name+" leads out of the repository, so it is not read",
		"give what it leads to as one more PATH, or name a higher folder with --root")}
	u.unknown.Open(unknown.Everywhere)
}
