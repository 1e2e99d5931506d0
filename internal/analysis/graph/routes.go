package graph

import (
	"fmt"
	"slices"
	"strings"

	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/base/finding"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

func (b *builder) meshNode() *Node {
	n, _ := b.add(&Node{ID: string(Mesh), Kind: Mesh, Name: "mesh", Details: []string{"callers with a sidecar"}})
	return n
}

func (b *builder) gateway(ref finding.Ref) *Node {
	n, added := b.add(b.objectNode(Gateway, ref))
	if !added {
		return n
	}
	o := mesh.Object(b.c, ref)
	if n.Missing = o == nil || !mesh.Discovered(b.c, ref.Namespace); n.Missing {
		return n
	}
	for _, server := range resource.Spec[*networking.Gateway](o).GetServers() {
		n.Details, n.Hosts = append(n.Details, describeServer(server)), append(n.Hosts, server.GetHosts()...)
	}
	var names []string
	for _, w := range b.gatewayProxies[ref] {
		names = appendNew(names, w.Name)
	}
	b.addProxies(n, b.gatewayProxies[ref])
	if len(names) == 0 {
		n.Details = append(n.Details, "no proxy here has "+pairs(mesh.Selector(o)))
	} else {
		n.Details = append(n.Details, "runs on "+firstFew(names))
	}
	return n
}

// router draws the rules of one VirtualService.
type router struct {
	*builder
	vs   *mesh.VirtualService
	node *Node
	// clients are the callers that come through each gateway.
	clients map[string][]mesh.Client
}

func (b *builder) addVirtualService(ref finding.Ref) {
	vs := mesh.VirtualServiceOf(b.c, ref)
	if vs == nil || len(vs.Hosts) == 0 { // a delegate's rules are drawn in the one that delegates
		return
	}
	r := router{builder: b, vs: vs, clients: map[string][]mesh.Client{}}
	r.node, _ = b.add(b.objectNode(VirtualService, ref))
	r.node.Host, r.node.Hosts, r.node.Details = vs.Hosts[0], vs.Hosts, []string{firstFew(vs.Hosts)}
	for i, name := range vs.Gateways {
		if _, bound := r.clients[name]; !bound {
			r.bind(i, name)
		}
	}
	r.addHTTPRules()
	for i, rule := range vs.TLS {
		at := ref.At("spec.tls[%d]", i)
		r.addRule(at, describeL4("TLS", rule.GetMatch()), "")
		forward(r, at, rule.GetRoute(), callersOf(r, rule.GetMatch()))
	}
	for i, rule := range vs.TCP {
		at := ref.At("spec.tcp[%d]", i)
		r.addRule(at, describeL4("TCP", rule.GetMatch()), "")
		forward(r, at, rule.GetRoute(), callersOf(r, rule.GetMatch()))
	}
}

func (r router) bind(i int, name string) {
	edge := Edge{Written: r.written(r.vs.At("spec.gateways[%d]", i))}
	if name == mesh.MeshGateway {
		r.clients[name] = r.callersIn(r.vs.Namespace)
		for _, host := range r.vs.Hosts {
			r.claims[host] = mesh.BindingOf(r.c, r.vs.Ref)
		}
		r.link(r.meshNode(), r.node, edge)
		return
	}
	ref := finding.Ref{Kind: resource.Gateway}
	ref.Namespace, ref.Name, _ = strings.Cut(name, "/")
	r.clients[name] = nil
	for _, w := range r.gatewayProxies[ref] {
		r.clients[name] = appendNew(r.clients[name], r.clientOf(w))
	}
	gateway := r.gateway(ref)
	switch {
	case gateway.Missing:
		edge.Problem = fmt.Sprintf("%s is not defined", ref)
	case !r.admittedBy(mesh.Object(r.c, ref)):
		edge.Problem, edge.codes = fmt.Sprintf("%s admits none of the hosts", ref), []finding.Code{finding.HostNotOnGateway}
	}
	r.link(gateway, r.node, edge)
}

func (r router) admittedBy(gateway *resource.Object) bool {
	for i := range resource.Spec[*networking.Gateway](gateway).GetServers() {
		if len(mesh.ServerOf(gateway, i, mesh.Edge{}).Admit(r.vs.Namespace, r.vs.Hosts)) > 0 {
			return true
		}
	}
	return false
}

// callersOf returns the clients whose requests can meet one of the matches.
func callersOf[M mesh.SourceMatch](r router, matches []M) []mesh.Client {
	var clients []mesh.Client
	for _, name := range r.vs.Gateways {
		through := func(m M) bool { return len(m.GetGateways()) == 0 || slices.Contains(m.GetGateways(), name) }
		if len(matches) == 0 || slices.ContainsFunc(matches, through) {
			clients = append(clients, r.clients[name]...)
		}
	}
	if len(clients) == 0 {
		return r.callersIn(r.vs.Namespace)
	}
	return clients
}

func (r router) addRule(at finding.Origin, match, action string) {
	r.node.Rules = append(r.node.Rules, Rule{Match: match, Action: action, Written: r.written(at)})
}

func (r router) addHTTP(rule mesh.HTTPRule) {
	action := describeAction(rule.HTTPRoute)
	if delegate := rule.Origin.Object; delegate != r.vs.Ref {
		action = append(action, "in "+delegate.Namespace+"/"+delegate.Name)
		r.node.otherOrigins = appendNew(r.node.otherOrigins, finding.Origin{Object: delegate})
	}
	r.addRule(rule.Origin, describeHTTP(rule.GetMatch()), strings.Join(action, ", "))
	clients := callersOf(r, rule.GetMatch())
	forward(r, rule.Origin, rule.GetRoute(), clients)
	mirror := func(field string, to *networking.Destination, share *networking.Percent, percent float64) {
		if share != nil {
			percent = share.GetValue()
		}
		r.route(to, clients, Edge{Mirror: true, Percent: &percent, Written: r.written(rule.At(field))})
	}
	if to := rule.GetMirror(); to != nil {
		percent := 100.0
		if old := rule.GetMirrorPercent(); old != nil { //nolint:staticcheck // still honoured
			percent = float64(old.GetValue())
		}
		mirror("mirror", to, rule.GetMirrorPercentage(), percent)
	}
	for i, m := range rule.GetMirrors() {
		mirror(fmt.Sprintf("mirrors[%d]", i), m.GetDestination(), m.GetPercentage(), 100)
	}
}

// addHTTPRules draws the HTTP rules in order. A rule whose delegate gives no routes keeps its place, with a broken link.
func (r router) addHTTPRules() {
	left := r.vs.HTTP
	for i, written := range resource.Spec[*networking.VirtualService](mesh.Object(r.c, r.vs.Ref)).GetHttp() {
		at, delegates := r.vs.At("spec.http[%d]", i), written.GetDelegate() != nil
		delegate := mesh.DelegateRef(written.GetDelegate(), r.vs.Namespace)
		fromThisRule := func(rule mesh.HTTPRule) bool { return rule.Origin == at || delegates && rule.Origin.Object == delegate }
		for ; len(left) > 0 && fromThisRule(left[0]); left = left[1:] {
			r.addHTTP(left[0])
		}
		if delegates && !slices.Contains(r.node.otherOrigins, finding.Origin{Object: delegate}) {
			r.addRule(at, describeHTTP(written.GetMatch()), "delegates")
			r.addBrokenDelegate(at, delegate)
		}
	}
}

func (r router) addBrokenDelegate(rule finding.Origin, ref finding.Ref) {
	to, _ := r.add(&Node{
		ID: nodeID("delegate", ref.Namespace, ref.Name), Kind: Service, Name: ref.Name, Namespace: ref.Namespace,
		Details: []string{"the routes of a delegate"}, Missing: true,
	})
	problem := fmt.Sprintf("%s gives no routes", ref)
	r.link(r.node, to, Edge{Rule: len(r.node.Rules), Problem: problem, Written: r.written(rule.At(".delegate"))})
}

type weighted interface {
	GetDestination() *networking.Destination
	GetWeight() int32
}

func forward[W weighted](r router, rule finding.Origin, routes []W, clients []mesh.Client) {
	var total float64
	for _, route := range routes {
		total += float64(route.GetWeight())
	}
	for i, route := range routes {
		percent := 100.0 // a lone destination gets all, whatever its weight
		if len(routes) > 1 {
			percent = 100 * float64(route.GetWeight()) / max(total, 1)
		}
		r.route(route.GetDestination(), clients, Edge{Percent: &percent, Written: r.written(rule.At(".route[%d]", i))})
	}
}

// route links the latest rule to a destination: to more than one box if callers get different DestinationRules.
func (r router) route(to *networking.Destination, clients []mesh.Client, edge Edge) {
	edge.Rule, edge.Port = len(r.node.Rules), to.GetPort().GetNumber()
	var linked []*Node
	for _, client := range clients {
		n, problem := r.destination(client, to)
		if !slices.Contains(linked, n) {
			linked, edge.Problem = append(linked, n), problem
			r.link(r.node, n, edge)
		}
	}
}
