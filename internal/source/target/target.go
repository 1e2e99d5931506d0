// Package target finds what a repo deploys, as sets of objects that are to be checked together.
//
// It works in three steps. The finder turns the paths into units: a cluster of Flux, an overlay, a chart with its values,
// or a plain file. A base, a patch or any other part of a unit is not a unit itself. Then it follows each Flux and
// Argo CD object to the unit that it deploys. Last, it groups the units into targets, and keeps alternatives apart.
package target

import (
	"telltale/internal/base/finding"
	"telltale/internal/model/resource"
	"telltale/internal/source/helm"
	"telltale/internal/source/repo"
	"telltale/internal/source/unknown"
)

// Target is a set of objects that are deployed together, such as an overlay or all that one cluster runs.
type Target struct {
	// Name is a path that the user would know it by. Key is the same without the PATH that was given, so that the
	// targets of two copies of a repo can be paired.
	Name, Key string
	// Tools are those that build it, such as Kustomize. There are none for plain files.
	Tools []string
	// Parts are the overlays and charts that it has, other than what they deploy in turn.
	Parts []string
	// Assumed says, for each part that names no namespace, which one the rest of the input has shown.
	Assumed []string
	// Sample is set for what is kept in a folder of examples or tests.
	Sample bool
	// Update has the objects. Its Unreadable also has the failed builds and the notes on what is unknown.
	resource.Update
	Unknown unknown.Set
}

// Path is a PATH that the user gave.
type Path struct {
	// Tree is nil for standard input and other streams, whose content is in Data.
	Tree *repo.Tree
	// Name is the path's name in the tree, or what to call the stream.
	Name string
	Data []byte
}

func (p Path) shown() string {
	if p.Tree == nil {
		return p.Name
	}
	return p.Tree.Show(p.Name)
}

// Options say what to look for, and what to build it with.
type Options struct {
	// Namespace is that of objects that name none. If it is "", it is default, or for a build what the input points to.
	Namespace string
	// NoBuild reads every file as it is, into one target.
	NoBuild bool
	// Together makes one target of all that is found.
	Together bool
	// Skip reports whether a file or folder is to be passed over, unless something else names it. It may be nil.
	Skip func(t *repo.Tree, name string) bool

	// Release is the name of each chart's release, where nothing in the repo gives one.
	Release string
	// Values go over those of each chart. With any, a chart's other values files are no alternatives.
	Values    []helm.Values
	Variables map[string]string
}

// Found is the targets of some paths. There are none if the paths hold no manifest.
type Found struct {
	Targets []*Target
	// Unused are the manifests and kustomizations that nothing deploys, and that cannot be checked by themselves.
	Unused []string
}

// Find builds what the paths deploy.
func Find(paths []Path, opts Options) Found {
	f := newFinder(paths, opts)
	units := f.follow(f.scan())
	f.placeBuilds(units)
	return Found{Targets: f.group(units), Unused: f.unusedNames()}
}

// Refs names the target's objects, but for those that only stand for a remote chart.
func (t *Target) Refs() (refs []finding.Ref) {
	for _, o := range t.Upserts {
		if len(o.Releases) == 0 {
			refs = append(refs, o.Ref)
		}
	}
	return refs
}
