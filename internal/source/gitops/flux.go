package gitops

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/kustomize/api/types"

	"telltale/internal/base/finding"
	"telltale/internal/model/resource"
	"telltale/internal/source/kustomize"
	"telltale/internal/source/manifest"
	"telltale/internal/source/unknown"
)

// bootstrapName is the name and the namespace of the source from which Flux runs itself.
const bootstrapName = "flux-system"

// reference names a source, a ConfigMap or a Secret.
type reference struct {
	Kind, Name, Namespace string
	Optional              bool
	// These are for the values of a HelmRelease.
	ValuesKey, TargetPath string
}

func (r reference) in(namespace string) finding.Ref {
	return finding.Ref{Kind: r.Kind, Namespace: cmp.Or(r.Namespace, namespace), Name: r.Name}
}

// kubeConfig names another cluster to deploy to.
type kubeConfig struct{ SecretRef, ConfigMapRef reference }

func (k kubeConfig) cluster() string { return cmp.Or(k.SecretRef.Name, k.ConfigMapRef.Name) }

// fluxOverlay is the part of Kustomize that a Kustomization and a HelmRelease's post-renderer share.
type fluxOverlay struct {
	Patches []types.Patch
	Images  []types.Image
	// These two are from before v1, and hold patches as objects and not as text.
	PatchesStrategicMerge []json.RawMessage
	PatchesJSON6902       []struct {
		Patch  json.RawMessage
		Target *types.Selector
	}
}

func (o fluxOverlay) kustomization() types.Kustomization {
	k := types.Kustomization{Patches: o.Patches, Images: o.Images}
	for _, p := range o.PatchesStrategicMerge {
		k.PatchesStrategicMerge = append(k.PatchesStrategicMerge, types.PatchStrategicMerge(p))
	}
	for _, p := range o.PatchesJSON6902 {
		k.PatchesJson6902 = append(k.PatchesJson6902, types.Patch{Patch: string(p.Patch), Target: p.Target})
	}
	return k
}

type kustomizationSpec struct {
	fluxOverlay
	Path, TargetNamespace  string
	NamePrefix, NameSuffix string
	SourceRef              reference
	KubeConfig             kubeConfig
	Components             []string
	CommonMetadata         struct{ Labels map[string]string }
	PostBuild              *postBuild
}

type postBuild struct {
	Substitute     map[string]string
	SubstituteFrom []reference
}

// Needs returns the ConfigMaps and Secrets that an object takes variables or values from. Another object may deploy those.
func Needs(o *resource.Object) (refs []finding.Ref) {
	spec := specOf[struct {
		PostBuild  postBuild
		ValuesFrom []reference
	}](o)
	for _, r := range slices.Concat(spec.PostBuild.SubstituteFrom, spec.ValuesFrom) {
		refs = append(refs, r.in(o.Namespace))
	}
	return refs
}

// source returns a Flux source's URL if it is known, and whether it is this repository.
func (f Follower) source(ref finding.Ref) (url string, from origin) {
	urlOf := func(ref finding.Ref) string {
		o, _ := f.Lookup(ref)
		return specOf[struct{ URL string }](o).URL
	}
	url, own := urlOf(ref), urlOf(finding.Ref{Kind: "GitRepository", Namespace: bootstrapName, Name: bootstrapName})
	switch {
	case ref.Name == bootstrapName, url != "" && repositoryName(url) == repositoryName(own):
		return url, thisRepository
	case url != "" && own != "" && ref.Kind == "GitRepository":
		return url, anotherRepository
	}
	return url, undecided
}

func (f Follower) kustomization(o object) []Deployment {
	spec := specOf[kustomizationSpec](o.Object)
	d := Deployment{Name: o.Name, Cluster: spec.KubeConfig.cluster()}
	d.Tools = []string{"Flux"}
	url, from := f.source(spec.SourceRef.in(o.Namespace))
	top, found := f.top(spec.Path, from)
	if !found {
		f.notHere(&d, o.at("spec.path"), spec.Path, cmp.Or(url, spec.SourceRef.Kind+" "+spec.SourceRef.Name), from, spec.TargetNamespace)
		return []Deployment{d}
	}
	d.Path, _ = f.Tree.Real(path.Join(top, spec.Path)) // top has found it
	d.Add(f.Path(d.Path))

	k := spec.kustomization()
	k.Namespace, k.NamePrefix, k.NameSuffix, k.Components = spec.TargetNamespace, spec.NamePrefix, spec.NameSuffix, spec.Components
	if len(spec.CommonMetadata.Labels) > 0 {
		k.Labels = []types.Label{{Pairs: spec.CommonMetadata.Labels}}
	}
	renamed := strings.NewReplacer("namespace", "targetNamespace", "labels[0].pairs", "commonMetadata.labels")
	d.Output = f.apply(d.Output, k, d.Path, func(field string, ofKey bool) resource.Spot {
		if strings.HasPrefix(field, "namespace") || strings.HasPrefix(field, "labels") {
			field = renamed.Replace(field)
		}
		return o.Source.Find(manifest.Join("spec", field), ofKey)
	})
	if spec.PostBuild != nil {
		d.Docs = substitute(d.Docs, f.variables(o, *spec.PostBuild))
	}
	return []Deployment{d}
}

// Path builds a folder as Flux does: by its kustomization, or else as all the manifests and kustomizations below it.
func (f Follower) Path(dir string) manifest.Output {
	file := kustomize.FileIn(f.Tree, dir)
	if file == "" {
		wanted := func(name string, isDir bool) bool {
			return isDir || path.Ext(name) != ".json" && !f.Tree.IgnoredBy(".sourceignore", name)
		}
		return f.folder(dir, wanted, true)
	}
	out := f.Builder.Build(dir)
	out.Findings = slices.Clone(out.Findings)
	for i, problem := range out.Findings { // Flux writes this file anew, with the fields that it knows
		if problem.File == f.Tree.Show(file) && strings.Contains(problem.Message, "unknown field") {
			out.Findings[i].Severity, out.Findings[i].Notes = finding.Warning, []string{"Flux drops the field, and builds the rest"}
		}
	}
	return out
}

// apply puts an output through a kustomization, unless that would change nothing.
func (f Follower) apply(out manifest.Output, k types.Kustomization, dir string, blame resource.Blame) manifest.Output {
	if text, _ := json.Marshal(k); string(text) == "{}" || f.Builder == nil { // it was decoded from JSON
		return out
	}
	return f.Builder.Apply(out, kustomize.Kustomization{Kustomization: k, Dir: dir, Blame: blame})
}

// notHere reports a path that this repository does not have.
func (f Follower) notHere(d *Deployment, at resource.Spot, written, source string, from origin, namespace string) {
	written = cmp.Or(written, ".")
	if from == thisRepository && f.RunsCluster {
		d.Lacks(f.Tree, at, written, path.Clean(written), fs.ErrNotExist)
	} else {
		d.Note(at, fmt.Sprintf("%s of %s is not in this repository, so what it holds is unknown", written, source), manifest.RenderIt)
	}
	if namespace != "" {
		d.Open = append(d.Open, namespace)
	} else if !strings.Contains(strings.ToLower(written+d.Name), "crd") {
		d.Open = append(d.Open, unknown.Everywhere)
	}
}

// data returns the entries of a ConfigMap or Secret. The value of one that is encrypted is nil.
func (f Follower) data(ref finding.Ref) (entries map[string]*string, whole bool) {
	o, doubted := f.Lookup(ref)
	var written struct{ Data, StringData map[string]string }
	if o == nil || json.Unmarshal(o.JSON, &written) != nil {
		return nil, false
	}
	entries = map[string]*string{}
	for key, value := range written.Data {
		if secret := resource.Spec[*corev1.Secret](o); secret != nil && !isEncrypted(value) {
			value = string(secret.Data[key])
		}
		entries[key] = &value
	}
	for key, value := range written.StringData {
		entries[key] = &value
	}
	for key, value := range entries {
		if isEncrypted(*value) {
			entries[key] = nil
		}
	}
	return entries, !doubted
}

// isEncrypted reports whether SOPS wrote a value.
func isEncrypted(value string) bool { return strings.HasPrefix(value, "ENC[") }

func (f Follower) variables(o object, build postBuild) map[string]string {
	values := map[string]string{}
	for _, r := range build.SubstituteFrom {
		entries, _ := f.data(r.in(o.Namespace))
		for name, value := range entries {
			if values[name] = "${" + name + "}"; value != nil { // an encrypted variable is set, so no default applies to it
				values[name] = strings.ReplaceAll(*value, "\n", "")
			}
		}
	}
	maps.Copy(values, build.Substitute)
	maps.Copy(values, f.Variables)
	return values
}

// substitute replaces variables as Flux does, in the YAML that Kustomize would print. So quotes round a variable are lost.
func substitute(docs []*manifest.Doc, values map[string]string) []*manifest.Doc {
	const optOut = "kustomize.toolkit.fluxcd.io/substitute"
	docs = slices.Clone(docs)
	for i, d := range docs {
		if !strings.Contains(d.Text, "${") || d.Root() == nil {
			continue
		}
		metadata := d.Root().Get("metadata")
		if metadata.Get("annotations", optOut).Str() == "disabled" || metadata.Get("labels", optOut).Str() == "disabled" {
			continue
		}
		docs[i] = d.Rewritten(unknown.SubstituteAsFlux(d.YAML(), values))
	}
	return docs
}
