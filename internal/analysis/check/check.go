// Package check finds the mistakes that lie between resources.
//
// It is the driver: it applies the rules to each object, compiles and inspects each distinct proxy, and
// filters the findings. The rules are tables in one package for each area, and package facts tells them
// what the manifests show. Every rule asks the resolved mesh or the compiled config, so it cannot
// disagree with what is served. Where the answer turns on objects that the input may lack, a finding is
// lowered to info. None of these packages does I/O.
package check

import (
	"slices"
	"sync/atomic"

	"telltale/internal/admission"
	"telltale/internal/admission/lint"
	"telltale/internal/analysis/check/extension"
	"telltale/internal/analysis/check/facts"
	"telltale/internal/analysis/check/rule"
	"telltale/internal/analysis/offline"
	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/base/memo"
	"telltale/internal/base/parallel"
	"telltale/internal/compiler/compile/fields"
	"telltale/internal/compiler/engine"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// Options say how to read a set of objects. The zero value suits a repo.
type Options struct {
	// Mesh goes through MeshOptions.
	Mesh mesh.Options
	// Complete says that the objects are all that the cluster has, so that whatever is missing is a mistake.
	Complete bool
	// Open are namespaces that may hold more than the objects even so, since something unknown is deployed there. "*" is all.
	Open []string
	// Server is what is known of the API server and its injector.
	Server admission.Server
	// Admission is what a live cluster holds for admission: its policies and all that they consult.
	Admission []*resource.Object
	// Policies, if set, carries the work on admission policies from one run to the next.
	Policies *lint.Memory
	// UpgradeTo is a version that the proxies are about to move to.
	UpgradeTo string
	// Progress is told how many of the distinct proxies are done. It may be called from several goroutines.
	Progress func(done, total int)
	// Graph, if set, already holds the objects in effect and no others, with the same Mesh. The proxies
	// are compiled there and nowhere else, so that the caller finds them compiled afterwards.
	Graph *memo.Graph
	// Only, if set, limits the proxies that are compiled and the calls that are traced to those of some workloads, such as
	// the ones that a request passes. A cause that several workloads share is then reported for each of them.
	Only []finding.Ref
}

// Result is what a run found, and how far it could see.
type Result struct {
	// Findings have their positions, and are sorted.
	Findings []finding.Finding
	// Proxies are the distinct ones that were compiled, assumed proxies last.
	Proxies []*mesh.Proxy
	// Assumed counts the proxies of workloads that the input lacks.
	Assumed int
	// Partial are the namespaces that have Istio objects and may have more than the input shows.
	Partial []string
}

// MeshOptions returns the options that all offline commands use, adapted for config that is only judged and never sent.
func MeshOptions(options mesh.Options) mesh.Options {
	options.AnonymousSpans = true
	return offline.Options(options)
}

// Run applies every rule, and compiles and judges every distinct proxy.
func Run(objects []*resource.Object, options Options) Result {
	options.Mesh = MeshOptions(options.Mesh)
	options.Mesh.AssumeCredentials = !options.Complete
	var result Result
	var found []finding.Finding
	compiled := loadInEffect(objects, options)
	rulesGraph := compiled
	if options.Graph != nil || slices.ContainsFunc(objects, func(o *resource.Object) bool { return o.Invalid }) {
		rulesGraph = load(mended(objects), options)
	}
	found, result.Partial = applyRules(rulesGraph, objects)
	judged := judgeProxies(compiled, options, &result)
	judged = append(judged, failedCalls(compiled, options.Only, slices.Concat(found, judged))...)
	if options.Only == nil {
		found = rule.OnePerCause(found)
	}

	byRef := make(map[finding.Ref]*resource.Object, len(objects))
	for _, o := range objects {
		byRef[o.Ref] = o
		for _, f := range fields.Unsupported(o) {
			if mesh.ForAnotherController(compiled, o) {
				f.Severity, f.Fix = finding.Info, "nothing, since it is for another controller than the mesh's"
			}
			found = append(found, f)
		}
	}
	found = slices.Concat(found, judged, lint.Findings(slices.DeleteFunc(slices.Clone(objects), (*resource.Object).IsImplied), lint.Options{
		Server: options.Server, Stored: options.Admission, Complete: options.Complete, Memory: options.Policies,
		HasAll: func(namespace string) bool { return facts.HasAll(rulesGraph, namespace) },
	}))
	resource.Locate(found, func(ref finding.Ref) *resource.Object { return byRef[ref] })
	for _, o := range objects {
		found = append(found, o.Findings...)
	}
	result.Findings = oncePerLine(finding.Sorted(found), byRef)
	return result
}

func load(objects []*resource.Object, options Options) *memo.Ctx {
	graph := memo.NewGraph()
	mesh.NewStore(graph, options.Mesh).Apply(resource.Batch{Upserts: objects})
	facts.SetComplete(graph, options.Complete)
	facts.SetOpen(graph, options.Open)
	facts.SetCustomResources(graph, objects)
	return graph.Read()
}

// mended takes an invalid object for what could be read of it, so that one
// mistake does not also show as a broken reference in each of its neighbours.
func mended(objects []*resource.Object) []*resource.Object {
	all := slices.Clone(objects)
	for i, o := range objects {
		if o.Invalid && o.Spec != nil {
			copied := *o
			copied.Invalid, all[i] = false, &copied
		}
	}
	return all
}

func applyRules(c *memo.Ctx, objects []*resource.Object) (found []finding.Finding, partial []string) {
	istioKinds := resource.IstioKinds()
	examined := parallel.Map(objects, func(o *resource.Object) []finding.Finding { return examine(c, o.Ref) })
	for i, o := range objects {
		for _, f := range examined[i] {
			if o.Invalid {
				f.Severity = finding.Info
			}
			found = append(found, f)
		}
		if slices.Contains(istioKinds, o.Kind) && !facts.HasAll(c, o.Namespace) {
			partial = append(partial, o.Namespace)
		}
	}
	return found, lists.Distinct(partial)
}

// loadInEffect returns the graph in which proxies are compiled.
func loadInEffect(objects []*resource.Object, options Options) *memo.Ctx {
	if options.Graph == nil {
		return load(offline.InEffect(objects), options)
	}
	facts.SetComplete(options.Graph, options.Complete)
	facts.SetOpen(options.Graph, options.Open)
	return options.Graph.Read()
}

// judgeProxies returns what the compiled config shows, and notes the proxies in result.
func judgeProxies(c *memo.Ctx, options Options, result *Result) []finding.Finding {
	for _, ref := range options.Only {
		if w := mesh.WorkloadOf(c, ref); w != nil && w.Proxy != "" && w.Proxy != mesh.Proxyless {
			result.Proxies = append(result.Proxies, mesh.ProxyOf(c, w))
		}
	}
	if options.Only == nil {
		assumed := assumedProxies(c)
		result.Proxies, result.Assumed = append(distinctProxies(c), assumed...), len(assumed)
	}
	var done atomic.Int64
	configs := parallel.Map(result.Proxies, func(p *mesh.Proxy) *engine.Config {
		config := engine.Compile(c, p, engine.Asked{})
		if options.Progress != nil {
			options.Progress(int(done.Add(1)), len(result.Proxies))
		}
		return config
	})
	look := extension.NewInspector(c, options.UpgradeTo)
	return extension.Summarise(lists.Map(configs, func(config *engine.Config) extension.Report {
		report := look.Inspect(config)
		report.Found = append(report.Found, look.OtherBuild(config)...)
		return report
	}))
}
