package mesh_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"telltale/internal/base/finding"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
	"telltale/test/meshtest"
)

var rootRoute = finding.Ref{Kind: resource.VirtualService, Namespace: "shop", Name: "root"}

func TestDestinationsHaveFullHostsSharesAndOrigins(t *testing.T) {
	m := meshtest.New(t, mesh.Options{},
		`VirtualService shop/root | spec: {hosts: [cart], gateways: [mesh, own, edge/public, old.edge.svc.cluster.local],
			http: [{mirror: {host: copy}, delegate: {name: leaf, namespace: team}}],
			tls: [{match: [{sniHosts: [cart]}], route: [{destination: {host: a.test, port: {number: 443}}}]}],
			tcp: [{route: [{destination: {host: b.test}, weight: 3}, {destination: {host: c.test}, weight: 1},
			{destination: {host: d.test}}]}]}`,
		`VirtualService team/leaf | spec: {http: [{route: [{destination: {host: api, subset: v1}}], mirrorPercentage: {value: 2.5}}]}`)
	route := mesh.RouteOf(m.Ctx, rootRoute)
	if got := fmt.Sprint(route.Parents); got != "[mesh shop/own edge/public edge/old]" {
		t.Errorf("the parents are %s", got)
	}
	var got []string
	for _, d := range route.Destinations() {
		got = append(got, fmt.Sprintf("%s|%s|%d %v%% %s %s", d.Host, d.Subset, d.Port, d.Percent, d.Origin.Object.Name, d.Origin.Field))
	}
	want := []string{
		"api.team.svc.cluster.local|v1|0 100% leaf spec.http[0].route[0].destination",
		"copy.shop.svc.cluster.local||0 2.5% root spec.http[0].mirror",
		"a.test||443 100% root spec.tls[0].route[0].destination",
		"b.test||0 75% root spec.tcp[0].route[0].destination",
		"c.test||0 25% root spec.tcp[0].route[1].destination",
		"d.test||0 0% root spec.tcp[0].route[2].destination",
	}
	if !slices.Equal(got, want) {
		t.Errorf("the destinations are\n%s", strings.Join(got, "\n"))
	}
	written := mesh.WrittenRoute(mesh.Object(m.Ctx, rootRoute), mesh.OptionsOf(m.Ctx))
	if rule := written.HTTP[0]; rule.Delegate.Name != "leaf" || len(rule.Backends) > 0 {
		t.Errorf("WrittenRoute followed the delegate: %+v", rule)
	}
}

// Each case is the matches of a rule that delegates, those of its delegate, and those that one rule would need to do the same.
func TestDelegateIsConfinedToItsRoot(t *testing.T) {
	const dropped = "dropped"
	for _, c := range []struct{ root, delegate, want string }{
		{"", "{uri: {regex: /a.*}}", "{uri: {regex: /a.*}}"},
		{"{uri: {regex: /a.*}}", "", "{uri: {regex: /a.*}}"},
		{"{uri: {prefix: /a}}", "{uri: {exact: /ab}}", "{uri: {exact: /ab}}"},
		{"{uri: {prefix: /a}}", "{uri: {prefix: /b}}", dropped},
		{"{uri: {prefix: /a}}", "{uri: {regex: /a.*}}", dropped},
		{"{uri: {regex: /a.*}}", "{uri: {regex: /a.*}}", dropped},
		{"{uri: {exact: /a}}", "{uri: {prefix: /a}}", dropped},
		{"{uri: {prefix: /a}}", "{uri: {prefix: /a}}, {uri: {prefix: /b}}", dropped},
		{"{uri: {prefix: /a}}, {uri: {prefix: /b}}", "{method: {exact: GET}}",
			"{uri: {prefix: /a}, method: {exact: GET}}, {uri: {prefix: /b}, method: {exact: GET}}"},
		{"{headers: {a: {prefix: x}, b: {exact: z}}}", "{headers: {a: {exact: xy}}, withoutHeaders: {b: {exact: q}}}",
			"{headers: {a: {exact: xy}, b: {exact: z}}, withoutHeaders: {b: {exact: q}}}"},
		{"{queryParams: {a: {exact: x}}}", "{queryParams: {a: {exact: z}}}", dropped},
		{"{uri: {prefix: /a}, ignoreUriCase: true}", "{uri: {prefix: /a}}", dropped},
		{"{name: r, port: 80, sourceLabels: {a: x}}", "{name: d, sourceLabels: {b: z}}",
			"{name: r-d, port: 80, sourceLabels: {a: x, b: z}}"},
		{"{port: 80}", "{port: 81}", dropped},
		{"{sourceLabels: {a: x}}", "{sourceLabels: {a: z}}", dropped},
		{"{sourceNamespace: web}", "{port: 80}", dropped},
		{"{gateways: [mesh, edge]}", "{gateways: [edge]}", "{gateways: [edge]}"},
		{"{gateways: [mesh]}", "{gateways: [edge]}", dropped},
	} {
		const forward = "route: [{destination: {host: cart}}]"
		matchesOf := func(objects ...string) string {
			var text strings.Builder
			for _, rule := range mesh.RouteOf(meshtest.New(t, mesh.Options{}, objects...).Ctx, rootRoute).HTTP {
				for _, m := range rule.Matches {
					fmt.Fprint(&text, m.Name, m.Caller)
					for _, r := range m.Request {
						fmt.Fprint(&text, r.Part, r.Name, r.Negated, r.StringMatch)
					}
				}
			}
			return text.String()
		}
		got := matchesOf("VirtualService shop/root | spec: {hosts: [cart], http: [{match: ["+c.root+"], delegate: {name: leaf}}]}",
			"VirtualService shop/leaf | spec: {http: [{match: ["+c.delegate+"], "+forward+"}]}")
		want := ""
		if c.want != dropped {
			want = matchesOf("VirtualService shop/root | spec: {hosts: [cart], http: [{match: [" + c.want + "], " + forward + "}]}")
		}
		if got != want {
			t.Errorf("%s under %s gives %q, want %q", c.delegate, c.root, got, want)
		}
	}
}
