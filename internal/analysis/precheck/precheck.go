// Package precheck says, for each namespace of a mesh that Istio serves, whether it can move to telltale and what would differ.
//
// It runs check for stock Envoy and keeps the findings that a move would cause. To those it adds what only an installation of
// Istio has, and the cases of docs/differences.md. An error is something that would be lost or refused, and a warning is a
// change of behaviour. A mistake that does the same harm under both is left to check. The package does no I/O.
package precheck

import (
	"cmp"
	"slices"
	"strings"
	"sync"

	"telltale/internal/analysis/check"
	"telltale/internal/analysis/offline"
	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/base/memo"
	"telltale/internal/model/implied"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
	"telltale/internal/source/target"
)

// Options say how to judge a target.
type Options struct {
	Check check.Options
	// Accept hides findings. What an annotation or the settings hide from check is still reported, since it was hidden for Istio's sake.
	Accept []check.Suppression
	// Cluster is nil unless one was read.
	Cluster *Cluster
}

// Cluster is what is known of one beside the objects that the loader gives.
type Cluster struct {
	// Unwatched are what istiod reads and the loader leaves out: Ingresses, the injector's ConfigMaps, and the labels of Secrets.
	Unwatched []*resource.Object
	// Forbidden are the kinds that the user may not read.
	Forbidden []string
}

// input is what the rules read, and where they put what they find.
type input struct {
	c       *memo.Ctx
	objects []*resource.Object
	byRef   map[finding.Ref]*resource.Object
	// workloads has one replica of each workload that has a proxy.
	workloads []*mesh.Workload
	workload  map[finding.Ref]*mesh.Workload
	// Each of these reports whether it holds for any of the workloads.
	capturesDNS, preservesHeaderCase, hasProxyless func() bool
	// These three are of telltale's installations in the input, or else of one with the chart's defaults.
	revisions       []string
	systemNamespace string
	ownCNI          bool

	drafts []*finding.Draft
	// everywhere has the findings that count for every namespace, wherever they are written.
	everywhere map[cause]bool
}

// cause tells one finding from another.
type cause struct {
	at      finding.Origin
	message string
}

func causeOf(f finding.Finding) cause { return cause{f.Origin, f.Message} }

func (in *input) report(code finding.Code, at finding.Origin, format string, args ...any) *finding.Draft {
	in.drafts = append(in.drafts, finding.Draftf(code, at, format, args...).Istio(""))
	return in.drafts[len(in.drafts)-1]
}

// reportLoss reports something of Istio's that telltale lacks.
func (in *input) reportLoss(at finding.Origin, a advice, format string, args ...any) *finding.Draft {
	return in.report(finding.UnsupportedField, at, format, args...).Help("%s", a.help).As(a.severity)
}

// reportInstallation is reportLoss for a setting of Istio itself.
func (in *input) reportInstallation(at finding.Origin, a advice, format string, args ...any) {
	in.countEverywhere(in.reportLoss(at, a, format, args...))
}

func (in *input) countEverywhere(d *finding.Draft) { in.everywhere[causeOf(d.Finding)] = true }

func newInput(objects []*resource.Object) *input {
	usual := implied.InjectorOf(nil)
	in := &input{
		objects: objects, byRef: map[finding.Ref]*resource.Object{}, everywhere: map[cause]bool{},
		revisions: []string{usual.Revision}, systemNamespace: usual.Namespace,
	}
	for _, o := range objects {
		in.byRef[o.Ref] = o
	}
	installed := implied.InjectorsByRevision(objects)
	for _, revision := range lists.SortedKeys(installed) {
		own := installed[revision]
		in.revisions, in.systemNamespace, in.ownCNI = append(in.revisions, revision), own.Namespace, in.ownCNI || own.CNI
	}
	return in
}

func (in *input) lookup(ref finding.Ref) *resource.Object { return in.byRef[ref] }

func (in *input) readWorkloads(c *memo.Ctx) {
	withProxy := lists.Filter(mesh.Workloads(c), func(w *mesh.Workload) bool { return w.Proxy != "" })
	in.c, in.workloads, in.workload = c, lists.FirstOfEach(withProxy, (*mesh.Workload).FullName), map[finding.Ref]*mesh.Workload{}
	for _, w := range in.workloads {
		in.workload[w.Object] = w
	}
	anyProxy := func(holds func(*mesh.Proxy) bool) func() bool {
		return sync.OnceValue(func() bool {
			return slices.ContainsFunc(in.workloads, func(w *mesh.Workload) bool { return holds(mesh.ProxyOf(c, w)) })
		})
	}
	in.capturesDNS = anyProxy(func(p *mesh.Proxy) bool { return p.IsSet("DNS_CAPTURE") })
	in.preservesHeaderCase = anyProxy(func(p *mesh.Proxy) bool {
		return p.Config.GetProxyHeaders().GetPreserveHttp1HeaderCase().GetValue()
	})
	in.hasProxyless = anyProxy(func(p *mesh.Proxy) bool { return p.Type == mesh.Proxyless })
}

// Run judges one target.
func Run(t *target.Target, options Options) (report Report) {
	options.Check.Mesh.Build, options.Check.Open = mesh.Upstream, t.Unknown.Namespaces
	in := newInput(slices.Concat(cmp.Or(options.Cluster, &Cluster{}).Unwatched, t.Upserts))
	istiod := implied.IstiodOf(in.objects)
	var found []finding.Finding
	for _, f := range t.Unknown.Weigh(slices.Concat(check.Run(t.Upserts, options.Check).Findings, t.Unreadable), in.lookup) {
		if f.Variant == finding.NeedsAlphaGatewayAPI && switchedOn(istiod, alphaGatewayFlag) {
			continue
		}
		if caused, bears := causedByMove(f); bears {
			found = append(found, caused)
		} else if f.Severity.AtLeast(finding.Warning) {
			report.LeftToCheck++
		}
	}
	offline.Load(t.Upserts, offline.Options(options.Check.Mesh), true).Read(func(c *memo.Ctx) {
		in.readWorkloads(c)
		in.istiodFlags(istiod.Env)
		in.chartValues(istiod.Values)
		in.editedTemplates(istiod)
		in.brokenKeys(istiod.Values)
		in.pods()
		in.leftToIstiod()
		in.unseen(options.Cluster, istiod.Shown)
		in.differences(istiod)
		own := lists.Map(in.drafts, func(d *finding.Draft) finding.Finding { return d.Finding })
		resource.Locate(own, in.lookup)
		all := finding.Sorted(slices.Concat(found, own))
		kept := check.Suppress(slices.Clone(all), options.Accept, func(finding.Ref) *resource.Object { return nil })
		report.Accepted = len(all) - len(kept)
		report.MeshWide, report.Namespaces = in.byNamespace(options.Check.Mesh.ConfigAlias(), kept)
	})
	report.Target, report.IstiodShown, report.Everywhere = t.Name, istiod.Shown, everywhere()
	return report
}

// unseen keeps a namespace from being ready when a cluster has not shown all that could block it.
func (in *input) unseen(cluster *Cluster, istiodShown bool) {
	if cluster == nil {
		return
	}
	if len(cluster.Forbidden) > 0 {
		in.report(finding.UnknownInput, finding.Origin{}, "you may not read these kinds, which may hold what blocks a move: %s",
			strings.Join(lists.Distinct(cluster.Forbidden), ", ")).Help("ask as a user who may list them").As(finding.Warning)
	}
	if !istiodShown {
		in.report(finding.UnknownInput, finding.Origin{}, "the cluster has no pod of istiod, so its flags and its CA are not known").
			Help("if it runs elsewhere, as a managed one does, make sure that you can give telltale its CA").As(finding.Warning)
	}
}

// causedByMove returns a finding of check's as it bears on a move, or false if Istio's users have the same problem.
func causedByMove(f finding.Finding) (finding.Finding, bool) {
	with := func(severity finding.Severity, fix string) (finding.Finding, bool) {
		f.Severity, f.Fix = severity, fix
		return f, true
	}
	entry, _ := finding.Lookup(f.Code)
	ofMesh := resource.Validated.Of(f.Object.Kind) || f.Object == resource.MeshConfigRef
	switch {
	case f.Code == finding.UnsupportedField && f.Field == "data.mesh.serviceScopeConfigs":
		return f, false // the profile ambient writes it, and it has no effect on what can move
	case f.Code == finding.UnsupportedField && f.Severity != finding.Info:
		return with(doWithout.severity, doWithout.help)
	case f.Code == finding.PatchDiffersByBuild:
		return with(finding.Error, "a moved pod runs stock Envoy, the upstream build; use only filters that both builds have")
	case f.Variant == finding.OnlyOnStockEnvoy:
		return f, true
	case f.Code == finding.DiffersOnIstio:
		return with(finding.Warning, "telltale does as the object says; make sure that nothing relies on what Istio does")
	case f.Code == finding.UnknownInput || f.Code == finding.EncryptedObject && resource.Validated.Of(writtenKind(f.Object)):
		return with(finding.Warning, "give --use-kube, to judge what is deployed")
	case f.Code == finding.UnreadableInput || f.Code == finding.BuildFailed || f.Code == finding.UnrenderedTemplate:
		return f, true
	case ofMesh && entry.Class == finding.Rejected && (f.Severity == finding.Error || f.Code == finding.RefusedByIstio):
		return f, true
	case f.Variant == finding.MergeOfOtherType:
		f.Notes = append(slices.Clip(f.Notes), "istiod can lose all listener patches over this; telltale applies the others")
		return with(finding.Warning, f.Fix)
	}
	return f, false
}

func writtenKind(ref finding.Ref) string {
	return strings.TrimSuffix(ref.Kind, resource.EncryptedSuffix)
}
