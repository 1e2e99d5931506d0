package gitops

import (
	"cmp"
	"fmt"
	"path"
	"strings"

	"telltale/internal/model/resource"
	"telltale/internal/model/resource/tree"
	"telltale/internal/source/helm"
	"telltale/internal/source/manifest"
)

// chartSpec is that of a HelmChart, which a HelmRelease may hold or refer to.
type chartSpec struct {
	Chart, Version string
	SourceRef      reference
	ValuesFiles    []string
	ValuesFile     string
}

type helmReleaseSpec struct {
	Chart                        struct{ Spec chartSpec }
	ChartRef                     reference
	ReleaseName, TargetNamespace string
	KubeConfig                   kubeConfig
	ValuesFrom                   []reference
	PostRenderers                []struct{ Kustomize fluxOverlay }
}

func (f Follower) helmRelease(o object) []Deployment {
	spec := specOf[helmReleaseSpec](o.Object)
	d := Deployment{Name: o.Name, Cluster: spec.KubeConfig.cluster(), Namespace: cmp.Or(spec.TargetNamespace, o.Namespace)}
	release := helm.Release{Name: cmp.Or(spec.ReleaseName, strings.TrimPrefix(spec.TargetNamespace+"-"+o.Name, "-")), Namespace: d.Namespace}
	chart, field := f.chartOf(o, spec)
	url, from := f.source(chart.SourceRef.in(o.Namespace))
	top, isLocal := f.top(chart.Chart, from)
	if isLocal = isLocal && chart.SourceRef.Kind != "HelmRepository" && spec.ChartRef.Kind != "OCIRepository"; isLocal {
		d.Path, _ = f.Tree.Real(path.Join(top, chart.Chart)) // top has found it
		for i, written := range append(chart.ValuesFiles, chart.ValuesFile) {
			if written != "" {
				at := o.at(tree.Index("spec.chart.spec.valuesFiles", i))
				release.Values = append(release.Values, f.valuesFile(&d, at, written, path.Join(top, written))...)
			}
		}
	}
	given, lacking := f.releaseValues(o, spec)
	release.Values = append(release.Values, given...)
	isWhole := !d.Incomplete && len(lacking) == 0

	if isLocal {
		release.Values = append(release.Values, f.Values...)
		d.Tools = []string{"Flux"}
		d.Add(helm.Render(f.Tree, d.Path, release))
		for i, renderer := range spec.PostRenderers {
			blame := manifest.Below(o.Source.Find, tree.Index("spec.postRenderers", i)+".kustomize")
			d.Output = f.apply(d.Output, renderer.Kustomize.kustomization(), d.Path, blame)
		}
		for _, i := range lacking {
			message := fmt.Sprintf("the values in %s are missing or encrypted, so they are unknown", spec.ValuesFrom[i].in(o.Namespace))
			d.Note(o.at(tree.Index("spec.valuesFrom", i)+".name"), message, "give them with --values, or under values in .telltale.yaml")
		}
	} else {
		remote := helm.RemoteChart{Chart: cmp.Or(chart.Chart, o.Name), Version: chart.Version, Repository: url}
		d.Add(helm.Remote(remote, release, o.at(field)))
	}
	if !isWhole {
		d.DoubtAll(fmt.Sprintf("some values of %s are unknown", o.Ref))
	}
	return []Deployment{d}
}

// chartOf returns the chart that a HelmRelease names, and the field that names it.
func (f Follower) chartOf(o object, spec helmReleaseSpec) (chart chartSpec, field string) {
	if spec.ChartRef.Name == "" {
		return spec.Chart.Spec, "spec.chart.spec.chart"
	}
	ref := spec.ChartRef.in(o.Namespace)
	source, _ := f.Lookup(ref)
	if ref.Kind == "HelmChart" {
		chart = specOf[chartSpec](source)
		chart.SourceRef.Namespace = ref.Namespace
		return chart, "spec.chartRef.name"
	}
	artifact := specOf[struct {
		URL string
		Ref struct{ Tag, Semver string }
	}](source)
	version := cmp.Or(artifact.Ref.Tag, artifact.Ref.Semver)
	return chartSpec{Chart: path.Base(cmp.Or(artifact.URL, ref.Name)), Version: version, SourceRef: spec.ChartRef}, "spec.chartRef.name"
}

// releaseValues returns those of valuesFrom and of values, and the indexes of the entries of valuesFrom that are unknown.
func (f Follower) releaseValues(o object, spec helmReleaseSpec) (all []helm.Values, lacking []int) {
	var assigned []helm.Values // those with a targetPath win even over the inline values
	for i, r := range spec.ValuesFrom {
		key, ref := cmp.Or(r.ValuesKey, "values.yaml"), r.in(o.Namespace)
		entries, whole := f.data(ref)
		value, listed := entries[key]
		holder, _ := f.Lookup(ref)
		switch {
		case value == nil && r.Optional && !listed:
		case (value == nil || !whole) && r.TargetPath != "": // only that one value is unknown
			assigned = append(assigned, helm.Set(r.TargetPath+"=$("+key+")", true, o.at(tree.Index("spec.valuesFrom", i))))
		case value == nil || !whole:
			lacking = append(lacking, i)
		case r.TargetPath != "":
			assigned = append(assigned, helm.Set(r.TargetPath+"="+*value, false, holder.Source.Find(tree.Member("data", key), false)))
		default:
			all = append(all, helm.ValuesIn(*value, manifest.Below(holder.Source.Find, tree.Member("data", key))))
		}
	}
	if inline := o.text("spec.values"); inline != "" {
		all = append(all, helm.ValuesIn(inline, manifest.Below(o.Source.Find, "spec.values")))
	}
	return append(all, assigned...), lacking
}

// valuesFile returns the values of a file, or none once it has reported why not.
func (f Follower) valuesFile(d *Deployment, at resource.Spot, written, name string) []helm.Values {
	docs, err := f.Builder.Docs(name)
	if err != nil {
		d.Lacks(f.Tree, at, written, name, err)
		return nil
	}
	real, _ := f.Tree.Real(name) // it has just been read
	d.Used = append(d.Used, real)
	return helm.ValuesOf(docs)
}
