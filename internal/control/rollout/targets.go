package rollout

import (
	"slices"
	"strings"

	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// These questions ignore exportTo and Sidecar scope: a grace period is for
// what has not been applied yet, and what is applied but hidden won't appear by waiting.

type target struct{ host, subset string }

type destination struct {
	target
	origin finding.Origin
}

func (d destination) sameTarget(o destination) bool { return d.target == o.target }

func destinations(o *resource.Object, options mesh.Options) []destination {
	var all []destination
	add := func(d *networking.Destination, field string, indexes ...any) {
		if d != nil {
			all = append(all, destination{target{fullHost(d.GetHost(), o.Namespace, options), d.GetSubset()}, o.At(field, indexes...)})
		}
	}
	spec := resource.Spec[*networking.VirtualService](o)
	for i, rule := range spec.GetHttp() {
		for j, route := range rule.GetRoute() {
			add(route.GetDestination(), "spec.http[%d].route[%d].destination", i, j)
		}
		add(rule.GetMirror(), "spec.http[%d].mirror", i)
		for j, mirror := range rule.GetMirrors() {
			add(mirror.GetDestination(), "spec.http[%d].mirrors[%d].destination", i, j)
		}
	}
	for i, rule := range spec.GetTcp() {
		for j, route := range rule.GetRoute() {
			add(route.GetDestination(), "spec.tcp[%d].route[%d].destination", i, j)
		}
	}
	for i, rule := range spec.GetTls() {
		for j, route := range rule.GetRoute() {
			add(route.GetDestination(), "spec.tls[%d].route[%d].destination", i, j)
		}
	}
	return all
}

func fullHost(host, namespace string, options mesh.Options) string {
	if host == "*" || strings.ContainsAny(host, ".:") {
		return host
	}
	return host + "." + namespace + ".svc." + options.Domain
}

// patterns returns a host and each wildcard that covers it.
func patterns(host string) []string {
	all := []string{host, "*"}
	for i, r := range host {
		if r == '.' {
			all = append(all, "*"+host[i:])
		}
	}
	return all
}

var services = mesh.NewIndex("rollout.services", func(o *resource.Object, options mesh.Options) []string {
	if o.Kind == resource.Service {
		return []string{fullHost(o.Name, o.Namespace, options)}
	}
	var hosts []string
	for _, host := range resource.Spec[*networking.ServiceEntry](o).GetHosts() {
		hosts = append(hosts, host, fullHost(host, o.Namespace, options))
	}
	return hosts
}, resource.Service, resource.ServiceEntry)

var rules = mesh.NewIndex("rollout.rules", func(o *resource.Object, options mesh.Options) []string {
	return []string{fullHost(ruleOf(o).GetHost(), o.Namespace, options)}
}, resource.DestinationRule)

var routes = mesh.NewIndex("rollout.routes", func(o *resource.Object, options mesh.Options) []target {
	var keys []target
	for _, d := range destinations(o, options) {
		if d.subset == "" {
			continue
		}
		for _, pattern := range patterns(d.host) {
			keys = append(keys, target{pattern, d.subset})
		}
	}
	return keys
}, resource.VirtualService)

// discovered is false for an object that the discoverySelectors leave without effect.
// A ConfigMap may be the mesh config or a policy's param, and those count wherever they are.
func discovered(c *memo.Ctx, ref finding.Ref) bool {
	return ref.Namespace == "" || ref.Kind == resource.ConfigMap || mesh.Discovered(c, ref.Namespace)
}

func hostExists(c *memo.Ctx, host string) bool {
	return slices.ContainsFunc(patterns(host), func(pattern string) bool {
		return slices.ContainsFunc(services.Refs(c, pattern), func(ref finding.Ref) bool { return discovered(c, ref) })
	})
}

func rulesFor(c *memo.Ctx, host string) []finding.Ref {
	var refs []finding.Ref
	for _, pattern := range patterns(host) {
		refs = append(refs, rules.Refs(c, pattern)...)
	}
	return slices.DeleteFunc(refs, func(ref finding.Ref) bool { return !discovered(c, ref) })
}

// usesOf finds the routes in effect that go to a subset. The host may be a wildcard.
func usesOf(c *memo.Ctx, subset target) []destination {
	var uses []destination
	for _, o := range routes.Objects(c, subset) {
		for _, d := range destinations(o, mesh.OptionsOf(c)) {
			if d.subset == subset.subset && mesh.HostCovers(subset.host, d.host) && discovered(c, o.Ref) {
				uses = append(uses, d)
			}
		}
	}
	return uses
}
