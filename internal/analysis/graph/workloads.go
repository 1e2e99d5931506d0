package graph

import (
	"fmt"
	"strings"

	networking "istio.io/api/networking/v1alpha3"
	security "istio.io/api/security/v1beta1"

	"telltale/internal/base/finding"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// policyKinds are those that attach to workloads, in the order in which a box lists them.
var policyKinds = []string{
	resource.PeerAuthentication, resource.RequestAuthentication, resource.AuthorizationPolicy, resource.Sidecar,
	resource.EnvoyFilter, resource.WasmPlugin, resource.Telemetry, resource.ProxyConfig,
}

func workloadID(w *mesh.Workload) string { return nodeID(Workload, w.Object.Namespace, w.Name) }

func (b *builder) surveyWorkloads() {
	for _, w := range mesh.Workloads(b.c) {
		b.replicas[workloadID(w)] = append(b.replicas[workloadID(w)], w)
		switch w.Proxy {
		case mesh.Router:
			for _, gateway := range mesh.GatewaysSelecting(b.c, w.Labels) {
				b.runners[gateway.Ref] = append(b.runners[gateway.Ref], w)
			}
		case mesh.Sidecar, mesh.Proxyless:
			b.callers[w.Object.Namespace] = appendNew(b.callers[w.Object.Namespace], b.clientOf(w))
		}
	}
}

func classOf(w *mesh.Workload) mesh.Class {
	return mesh.Class{Type: w.Proxy, Namespace: w.Object.Namespace, Labels: w.Labels}
}

// clientOf leaves out the Sidecar, which narrows what a workload sees but never changes what a name means.
func (b *builder) clientOf(w *mesh.Workload) mesh.Client {
	client := mesh.ClientOf(b.c, classOf(w))
	client.Sidecar = finding.Ref{}
	return client
}

func (b *builder) callersIn(namespace string) []mesh.Client {
	if clients := b.callers[namespace]; len(clients) > 0 {
		return clients
	}
	return []mesh.Client{{Scope: mesh.Scope{Namespace: namespace}}}
}

func (b *builder) workload(w *mesh.Workload) *Node {
	n, fresh := b.add(&Node{ID: workloadID(w), Kind: Workload, Name: w.Name, Namespace: w.Object.Namespace})
	if !fresh {
		return n
	}
	replicas, unready, bare := b.replicas[n.ID], 0, 0
	for _, replica := range replicas {
		n.also = append(n.also, finding.Origin{Object: replica.Object})
		if !replica.Healthy {
			unready++
		}
		if replica.Proxy == "" {
			bare++
		} else {
			b.addProxy(n, replica)
		}
	}
	n.Written = b.written(n.also[0])
	about := terms{w.Object.Kind}
	if len(replicas) > 1 {
		about[0] = fmt.Sprintf("%d × %s", len(replicas), w.Object.Kind)
	}
	if unready > 0 {
		about.add(fmt.Sprint(unready), "not ready")
	}
	if bare == len(replicas) {
		about.add("", "no proxy")
	} else if bare > 0 {
		about.add(fmt.Sprint(bare), "with no proxy")
	}
	n.Details = []string{strings.Join(about, ", ")}
	return n
}

// addLoneWorkloads draws the proxies that are behind no service and run no Gateway.
func (b *builder) addLoneWorkloads() {
	for _, w := range mesh.Workloads(b.c) {
		if w.Proxy != "" && (w.Proxy != mesh.Router || len(mesh.GatewaysSelecting(b.c, w.Labels)) == 0) {
			b.workload(w)
		}
	}
}

func (b *builder) addProxy(n *Node, w *mesh.Workload) {
	n.Proxies = append(n.Proxies, w.Object.Name+"."+w.Object.Namespace)
	for _, kind := range policyKinds {
		for _, o := range b.policiesOn(w, kind) {
			n.Policies = appendNew(n.Policies, b.policy(o).ID)
		}
	}
}

// policiesOn leaves out the Sidecars and PeerAuthentications that select a workload but give way to another.
func (b *builder) policiesOn(w *mesh.Workload, kind string) (objects []*resource.Object) {
	var winners []finding.Ref
	switch kind {
	case resource.Sidecar:
		winners = append(winners, mesh.ScopeOf(b.c, classOf(w)).Sidecar)
	case resource.PeerAuthentication:
		peer := mesh.PeerPolicyOf(b.c, w.Object.Namespace, w.Labels)
		winners = append(winners, peer.Default.Origin.Object)
		for _, port := range peer.Ports {
			winners = append(winners, port.Origin.Object)
		}
	default:
		return mesh.AudienceOf(b.c, kind, w.Object.Namespace, w.Labels).Policies(b.c)
	}
	for _, ref := range winners {
		if o := mesh.Object(b.c, ref); o != nil {
			objects = append(objects, o)
		}
	}
	return objects
}

// addPolicies lists them all, so that one that selects nothing is still there.
func (b *builder) addPolicies() {
	for _, kind := range policyKinds {
		for _, ref := range mesh.RefsOfKind(b.c, kind) {
			b.policy(mesh.Object(b.c, ref))
		}
	}
}

func (b *builder) policy(o *resource.Object) *Policy {
	if p := b.policies[o.Ref]; p != nil {
		return p
	}
	p := &Policy{ID: o.String(), Reach: ReachNamespace, Summary: summarise(o), Written: b.written(finding.Origin{Object: o.Ref})}
	switch {
	case len(mesh.Selector(o)) > 0 || mesh.UsesTargetRefs(o) || o.Kind == resource.DestinationRule:
		p.Reach = ReachSelector
	case o.Namespace == mesh.Config(b.c).GetRootNamespace():
		p.Reach = ReachMesh
	}
	b.policies[o.Ref], b.g.Policies = p, append(b.g.Policies, p)
	return p
}

func summarise(o *resource.Object) string {
	if o.Invalid {
		return "invalid"
	}
	switch spec := o.Spec.(type) {
	case *security.PeerAuthentication:
		if len(spec.GetPortLevelMtls()) > 0 {
			return "by port"
		}
		return spec.GetMtls().GetMode().String()
	case *security.AuthorizationPolicy:
		return spec.GetAction().String()
	case *security.RequestAuthentication:
		return count(len(spec.GetJwtRules()), "issuer")
	case *networking.DestinationRule:
		if tls := spec.GetTrafficPolicy().GetTls(); tls != nil {
			return "TLS " + tls.GetMode().String()
		}
	}
	return ""
}
