package gitops

import (
	"cmp"
	"encoding/json"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"telltale/internal/model/resource"
	"telltale/internal/model/resource/tree"
	"telltale/internal/source/files"
)

// generator has the generators of an ApplicationSet that need nothing but the repository.
type generator struct {
	List     *struct{ Elements []parameters }
	Git      *gitGenerator
	Clusters *struct {
		Selector metav1.LabelSelector
		Values   json.RawMessage
	}
	Matrix *struct{ Generators []json.RawMessage }
	Merge  *struct {
		Generators []json.RawMessage
		MergeKeys  []string
	}
	Selector *metav1.LabelSelector
}

type gitGenerator struct {
	RepoURL, PathParamPrefix string
	Directories, Files       []pathPattern
	Values                   json.RawMessage
}

type pathPattern struct {
	Path    string
	Exclude bool
}

// generate returns the parameters of each Application that a generator, given as JSON, makes.
func (s *applicationSet) generate(text, field string) (all []parameters) {
	var g generator
	_ = json.Unmarshal([]byte(text), &g) // one that cannot be read counts as unknown
	switch {
	case g.List != nil:
		all = g.List.Elements
	case g.Git != nil:
		all = s.withValues(s.fromGit(*g.Git, field), g.Git.Values)
	case g.Clusters != nil:
		all = s.withValues(s.fromClusters(g.Clusters.Selector), g.Clusters.Values)
	case g.Matrix != nil && len(g.Matrix.Generators) == 2:
		all = s.product(string(g.Matrix.Generators[0]), string(g.Matrix.Generators[1]), field)
	case g.Merge != nil && len(g.Merge.Generators) > 0:
		all = s.generate(string(g.Merge.Generators[0]), field)
		for _, next := range g.Merge.Generators[1:] {
			for _, more := range s.generate(string(next), field) {
				if i := slices.IndexFunc(all, func(base parameters) bool { return agree(base, more, g.Merge.MergeKeys) }); i >= 0 {
					all[i] = overlaid(all[i], more)
				}
			}
		}
	default:
		s.unknown(field, "this generator asks something other than the repository")
	}
	return slices.DeleteFunc(all, func(p parameters) bool { return g.Selector != nil && !selects(*g.Selector, flatten(p)) })
}

func selects(selector metav1.LabelSelector, set map[string]string) bool {
	parsed, err := metav1.LabelSelectorAsSelector(&selector)
	return err == nil && parsed.Matches(labels.Set(set))
}

// product runs the second generator for each result of the first, whose parameters it may use.
func (s *applicationSet) product(first, second, field string) (all []parameters) {
	for _, outer := range s.generate(first, field) {
		text := second
		if filled, err := s.fill(second, outer); err == nil && !strings.Contains(filled, "${") {
			text = filled
		}
		for _, inner := range s.generate(text, field) {
			if all = append(all, overlaid(inner, outer)); len(all) > mostApplications {
				return all
			}
		}
	}
	return all
}

// withValues adds a generator's own values, which may use its parameters.
func (s *applicationSet) withValues(all []parameters, values json.RawMessage) []parameters {
	for _, given := range all {
		var own parameters
		if filled, err := s.fill(string(values), given); err == nil && json.Unmarshal([]byte(filled), &own) == nil && own != nil {
			given["values"] = own
		}
	}
	return all
}

// cluster is one that Argo CD can deploy to.
type cluster struct {
	name, server        string
	labels, annotations map[string]string
}

// ClusterLabel marks a Secret, with the value "cluster", as one that describes a cluster to Argo CD.
const ClusterLabel = "argocd.argoproj.io/secret-type"

func (f Follower) clusters() (all []cluster) {
	for _, o := range f.Clusters {
		if secret := resource.Spec[*corev1.Secret](o); secret != nil {
			all = append(all, cluster{cmp.Or(string(secret.Data["name"]), o.Name), string(secret.Data["server"]), o.Labels, o.Annotations})
		}
	}
	return all
}

// fromClusters goes by the Secrets in the repository. If none is selected, one cluster that is unknown stands for them all.
func (s *applicationSet) fromClusters(selector metav1.LabelSelector) (all []parameters) {
	selected := slices.DeleteFunc(s.clusters(), func(c cluster) bool { return !selects(selector, c.labels) })
	if len(selected) == 0 {
		selected = []cluster{{name: "${cluster}", server: ownServer, labels: selector.MatchLabels}}
	}
	for _, c := range selected {
		all = append(all, parameters{
			"name": c.name, "nameNormalized": strings.ReplaceAll(c.name, "_", "-"), "server": c.server,
			"metadata": parameters{"labels": c.labels, "annotations": c.annotations},
		})
	}
	return all
}

func (s *applicationSet) fromGit(g gitGenerator, field string) (all []parameters) {
	patterns, wantsFiles := slices.Concat(g.Directories, g.Files), len(g.Files) > 0
	for _, pattern := range patterns {
		if pattern.Exclude {
			continue
		}
		fixed := pattern.Path
		if wildcard := strings.IndexAny(fixed, "*?[{"); wildcard >= 0 {
			fixed = path.Dir(fixed[:wildcard] + "x")
		}
		top, found := s.top(fixed, s.originOf(g.RepoURL))
		if !found {
			s.unknown(field, pattern.Path+" of "+g.RepoURL+" is not in this repository")
			continue
		}
		for _, name := range s.namesBelow(path.Join(top, fixed), wantsFiles) {
			inRepo := strings.TrimPrefix(name, top+"/")
			excludes := func(p pathPattern) bool { return p.Exclude && p.matches(inRepo, wantsFiles) }
			if pattern.matches(inRepo, wantsFiles) && !slices.ContainsFunc(patterns, excludes) {
				all = append(all, s.fromPath(g, name, inRepo, wantsFiles)...)
			}
		}
	}
	return all
}

// matches lets * match slashes in the path of a file, as Argo CD does by default.
func (p pathPattern) matches(name string, isFile bool) bool {
	if isFile {
		return matches(path.Clean(p.Path), name) || matches(strings.ReplaceAll(path.Clean(p.Path), "**/", ""), name)
	}
	return matches(path.Clean(p.Path), name, '/')
}

// namesBelow lists the files, or the folders, at or below a name.
func (s *applicationSet) namesBelow(name string, wantsFiles bool) []string {
	folders := []string{name}
	entries := s.Tree.Walk(name, func(name string, isDir bool) bool {
		hidden := files.Hidden(path.Base(name))
		if isDir && !hidden {
			folders = append(folders, name)
		}
		return hidden && isDir
	})
	if !wantsFiles {
		return folders
	}
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name)
	}
	return names
}

// fromPath returns the parameters for a folder, or for each mapping in a file.
func (s *applicationSet) fromPath(g gitGenerator, name, inRepo string, isFile bool) (all []parameters) {
	dir, about := inRepo, parameters{}
	contents := []parameters{{}}
	if isFile {
		dir, contents = path.Dir(inRepo), s.readParameters(name)
		about["filename"], about["filenameNormalized"] = path.Base(inRepo), normalize(path.Base(inRepo))
	}
	about["path"], about["segments"] = dir, strings.Split(dir, "/")
	about["basename"], about["basenameNormalized"] = path.Base(dir), normalize(path.Base(dir))
	own := parameters{"path": about}
	if g.PathParamPrefix != "" {
		own = parameters{g.PathParamPrefix: own}
	}
	for _, content := range contents {
		all = append(all, overlaid(content, own))
	}
	return all
}

func (s *applicationSet) readParameters(name string) (all []parameters) {
	docs, _ := s.Builder.Docs(name) // one that cannot be read makes no Application
	for _, d := range docs {
		if root := d.Root(); root.Is(tree.Map) {
			root = &tree.Node{Kind: tree.List, Children: []tree.Node{*root}}
			_ = json.Unmarshal(root.JSON(), &all) // it is a list of mappings
		} else if root.Is(tree.List) {
			_ = json.Unmarshal(root.JSON(), &all) // an item that is no mapping gives no parameters
		}
	}
	return all
}
