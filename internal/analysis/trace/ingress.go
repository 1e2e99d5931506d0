package trace

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	networking "istio.io/api/networking/v1alpha3"
	security "istio.io/api/security/v1beta1"

	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// assumedKey is the annotation in which a made-up gateway says what it stands for.
const assumedKey = "telltale.assumed"

// AssumedIngress returns the objects that stand for an ingress which another repo installs: a proxy for each
// Gateway's selector, and a Gateway for each that routes name in a namespace that the input knows nothing of.
//
// Given several versions of the input, it returns what suits them all, so that they can be compared. If any has
// a gateway proxy, then what is missing is a mistake, and nothing is assumed. Nor is it with no workload to reach.
func AssumedIngress(options mesh.Options, versions ...[]*resource.Object) []*resource.Object {
	all := slices.DeleteFunc(slices.Concat(versions...), func(o *resource.Object) bool { return o.Invalid })
	own, foreign := ingressNamed(all)
	if len(own)+len(foreign) == 0 {
		return nil
	}
	var workloads []*mesh.Workload
	var root string
	for _, objects := range versions {
		graph := memo.NewGraph()
		mesh.NewStore(graph, options).Apply(resource.Batch{Upserts: slices.DeleteFunc(slices.Clone(objects), func(o *resource.Object) bool { return o.Invalid })})
		c := graph.Read()
		workloads, root = append(workloads, mesh.Workloads(c)...), mesh.Config(c).GetRootNamespace()
	}
	if len(workloads) == 0 || slices.ContainsFunc(workloads, func(w *mesh.Workload) bool { return w.Proxy == mesh.Router }) {
		return nil
	}

	namespace, account := ingressIdentity(all, workloads, root)
	var assumed []*resource.Object
	proxies := 0
	addProxy := func(labels map[string]string, lacking string) {
		name := "assumed-gateway"
		if proxies++; proxies > 1 {
			name = fmt.Sprintf("%s-%d", name, proxies)
		}
		note := fmt.Sprintf("the input lacks %s that runs as %s/%s", lacking, namespace, account)
		assumed = append(assumed, madeUp(assumedProxy, name, namespace, labels, note, account)...)
	}
	for _, selector := range own {
		if !slices.ContainsFunc(workloads, func(w *mesh.Workload) bool { return len(selector) > 0 && w.Labels.Match(selector) }) {
			labels := map[string]string{assumedKey: "proxy"} // a Deployment needs one, and a Gateway's selector does not
			maps.Copy(labels, selector)
			addProxy(labels, "the gateway's proxy; assumed one")
		}
	}
	for i, ref := range slices.SortedFunc(maps.Keys(foreign), finding.Ref.Compare) {
		labels := map[string]string{assumedKey: fmt.Sprint(i)}
		assumed = append(assumed, madeUp(assumedGateway, ref.Name, ref.Namespace, labels, foreign[ref])...)
		addProxy(labels, fmt.Sprintf("%s; assumed HTTP on port 80 and HTTPS on 443, at a proxy", ref))
	}
	return assumed
}

// ingressNamed returns the distinct selectors of the Gateways, and the hosts bound to each Gateway that is kept elsewhere.
func ingressNamed(objects []*resource.Object) (selectors []map[string]string, foreign map[finding.Ref][]string) {
	distinct, keepsGateways := map[mesh.Labels]map[string]string{}, map[string]bool{}
	for _, o := range objects {
		if o.Kind == resource.Gateway {
			distinct[mesh.LabelsOf(mesh.Selector(o))], keepsGateways[o.Namespace] = mesh.Selector(o), true
		}
	}
	selectors = slices.SortedFunc(maps.Values(distinct), func(a, b map[string]string) int { return cmp.Compare(fmt.Sprint(a), fmt.Sprint(b)) })
	foreign = map[finding.Ref][]string{}
	for _, o := range objects {
		routes := resource.Spec[*networking.VirtualService](o)
		for _, written := range routes.GetGateways() {
			if namespace, name, ok := strings.Cut(written, "/"); ok && namespace != "." && namespace != o.Namespace && !keepsGateways[namespace] {
				ref := finding.Ref{Kind: resource.Gateway, Namespace: namespace, Name: name}
				hosts := slices.DeleteFunc(slices.Concat(foreign[ref], routes.GetHosts()), func(host string) bool { return host != "*" && !strings.Contains(host, ".") })
				foreign[ref] = slices.Compact(slices.Sorted(slices.Values(hosts)))
			}
		}
	}
	return selectors, foreign
}

// ingressIdentity is the first that a policy lets in which is named like a gateway's and is no workload's, or else a standard install's.
func ingressIdentity(objects []*resource.Object, workloads []*mesh.Workload, root string) (namespace, account string) {
	const standard = "istio-ingressgateway-service-account"
	for _, o := range objects {
		policy := resource.Spec[*security.AuthorizationPolicy](o)
		if policy.GetAction() != security.AuthorizationPolicy_ALLOW {
			continue
		}
		for _, rule := range policy.GetRules() {
			for _, from := range rule.GetFrom() {
				names := slices.Concat(from.GetSource().GetPrincipals(), from.GetSource().GetServiceAccounts(), from.GetSource().GetNamespaces())
				for _, name := range names {
					if _, rest, isPrincipal := strings.Cut(name, "/ns/"); isPrincipal {
						name = strings.Replace(rest, "/sa/", "/", 1)
					}
					namespace, account, _ = strings.Cut(name, "/")
					taken := slices.ContainsFunc(workloads, func(w *mesh.Workload) bool {
						return w.Object.Namespace == namespace && cmp.Or(account, w.ServiceAccount) == w.ServiceAccount
					})
					if !taken && !strings.Contains(name, "*") && (strings.Contains(name, "ingress") || strings.Contains(name, "gateway")) {
						return namespace, cmp.Or(account, standard)
					}
				}
			}
		}
	}
	return root, standard
}

const (
	assumedProxy = `{"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": %s, "namespace": %s},
		"spec": {"selector": {"matchLabels": %[3]s}, "template": {
			"metadata": {"labels": %[3]s, "annotations": {"` + assumedKey + `": %s}},
			"spec": {"serviceAccountName": %s, "containers": [{"name": "istio-proxy", "image": "proxyv2", "args": ["proxy", "router"]}]}}}}`
	assumedGateway = `{"apiVersion": "networking.istio.io/v1", "kind": "Gateway", "metadata": {"name": %s, "namespace": %s},
		"spec": {"selector": %s, "servers": [
			{"port": {"number": 80, "name": "http", "protocol": "HTTP"}, "hosts": %[4]s},
			{"port": {"number": 443, "name": "https", "protocol": "HTTPS"}, "hosts": %[4]s, "tls": {"mode": "SIMPLE", "credentialName": "assumed"}}]}}`
)

// madeUp fills a document with values as JSON. It gives nothing if they make no valid object, as a misspelt name may not.
func madeUp(document string, values ...any) []*resource.Object {
	for i, value := range values {
		values[i], _ = json.Marshal(value) // strings, and lists and maps of them
	}
	o, err := resource.FromJSON(fmt.Appendf(nil, document, values...), resource.Options{})
	if err != nil || o.Invalid {
		return nil
	}
	return []*resource.Object{o}
}
