// Package gitops follows what Flux and Argo CD would deploy from a repository: Kustomizations, HelmReleases,
// Applications and ApplicationSets.
//
// It builds each one's path with its values, namespace and variables. What comes from elsewhere gets a note.
package gitops

import (
	"encoding/json"
	"path"
	"slices"
	"strings"

	"telltale/internal/base/finding"
	"telltale/internal/model/resource"
	"telltale/internal/model/resource/tree"
	"telltale/internal/source/files"
	"telltale/internal/source/helm"
	"telltale/internal/source/kustomize"
	"telltale/internal/source/manifest"
	"telltale/internal/source/repo"
	"telltale/internal/source/unknown"
)

// Deployment is what one Kustomization, HelmRelease or Application puts in a cluster.
type Deployment struct {
	manifest.Output
	Name string
	// Path is the folder that it is built from, or "" if it is remote.
	Path string
	// Cluster is "" for the cluster that holds the object itself.
	Cluster string
	// Namespace is that of the objects that name none, or "".
	Namespace string
}

// Follower follows objects to the paths of one repository.
type Follower struct {
	// Tree and Builder are nil for objects that came from no repository.
	Tree    *repo.Tree
	Builder *kustomize.Builder
	// Dir is the folder of the file that has the objects, and Top is the PATH that the user gave.
	Dir, Top string
	// RunsCluster is set if the objects come from the folder that Flux runs a cluster from, so that its source is surely this repository.
	RunsCluster bool
	// Lookup finds another object of the cluster. Its second result is set if the object may really differ.
	Lookup func(finding.Ref) (o *resource.Object, doubted bool)
	// Clusters are the Secrets with which Argo CD knows its clusters.
	Clusters []*resource.Object
	// Variables and Values are the user's, and win over those of the repository.
	Variables map[string]string
	Values    []helm.Values
}

var followers = map[string]func(Follower, object) []Deployment{
	"kustomize.toolkit.fluxcd.io/Kustomization": Follower.kustomization,
	"helm.toolkit.fluxcd.io/HelmRelease":        Follower.helmRelease,
	"argoproj.io/Application":                   Follower.application,
	"argoproj.io/ApplicationSet":                Follower.applicationSet,
}

func kindOf(o *resource.Object) string { return path.Dir(o.APIVersion) + "/" + o.Kind }

// Deploys reports whether an object is one to follow.
func Deploys(o *resource.Object) bool { return followers[kindOf(o)] != nil }

// Follow builds what an object deploys.
func (f Follower) Follow(o *resource.Object) []Deployment {
	root, _, err := tree.Parse(string(o.JSON))
	if err != nil {
		return nil
	}
	deployer := object{o, root}
	deployments := followers[kindOf(o)](f, deployer)
	for i, d := range deployments {
		if isRemote := d.Path == "" && d.Incomplete; isRemote {
			setting := unknown.Setting{Of: o.Ref, Text: deployer.text("spec"), At: deployer.at("spec").Position}
			deployments[i].Settings = append(slices.Clip(d.Settings), setting)
		}
	}
	return deployments
}

// object is one that deploys others.
type object struct {
	*resource.Object
	root *tree.Node
}

func (o object) at(field string) resource.Spot { return o.Source.Find(field, false) }

// text returns the JSON of a field, or "" if it is not written.
func (o object) text(field string) string {
	if n, rest := o.root.Find(field); rest == "" && n.Kind != tree.Null {
		return string(n.JSON())
	}
	return ""
}

// specOf decodes an object's spec. A field of the wrong type is left out: its controller's schema is not ours to check.
func specOf[T any](o *resource.Object) T {
	var whole struct{ Spec T }
	if o != nil {
		_ = json.Unmarshal(o.JSON, &whole)
	}
	return whole.Spec
}

// origin is what is known of the repository that a path is in.
type origin int

const (
	undecided origin = iota
	thisRepository
	anotherRepository
)

// top returns the folder that a path starts from, if the path is in this repository. That is normally the top of the
// repository, but may be the PATH or a folder above the object, since a repo may be kept inside another.
func (f Follower) top(written string, from origin) (top string, found bool) {
	isWhole := path.Clean("/"+written) == "/" // every repository has that
	if f.Tree == nil || from == anotherRepository || isWhole && from != thisRepository {
		return "", false
	}
	tops := []string{"."}
	isTelling := from == thisRepository || strings.Contains(path.Clean(written), "/") // a name such as dev may be anywhere
	for dir := f.Dir; dir != "." && !isWhole && isTelling; dir = path.Dir(dir) {
		tops = slices.Insert(tops, 1, dir)
	}
	if !isWhole && repo.Within(f.Dir, f.Top) {
		tops = slices.Insert(tops, 0, f.Top)
	}
	for _, top := range tops {
		if _, err := f.Tree.Real(path.Join(top, written)); err == nil {
			return top, true
		}
	}
	return "", false
}

// repositoryName returns the last part of a git URL, which a fork and a mirror keep.
func repositoryName(url string) string {
	return strings.ToLower(strings.TrimSuffix(path.Base(strings.ReplaceAll(url, ":", "/")), ".git"))
}

// folder returns the manifests of a folder that has no kustomization. With intoKustomizations, a folder below it that has
// one is built. Otherwise it is read like any other.
func (f Follower) folder(dir string, wanted func(name string, isDir bool) bool, intoKustomizations bool) (out manifest.Output) {
	out.Used = []string{dir}
	skip := func(name string, isDir bool) bool {
		if files.Hidden(path.Base(name)) || !wanted(name, isDir) {
			return true
		}
		if real, err := f.Tree.Real(name); err == nil && isDir && intoKustomizations && kustomize.FileIn(f.Tree, real) != "" {
			out.Add(f.Builder.Build(real))
			return true
		}
		return !isDir && !files.IsManifest(name)
	}
	for _, entry := range f.Tree.Walk(dir, skip) {
		docs, err := f.Builder.Docs(entry.Name)
		if err != nil {
			at := manifest.WholeFile(f.Tree, entry.Name)
			out.Lacks(f.Tree, at, at.File, entry.Name, err)
			continue
		}
		for _, d := range docs {
			if manifest.Plausible(d.Text) {
				out.Docs, out.Used = append(out.Docs, d), append(out.Used, entry.Real)
			}
		}
	}
	return out
}
