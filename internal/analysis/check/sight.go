package check

import (
	"slices"
	"strings"

	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// complete is set if the objects are all that the cluster has.
var complete = memo.NewInput[struct{}, bool]("check.complete")

// whole reports whether the input can be taken to hold all of a namespace:
// whoever keeps the Namespace and something that runs in it keeps the rest too.
func whole(c *memo.Ctx, namespace string) bool { return wholes.Get(c, namespace) }

var wholes = memo.Define("check.whole", func(c *memo.Ctx, namespace string) bool {
	return complete.Get(c, struct{}{}) || namespaceObject(c, namespace) != nil && hasWorkloads.Get(c, namespace)
}, memo.Same)

// seesWorkloads reports whether a selector that matches nothing here would match nothing in the cluster.
func seesWorkloads(c *memo.Ctx, namespace string) bool {
	return whole(c, namespace) && hasWorkloads.Get(c, namespace)
}

var hasWorkloads = memo.Define("check.hasWorkloads", func(c *memo.Ctx, namespace string) bool {
	return len(mesh.Selected(c, namespace, nil)) > 0
}, memo.Same)

func namespaceObject(c *memo.Ctx, name string) *resource.Object {
	return mesh.Object(c, finding.Ref{Kind: resource.Namespace, Name: name})
}

func rootNamespace(c *memo.Ctx) string { return mesh.Config(c).GetRootNamespace() }

// knowsMeshConfig reports whether the mesh config in force is the cluster's, and not a guess.
func knowsMeshConfig(c *memo.Ctx) bool {
	return mesh.ConfigOrigin(c) != finding.Origin{} || complete.Get(c, struct{}{})
}

// splitHost reads the host of a Kubernetes Service.
func splitHost(c *memo.Ctx, host string) (name, namespace string, ok bool) {
	rest, ok := strings.CutSuffix(host, ".svc."+mesh.OptionsOf(c).Domain)
	name, namespace, dotted := strings.Cut(rest, ".")
	return name, namespace, ok && dotted && !strings.Contains(namespace, ".")
}

// missingHost says whether a host that no service has is surely missing, and which was likely meant.
// home is the namespace of the object that names it.
func missingHost(c *memo.Ctx, host, home string) (meant string, sure bool) {
	suffix := ".svc." + mesh.OptionsOf(c).Domain
	for _, longer := range []string{host + suffix, host + strings.TrimPrefix(suffix, ".svc")} {
		if len(mesh.ServicesNamed(c, longer)) > 0 {
			return longer, true
		}
	}
	name, namespace, inCluster := splitHost(c, host)
	var near []string
	for _, s := range mesh.AllServices(c) {
		switch {
		case inCluster && s.Kubernetes() && s.Name == name && (namespace == home || typo(namespace, s.Namespace)):
			return s.Host, true
		case inCluster && s.Kubernetes() && s.Namespace == namespace && typo(name, s.Name), !s.Kubernetes() && typo(host, s.Host),
			!inCluster && s.Kubernetes() && typo(host, s.Host):
			near = append(near, s.Host)
		}
	}
	if inCluster {
		home = namespace
	}
	return nearest(host, near), whole(c, home)
}

// nearest returns the candidate that a word is likely a misspelling of, or "".
func nearest(word string, candidates []string) string {
	best, least := "", min(len(word)/4+2, 4)
	for _, candidate := range candidates {
		if d := resource.Distance(strings.ToLower(word), strings.ToLower(candidate)); d < least && candidate != word {
			best, least = candidate, d
		}
	}
	return best
}

// typo is stricter than nearest: names that differ in a digit, such as v1 and v2, are different names.
func typo(word, candidate string) bool {
	letters := func(s string) string {
		return strings.Map(func(r rune) rune {
			if r >= '0' && r <= '9' {
				return -1
			}
			return r
		}, s)
	}
	return len(word) > 3 && letters(word) != letters(candidate) && resource.Distance(word, candidate) <= 1+len(word)/12
}

// meshed are the namespaces that have a sidecar.
var meshed = memo.Define("check.meshed", func(c *memo.Ctx, _ struct{}) []string {
	var names []string
	for _, w := range mesh.Workloads(c) {
		if w.Proxy == mesh.Sidecar {
			names = append(names, w.Object.Namespace)
		}
	}
	return slices.Compact(names)
}, slices.Equal)

// routers are the gateway workloads, one for each set of replicas.
var routers = memo.Define("check.routers", func(c *memo.Ctx, _ struct{}) []*mesh.Workload {
	return oneOfEach(where(mesh.Workloads(c), func(w *mesh.Workload) bool { return w.Proxy == mesh.Router }))
}, slices.Equal)

// oneOfEach drops all but the first of the replicas of a workload.
func oneOfEach(workloads []*mesh.Workload) []*mesh.Workload {
	type replicas struct {
		namespace, account string
		labels             mesh.Labels
		proxy              mesh.ProxyType
	}
	seen := map[replicas]bool{}
	return where(workloads, func(w *mesh.Workload) bool {
		key := replicas{w.Object.Namespace, w.ServiceAccount, w.Labels, w.Proxy}
		first := !seen[key]
		seen[key] = true
		return first
	})
}

// governed returns the workloads with a proxy that a policy applies to.
func governed(c *memo.Ctx, o *resource.Object) []*mesh.Workload { return governedBy.Get(c, o.Ref) }

var governedBy = memo.Define("check.governed", func(c *memo.Ctx, ref finding.Ref) []*mesh.Workload {
	o := mesh.Object(c, ref)
	if o == nil {
		return nil
	}
	return oneOfEach(where(selected(c, o), func(w *mesh.Workload) bool { return w.Proxy != "" }))
}, slices.Equal)

// selected returns the workloads that a policy's selector reaches. Only some kinds select across namespaces from the root.
func selected(c *memo.Ctx, o *resource.Object) []*mesh.Workload {
	selector := mesh.Selector(o)
	switch {
	case mesh.UsesTargetRefs(o):
		return nil
	case o.Namespace == rootNamespace(c) && (len(selector) == 0 || selectsMeshWide(o.Kind)):
		return where(mesh.Workloads(c), func(w *mesh.Workload) bool { return w.Labels.Match(selector) })
	}
	return mesh.Selected(c, o.Namespace, selector)
}

func selectsMeshWide(kind string) bool {
	return slices.Contains([]string{resource.AuthorizationPolicy, resource.RequestAuthentication, resource.EnvoyFilter, resource.WasmPlugin}, kind)
}

// policiesOn returns the objects of a kind that select a workload.
func policiesOn(c *memo.Ctx, kind string, w *mesh.Workload) []*resource.Object {
	return mesh.AudienceOf(c, kind, w.Object.Namespace, w.Labels).Policies(c)
}

// called is the name of a workload in a message.
func called(w *mesh.Workload) string { return w.Object.Namespace + "/" + w.Name }

// classOf is as much of a workload's class as decides what it sees.
func classOf(w *mesh.Workload) mesh.Class {
	return mesh.Class{Type: w.Proxy, Namespace: w.Object.Namespace, ServiceAccount: w.ServiceAccount, Labels: w.Labels}
}

// targetsOf returns the service ports that lead to a workload.
func targetsOf(c *memo.Ctx, w *mesh.Workload) []mesh.Target {
	all := mesh.Targets(c, &mesh.Proxy{Class: classOf(w), Workload: w.Object, IPs: w.Addresses})
	return where(all, func(t mesh.Target) bool { return t.Port.Protocol != mesh.UDP })
}

// ownPorts returns the ports that a workload is known to listen on.
func ownPorts(c *memo.Ctx, w *mesh.Workload) []uint32 {
	ports := append(containerPorts(c, w), each(targetsOf(c, w), func(t mesh.Target) uint32 { return t.TargetPort })...)
	for _, ingress := range mesh.SidecarOf(c, mesh.ScopeOf(c, classOf(w))).GetIngress() {
		ports = append(ports, ingress.GetPort().GetNumber())
	}
	return distinct(ports)
}

func containerPorts(c *memo.Ctx, w *mesh.Workload) []uint32 {
	var ports []uint32
	if spec := mesh.PodSpec(mesh.Object(c, w.Object)); spec != nil {
		for _, container := range slices.Concat(spec.InitContainers, spec.Containers) {
			for _, port := range container.Ports {
				ports = append(ports, uint32(port.ContainerPort))
			}
		}
	}
	return ports
}

// servicePortOnly finds the target behind a number that the workloads have as a Service's port and not as their own.
func servicePortOnly(c *memo.Ctx, workloads []*mesh.Workload, port uint32) (target mesh.Target, found bool) {
	for _, w := range workloads {
		if slices.Contains(ownPorts(c, w), port) {
			return target, false
		}
		for _, t := range targetsOf(c, w) {
			if t.Port.Number == port && !found {
				target, found = t, true
			}
		}
	}
	return target, found
}

// opaque reports whether a proxy passes a port's bytes on without reading HTTP in them.
func opaque(protocol mesh.Protocol) bool { return protocol != mesh.Auto && !protocol.IsHTTP() }

// identity is a service account in use, and whether by a workload with a proxy.
type identity struct {
	account string
	proxied bool
}

var accountsIn = memo.Define("check.accountsIn", func(c *memo.Ctx, namespace string) []identity {
	return slices.Compact(each(mesh.Selected(c, namespace, nil), func(w *mesh.Workload) identity { return identity{w.ServiceAccount, w.Proxy != ""} }))
}, slices.Equal)

func onlyGateways(workloads []*mesh.Workload) bool {
	return len(workloads) > 0 && every(workloads, func(w *mesh.Workload) bool { return w.Proxy == mesh.Router })
}
