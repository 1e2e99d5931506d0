// Package describe says what applies to one workload, and from which line.
//
// It asks the resolved mesh the questions that the compiler asks, and judges nothing: that is check's job. It does no I/O.
package describe

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/base/memo"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// Report is what applies to a workload.
type Report struct {
	Workload finding.Ref `json:"workload"`
	// Proxy is sidecar, router or grpc, and empty for a workload outside the mesh, which has no Identity either.
	Proxy    mesh.ProxyType `json:"proxy"`
	Identity string         `json:"identity"`
	// Ambient is set for a workload that is in the mesh with no proxy of its own. Its policies are not listed.
	Ambient bool    `json:"ambient"`
	Entries []Entry `json:"entries"`
}

// Entry is one thing that applies. It has no origin if it is a default, and no position if it came from a cluster.
type Entry struct {
	Topic string `json:"topic"`
	Text  string `json:"text"`
	finding.Origin
	finding.Position
}

// Where names the line, or else the field.
func (e Entry) Where() string { return where(e.Origin, e.Position) }

func where(origin finding.Origin, position finding.Position) string {
	switch {
	case position.File != "":
		return position.String()
	case origin.Object.Name == "":
		return "-"
	}
	return origin.Object.String() + " " + origin.Field
}

type describer struct {
	c       *memo.Ctx
	w       *mesh.Workload
	entries []Entry
}

func (d *describer) add(topic string, at finding.Origin, format string, args ...any) {
	d.entries = append(d.entries, Entry{topic, fmt.Sprintf(format, args...), at, mesh.Object(d.c, at.Object).Position(at.Field)})
}

// Workload describes a workload: how calls get to it, and what its proxy is told.
func Workload(c *memo.Ctx, w *mesh.Workload) Report {
	d, targets := &describer{c: c, w: w, entries: []Entry{}}, mesh.TargetsOf(c, w)
	for _, t := range targets {
		d.add("service", t.Port.Origin, "%s:%d (%s) reaches port %d",
			t.Service.Host, t.Port.Number, cmp.Or(t.Port.Protocol, "sniffed"), t.TargetPort)
	}
	for _, service := range lists.Unique(lists.Map(targets, func(t mesh.Target) mesh.ServiceID { return t.Service })) {
		d.routesTo(service, d.subsets(service))
	}
	report := Report{Workload: w.Object, Proxy: w.Proxy, Ambient: mesh.IsAmbient(c, w)}
	if w.Proxy != "" {
		report.Identity = w.Principal(mesh.Config(c).GetTrustDomain())
		d.listeners()
		d.mutualTLS(targets)
		d.policies()
	}
	report.Entries = d.entries
	return report
}

// subsets returns those that the workload is in, by the rule that a caller in its own namespace gets.
func (d *describer) subsets(service mesh.ServiceID) (in []string) {
	caller := mesh.ClientOf(d.c, mesh.Class{Type: mesh.Sidecar, Namespace: d.w.Object.Namespace})
	rule := mesh.DestinationRuleFor(d.c, caller, service)
	if rule == nil {
		return nil
	}
	for _, ref := range rule.Merged {
		d.add("destination", ref.AtName(), "%s applies to calls to %s", ref, service.Host)
	}
	for i, subset := range rule.Subsets() {
		if d.w.Labels.Match(subset.GetLabels()) {
			in = append(in, subset.GetName())
			d.add("destination", rule.SubsetOrigins[i], "it is in the subset %s", subset.GetName())
		}
	}
	if len(in) == 0 && len(rule.Subsets()) > 0 {
		d.add("destination", rule.Object.At("spec.subsets"), "it is in none of the subsets")
	}
	return in
}

func (d *describer) routesTo(service mesh.ServiceID, subsets []string) {
	for _, kind := range append([]string{resource.VirtualService}, resource.RouteKinds...) {
		for _, ref := range mesh.RefsOfKind(d.c, kind) {
			route := mesh.RouteOf(d.c, ref)
			if route == nil || kind == resource.VirtualService && len(route.Hosts) == 0 { // a delegate counts in the routes that name it
				continue
			}
			for _, backend := range route.Destinations() {
				if backend.Host != service.Host {
					continue
				}
				share := fmt.Sprintf("sends %g%% of a rule's traffic", backend.Percent)
				if backend.Mirror {
					share = fmt.Sprintf("mirrors %g%% of a rule's traffic", backend.Percent)
				}
				switch {
				case backend.Subset == "":
					d.add("route", backend.Origin, "%s %s to %s", ref, share, service.Host)
				case slices.Contains(subsets, backend.Subset):
					d.add("route", backend.Origin, "%s %s to its subset %s", ref, share, backend.Subset)
				default:
					d.add("route", backend.Origin, "%s %s to the subset %s, which it is not in", ref, share, backend.Subset)
				}
			}
		}
	}
}

func (d *describer) listeners() {
	if d.w.Proxy != mesh.Router {
		return
	}
	for _, l := range mesh.AllListeners(d.c, mesh.GatewayProxyOf(d.c, mesh.ProxyOf(d.c, d.w))) {
		text := fmt.Sprintf("%s on port %d for %s", l.Protocol, l.Port, cmp.Or(strings.Join(l.WrittenHosts, ", "), "*"))
		if l.Dropped != "" {
			text += ", which is not run"
		}
		d.add("listener", l.Origin, "%s: %s", mesh.Shown(l.Origin.Object), text)
	}
}

func (d *describer) mutualTLS(targets []mesh.Target) {
	if d.w.Proxy == mesh.Router {
		return
	}
	policy := mesh.PeerPolicyOf(d.c, d.w.Object.Namespace, d.w.Labels)
	d.add("mutual TLS", policy.Default.Origin, "%s", policy.Default.Mode)
	for _, port := range policy.Ports {
		d.add("mutual TLS", port.Origin, "%s on port %d", port.Mode, port.Port)
	}
	for _, port := range lists.Distinct(lists.Map(targets, func(t mesh.Target) uint32 { return t.TargetPort })) {
		if d.w.Proxy == mesh.Sidecar && !mesh.SidecarReceives(d.c, d.w, port) {
			d.add("mutual TLS", d.w.Object.AtName(), "port %d is not captured, so no policy guards it", port)
		}
	}
}

func (d *describer) policies() {
	for _, p := range Policies(d.c, d.w) {
		d.add("authorization", p.Origin, "%s: %s, with %s", p.Object, p.ShownAction(), p.countedRules())
	}
	if sidecar := mesh.ScopeOf(d.c, mesh.ProxyOf(d.c, d.w).Class).Sidecar; sidecar.Name != "" {
		d.add("scope", sidecar.AtName(), "%s", sidecar)
	}
	for _, of := range []struct{ topic, kind string }{
		{"tokens", resource.RequestAuthentication}, {"telemetry", resource.Telemetry}, {"settings", resource.ProxyConfig},
		{"extension", resource.WasmPlugin}, {"extension", resource.EnvoyFilter},
	} {
		for _, o := range selecting(d.c, d.w, of.kind) {
			d.add(of.topic, o.AtName(), "%s selects it", o.Ref)
		}
	}
	for _, ref := range mesh.UnmodelledGuardsOn(d.c, d.w) {
		d.add("not modelled", ref.AtName(), "%s may also apply", ref)
	}
}

func selecting(c *memo.Ctx, w *mesh.Workload, kind string) []*resource.Object {
	return mesh.Audience{Kind: kind, Namespace: w.Object.Namespace, Labels: w.Labels}.Policies(c)
}
