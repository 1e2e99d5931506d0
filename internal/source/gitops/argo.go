package gitops

import (
	"cmp"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/gobwas/glob"
	"sigs.k8s.io/kustomize/api/types"

	"telltale/internal/model/resource"
	"telltale/internal/model/resource/tree"
	"telltale/internal/source/helm"
	"telltale/internal/source/kustomize"
	"telltale/internal/source/manifest"
	"telltale/internal/source/repo"
)

// The name and the address by which Argo CD knows the cluster that it runs in.
const (
	ownCluster = "in-cluster"
	ownServer  = "https://kubernetes.default.svc"
)

type applicationSpec struct {
	Source      *argoSource
	Sources     []argoSource
	Destination struct{ Server, Name, Namespace string }
	SyncPolicy  struct {
		ManagedNamespaceMetadata *struct{ Labels, Annotations map[string]string }
	}
}

type argoSource struct {
	RepoURL, Path, Chart, TargetRevision, Ref string

	Helm struct {
		ReleaseName, Values     string
		ValueFiles              []string
		IgnoreMissingValueFiles bool
		Parameters              []struct {
			Name, Value string
			ForceString bool
		}
	}
	Kustomize struct {
		NamePrefix, NameSuffix, Namespace string
		CommonLabels, CommonAnnotations   map[string]string
		LabelWithoutSelector              bool
		Images, Components                []string
		Patches                           []types.Patch
	}
	Directory struct {
		Recurse          bool
		Include, Exclude string
	}
	Plugin *json.RawMessage
}

// application is an Application while its sources are built.
type application struct {
	Follower
	object
	spec applicationSpec
	Deployment
}

func (f Follower) application(o object) []Deployment {
	a := &application{Follower: f, object: o, spec: specOf[applicationSpec](o.Object)}
	destination := a.spec.Destination
	a.Deployment = Deployment{Name: o.Name, Cluster: f.clusterName(destination.Name, destination.Server), Namespace: destination.Namespace}
	for i, source := range a.spec.Sources {
		a.addSource(source, tree.Index("spec.sources", i))
	}
	if a.spec.Source != nil && len(a.spec.Sources) == 0 {
		a.addSource(*a.spec.Source, "spec.source")
	}
	a.addNamespace()
	return []Deployment{a.Deployment}
}

// clusterName gives a destination one name, whether it is written as a name or as an address.
func (f Follower) clusterName(name, server string) string {
	for _, c := range f.clusters() {
		if name == "" && c.server == server {
			name = c.name
		}
	}
	if name = cmp.Or(name, server); name == ownCluster || strings.HasPrefix(name, ownServer) {
		return ""
	}
	return name
}

func (f Follower) originOf(url string) origin {
	if f.Tree != nil && repositoryName(url) == strings.ToLower(f.Tree.Name()) {
		return thisRepository
	}
	return undecided
}

func (a *application) addSource(source argoSource, field string) {
	if source.Chart != "" {
		release, isWhole := a.release(source, field, "", "")
		remote := helm.RemoteChart{Chart: source.Chart, Version: source.TargetRevision, Repository: source.RepoURL}
		a.addChart(helm.Remote(remote, release, a.at(field+".chart")), isWhole)
		return
	}
	if source.Path == "" && source.Ref != "" { // it only lends its files to the other sources
		return
	}
	top, found := a.top(source.Path, a.originOf(source.RepoURL))
	if !found {
		// The name of the repository is too little to go on for calling the path a mistake.
		a.notHere(&a.Deployment, a.at(field+".path"), source.Path, source.RepoURL, undecided, a.spec.Destination.Namespace)
		return
	}
	dir, _ := a.Tree.Real(path.Join(top, source.Path)) // top has found it
	a.Deployment.Path = cmp.Or(a.Deployment.Path, dir)
	a.Inherit(manifest.Output{Tools: []string{"Argo CD"}})
	switch {
	case source.Plugin != nil:
		a.Note(a.at(field+".plugin"), "a plugin of Argo CD builds "+source.Path+", and is not run", manifest.RenderIt)
		a.Open = append(a.Open, a.spec.Destination.Namespace)
	case helm.IsChart(a.Tree, dir) && kustomize.FileIn(a.Tree, dir) == "":
		release, isWhole := a.release(source, field, top, dir)
		release.Values = append(release.Values, a.Values...)
		a.addChart(helm.Render(a.Tree, dir, release), isWhole)
	case kustomize.FileIn(a.Tree, dir) != "":
		a.Add(a.apply(a.Builder.Build(dir), source.overlay(), dir, manifest.Below(a.Source.Find, field+".kustomize")))
	default:
		a.Add(a.folder(dir, source.wants(dir), false))
	}
}

func (a *application) addChart(out manifest.Output, isWhole bool) {
	if !isWhole {
		out.DoubtAll(fmt.Sprintf("some values of %s are unknown", a.Ref))
	}
	a.Add(out)
}

func (s argoSource) overlay() types.Kustomization {
	options := s.Kustomize
	k := types.Kustomization{
		NamePrefix: options.NamePrefix, NameSuffix: options.NameSuffix, Namespace: options.Namespace,
		CommonAnnotations: options.CommonAnnotations, Components: options.Components, Patches: options.Patches,
	}
	if !options.LabelWithoutSelector {
		k.CommonLabels = options.CommonLabels
	} else if len(options.CommonLabels) > 0 {
		k.Labels = []types.Label{{Pairs: options.CommonLabels}}
	}
	for _, written := range options.Images { // [OLD=]NAME[:TAG][@DIGEST]
		old, image, isRenamed := strings.Cut(written, "=")
		if !isRenamed {
			image = written
		}
		var next types.Image
		next.NewName, next.Digest, _ = strings.Cut(image, "@")
		if colon := strings.LastIndex(next.NewName, ":"); colon > strings.LastIndex(next.NewName, "/") {
			next.NewName, next.NewTag = next.NewName[:colon], next.NewName[colon+1:]
		}
		if next.Name = next.NewName; isRenamed {
			next.Name = old
		}
		k.Images = append(k.Images, next)
	}
	return k
}

// wants returns the test for the files and folders that a source of plain manifests takes.
func (s argoSource) wants(dir string) func(name string, isDir bool) bool {
	return func(name string, isDir bool) bool {
		if isDir {
			return s.Directory.Recurse
		}
		name = strings.TrimPrefix(name, dir+"/")
		return matches(cmp.Or(s.Directory.Include, "*"), name) && (s.Directory.Exclude == "" || !matches(s.Directory.Exclude, name))
	}
}

// matches takes a pattern that does not compile to match nothing. Without separators, * matches slashes too.
func matches(pattern, name string, separators ...rune) bool {
	compiled, err := glob.Compile(pattern, separators...)
	return err == nil && compiled.Match(name)
}

// release gathers the values of a chart in the order in which Argo CD applies them. The folders are "" if the chart is remote.
func (a *application) release(source argoSource, field, top, dir string) (release helm.Release, isWhole bool) {
	field += ".helm"
	release = helm.Release{Name: cmp.Or(source.Helm.ReleaseName, a.Object.Name), Namespace: cmp.Or(a.spec.Destination.Namespace, "default")}
	environment := strings.NewReplacer(
		"$ARGOCD_APP_NAMESPACE", release.Namespace, "${ARGOCD_APP_NAMESPACE}", release.Namespace,
		"$ARGOCD_APP_NAME", a.Object.Name, "${ARGOCD_APP_NAME}", a.Object.Name,
	)
	isWhole = true
	for i, written := range source.Helm.ValueFiles {
		at := a.at(tree.Index(field+".valueFiles", i))
		name, isLocal := a.valuesPath(environment.Replace(written), top, dir)
		switch {
		case source.Helm.IgnoreMissingValueFiles && !strings.Contains(written, "${") && a.Tree != nil && !a.Tree.IsFile(name):
		case !isLocal:
			a.Note(at, written+" is not in this repository, so its values are unknown", "give them with --values")
			isWhole = false
		default:
			release.Values = append(release.Values, a.valuesFile(&a.Deployment, at, written, name)...)
			isWhole = isWhole && a.Tree.IsFile(name)
		}
	}
	if inline := a.text(field + ".valuesObject"); inline != "" {
		release.Values = append(release.Values, helm.ValuesIn(inline, manifest.Below(a.Source.Find, field+".valuesObject")))
	} else if source.Helm.Values != "" {
		release.Values = append(release.Values, helm.ValuesIn(source.Helm.Values, manifest.Below(a.Source.Find, field+".values")))
	}
	for i, parameter := range source.Helm.Parameters {
		value := environment.Replace(parameter.Value)
		if isList := strings.HasPrefix(value, "{"); !isList {
			value = strings.ReplaceAll(strings.ReplaceAll(value, `\,`, ","), ",", `\,`)
		}
		at := a.at(tree.Index(field+".parameters", i) + ".value")
		release.Values = append(release.Values, helm.Set(parameter.Name+"="+value, parameter.ForceString, at))
	}
	return release, isWhole
}

// valuesPath returns the name of a values file. It starts from the chart, from the top if it has a leading slash, or
// from another source if it starts with $ and that source's ref.
func (a *application) valuesPath(written, top, dir string) (name string, isLocal bool) {
	first, rest, _ := strings.Cut(written, "/")
	if i := slices.IndexFunc(a.spec.Sources, func(s argoSource) bool { return s.Ref != "" && "$"+s.Ref == first }); i >= 0 {
		top, isLocal = a.top(rest, a.originOf(a.spec.Sources[i].RepoURL))
		return path.Join(top, rest), isLocal
	}
	if first == "" {
		return path.Join(top, rest), dir != ""
	}
	return path.Join(dir, written), dir != "" && repo.Within(path.Join(dir, written), top)
}

// addNamespace makes the Namespace that Argo CD would create with labels, which may turn injection on.
func (a *application) addNamespace() {
	metadata := a.spec.SyncPolicy.ManagedNamespaceMetadata
	if metadata == nil || a.spec.Destination.Namespace == "" {
		return
	}
	text := fmt.Sprintf(`{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": %s, "labels": %s, "annotations": %s}}`,
		encode(a.spec.Destination.Namespace), encode(metadata.Labels), encode(metadata.Annotations))
	blame := func(field string, ofKey bool) resource.Spot {
		return a.Source.Find("spec.syncPolicy.managedNamespaceMetadata"+strings.TrimPrefix(field, "metadata"), ofKey)
	}
	a.Docs = slices.Insert(slices.Clone(a.Docs), 0, &manifest.Doc{Text: text, Blame: blame})
}

func encode[T any](value T) string {
	text, _ := json.Marshal(value) // it holds only what was decoded from JSON
	return string(text)
}
