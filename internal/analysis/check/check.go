// Package check finds the mistakes that lie between resources.
//
// It is the driver: it applies the rules to each object, compiles and inspects each distinct proxy, and
// filters the findings. The rules are tables in one package for each area, and package facts tells them
// what the manifests show. Every rule asks the resolved mesh or the compiled config, so it cannot
// disagree with what is served. Where the answer turns on objects that the input may lack, a finding is
// lowered to info. None of these packages does I/O.
package check

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"telltale/internal/admission/lint"
	"telltale/internal/analysis/check/extension"
	"telltale/internal/analysis/check/facts"
	"telltale/internal/analysis/check/rule"
	"telltale/internal/analysis/offline"
	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/base/memo"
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
	var result Result
	var found []finding.Finding
	// The rules run while the proxies are compiled. A later call of rulesGraph waits until they have set found.
	rulesGraph := sync.OnceValue(func() (c *memo.Ctx) {
		c = load(mended(objects), options)
		found, result.Partial = applyRules(c, objects)
		return c
	})
	go rulesGraph()
	judged, compiled := judgeProxies(objects, options, rulesGraph, &result)
	rulesGraph()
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
	found = slices.Concat(found, judged, lint.Findings(slices.DeleteFunc(slices.Clone(objects), (*resource.Object).IsImplied)))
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
	for _, o := range objects {
		for _, f := range examine(c, o.Ref) {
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

// Each graph compiles again what all proxies share, so a further graph pays only if it gets proxiesPerGraph proxies.
const proxiesPerGraph, mostGraphs = 200, 4

// judgeProxies hands out whole namespaces, whose proxies share the most, to a few graphs.
// rulesGraph waits for the rules and returns their graph, which has resolved the mesh already.
// It returns the findings and the first graph, and notes the proxies in result.
func judgeProxies(
	objects []*resource.Object, options Options, rulesGraph func() *memo.Ctx, result *Result,
) ([]finding.Finding, *memo.Ctx) {
	inEffect, allValid := offline.InEffect(objects), lists.All(objects, func(o *resource.Object) bool { return !o.Invalid })
	var first *memo.Ctx
	graphs := 1
	if options.Graph != nil {
		facts.SetComplete(options.Graph, options.Complete)
		facts.SetOpen(options.Graph, options.Open)
		first = options.Graph.Read()
	} else {
		first, graphs = load(inEffect, options), min(runtime.GOMAXPROCS(0), mostGraphs)
	}
	var proxies []*mesh.Proxy
	for _, ref := range options.Only {
		if w := mesh.WorkloadOf(first, ref); w != nil && w.Proxy != "" && w.Proxy != mesh.Proxyless {
			proxies = append(proxies, mesh.ProxyOf(first, w))
		}
	}
	if options.Only == nil {
		assumed := assumedProxies(first)
		proxies, result.Assumed = append(distinctProxies(first), assumed...), len(assumed)
	}
	result.Proxies = proxies

	batches := make(chan [2]int, len(proxies))
	for start, i := 0, 1; i <= len(proxies); i++ {
		if i == len(proxies) || proxies[i].Namespace != proxies[start].Namespace {
			batches <- [2]int{start, i}
			start = i
		}
	}
	close(batches)

	reports := make([]extension.Report, len(proxies))
	var done atomic.Int64
	work := func(c *memo.Ctx) {
		look := extension.NewInspector(c, options.UpgradeTo)
		for batch := range batches {
			for i := batch[0]; i < batch[1]; i++ {
				config := engine.Compile(c, proxies[i], engine.Asked{})
				reports[i] = look.Inspect(config)
				reports[i].Found = append(reports[i].Found, look.OtherBuild(config)...)
				if options.Progress != nil {
					options.Progress(int(done.Add(1)), len(proxies))
				}
			}
		}
	}
	var group sync.WaitGroup
	for i := range min(len(proxies)/proxiesPerGraph, graphs) - 1 {
		if i == 0 && allValid {
			group.Go(func() { work(rulesGraph()) })
		} else {
			group.Go(func() { work(load(inEffect, options)) })
		}
	}
	work(first)
	group.Wait()
	return extension.Summarise(reports), first
}
