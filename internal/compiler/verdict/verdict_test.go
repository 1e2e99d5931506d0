package verdict

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"sigs.k8s.io/yaml"

	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
)

var (
	upstream = ProxyOf(&mesh.Proxy{Class: mesh.Class{Build: mesh.Upstream}})
	istio    = ProxyOf(&mesh.Proxy{Class: mesh.Class{Build: mesh.Istio}})
)

const (
	extensions = `"@type": type.googleapis.com/envoy.extensions.`
	router     = `{name: router, typed_config: {` + extensions + `filters.http.router.v3.Router}}`
	manager    = "filter_chains[0].filters[0].typed_config."
)

func sealed(t testing.TB, of compiled.Type, text string) *compiled.Resource {
	t.Helper()
	m := (&compiled.Resource{Type: of}).Message()
	json, err := yaml.YAMLToJSON([]byte(text))
	if err == nil {
		err = protojson.Unmarshal(json, m)
	}
	if err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return compiled.Seal(m, nil)
}

func withFilters(t testing.TB, filters string) *compiled.Resource {
	return sealed(t, compiled.Listener, `{name: l, address: {socket_address: {address: 127.0.0.1, port_value: 80}},
		filter_chains: [{filters: [{name: hcm,
		typed_config: {`+extensions+`filters.network.http_connection_manager.v3.HttpConnectionManager, stat_prefix: s, route_config: {},
		http_filters: [`+filters+`]}}]}]}`)
}

func withFilter(t testing.TB, config string) *compiled.Resource {
	return withFilters(t, "{name: f, typed_config: {"+config+"}}, "+router)
}

func layer(resources ...*compiled.Resource) *compiled.Set { return compiled.NewSet(resources) }

func judged(p Proxy, r *compiled.Resource) []Problem {
	return Judge(memo.NewGraph().Read(), p, r.Type, compiled.Layers{layer(r)})
}

func TestAProblemPointsAtItsField(t *testing.T) {
	for _, c := range []struct {
		resource             *compiled.Resource
		path, other, message string
	}{
		{
			withFilters(t, router+", {name: cors, typed_config: {"+extensions+"filters.http.cors.v3.Cors}}"),
			manager + "http_filters[1]", manager + "http_filters[0]", `filter "cors" comes after router, which must be last`,
		},
		{
			withFilter(t,
				extensions+`filters.http.rbac.v3.RBAC, rules: {policies: {"ns[a]-rule[0]": {permissions: [{any: true}], `+
					`principals: [{any: true}, {header: {}}]}}}`),
			manager + `http_filters[0].typed_config.rules.policies["ns[a]-rule[0]"].principals[1].header.name`, "",
			"HeaderMatcher.name must not be empty",
		},
		{
			withFilter(t, `"@type": type.googleapis.com/udpa.type.v1.TypedStruct,
				type_url: envoy.extensions.filters.http.fault.v3.HTTPFault,
				value: {headers: [{name: a}, {name: b, invertMatch: 3}]}`),
			manager + "http_filters[0].typed_config.value.headers[1].invert_match", "", "invert_match must be of type bool",
		},
		{
			withFilter(t, extensions+`filters.http.lua.v3.Lua, inline_code: "x = 1\ny = = 2"`),
			manager + "http_filters[0].typed_config.inline_code", "", `on its line 2, near "="`,
		},
		{
			sealed(t, compiled.Route, `{virtual_hosts: [{name: a, domains: [x, y1]}, {name: b, domains: [z]}, {name: c, domains: [Y1]}]}`),
			"virtual_hosts[2].domains[0]", "virtual_hosts[0].domains[1]", `"Y1" of virtual host "c" is already a domain of "a"`,
		},
		{
			sealed(t, compiled.Route,
				`{virtual_hosts: [{name: a, domains: [x]}, {name: b, domains: [z], routes: [{match: {prefix: /}}]}]}`),
			"virtual_hosts[1].routes[0]", "", "Route needs one of route, redirect, direct_response",
		},
	} {
		problems := judged(upstream, c.resource)
		if len(problems) != 1 {
			t.Errorf("want one problem at %s, got %+v", c.path, problems)
			continue
		}
		p, other := problems[0], ""
		if len(p.Others) > 0 {
			other = p.Others[0].Path
		}
		samePlace := p.Resource == c.resource && p.Path == c.path && other == c.other
		if p.Outcome != Rejected || !samePlace || !strings.Contains(p.Message, c.message) || p.Fix == "" {
			t.Errorf("want %q at %s and %s, got %+v", c.message, c.path, c.other, p)
		}
	}
}

func TestWhatIsLinkedInDependsOnTheBuild(t *testing.T) {
	const golang = "envoy.extensions.filters.http.golang.v3alpha.Config"
	linking := func(disabled bool) Proxy {
		return ProxyOf(&mesh.Proxy{Class: mesh.Class{Build: mesh.Upstream}, Extensions: []*corev3.Extension{
			{Category: httpFilters, Name: "envoy.filters.http.golang", TypeUrls: []string{golang}, Disabled: disabled},
			{Category: httpFilters, Name: "envoy.filters.http.router",
				TypeUrls: []string{"envoy.extensions.filters.http.router.v3.Router"}},
			{Category: "envoy.filters.network", Name: "hcm", TypeUrls: []string{strings.TrimSuffix(connectionManager, ".")}},
		}})
	}
	contrib := `"@type": type.googleapis.com/` + golang + ", library_id: a, library_path: a, plugin_name: a"
	for name, c := range map[string]struct {
		proxy  Proxy
		config string
		want   Outcome
	}{
		"contrib on stock":        {upstream, contrib, Rejected},
		"contrib on Istio's":      {istio, contrib, Unknown},
		"contrib where listed":    {linking(false), contrib, ""},
		"contrib where disabled":  {linking(true), contrib, Rejected},
		"stock where not listed":  {linking(false), extensions + "filters.http.cors.v3.Cors", Rejected},
		"stock on Istio's":        {istio, extensions + "filters.http.cors.v3.Cors", ""},
		"Istio's on stock":        {upstream, `"@type": type.googleapis.com/stats.PluginConfig`, Rejected},
		"Istio's on Istio's":      {istio, `"@type": type.googleapis.com/stats.PluginConfig`, ""},
		"v2 on Istio's":           {istio, `"@type": type.googleapis.com/envoy.config.filter.http.lua.v2.Lua`, Rejected},
		"network type on Istio's": {istio, extensions + "filters.network.echo.v3.Echo", Rejected},
		"a constraint on Istio's": {istio, extensions + "filters.http.buffer.v3.Buffer", Rejected},
	} {
		var got Outcome
		for _, p := range judged(c.proxy, withFilter(t, c.config)) {
			got += p.Outcome
			if (p.Outcome == Unknown) != (p.Code == finding.EnvoyMayReject) {
				t.Errorf("%s: outcome %s with the code %s", name, p.Outcome, p.Code)
			}
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
	if a, b := linking(false), linking(false); a != b || a == linking(true) {
		t.Error("proxies must be equal exactly when their extensions are")
	}
}

func TestLayersOfAnySizeCanClash(t *testing.T) {
	listeners := func(prefix string, from, to int) (all []*compiled.Resource) {
		for port := from; port <= to; port++ {
			all = append(all, sealed(t, compiled.Listener,
				fmt.Sprintf("{name: %s%d, address: {socket_address: {address: 127.0.0.1, port_value: %[2]d}}, filter_chains: [{}]}",
					prefix, port)))
		}
		return all
	}
	for _, last := range []int{20, 30, 60} {
		for prefix, want := range map[string]string{"a": "duplicate-name", "b": "duplicate-address"} {
			first, later := listeners("a", 1, 20), listeners(prefix, 20, last)
			earlier, clashing := first[19], later[0]
			got := Judge(memo.NewGraph().Read(), upstream, compiled.Listener, compiled.Layers{layer(first...), nil, layer(later...)})
			if len(got) != 1 || got[0].Rule != want || got[0].Resource != clashing || got[0].Others[0].Resource != earlier {
				t.Errorf("up to port %d: want one %s, got %+v", last, want, got)
			}
		}
	}
}

func TestAnEditIsJudgedAlone(t *testing.T) {
	g := memo.NewGraph()
	hosts := virtualHosts(100)
	Judge(g.Read(), upstream, compiled.Route, table(hosts))
	before := g.Computed()["verdict.content"]
	hosts = virtualHosts(100) // equal content at other addresses
	hosts[7] = virtualHost(7, 1)
	Judge(g.Read(), upstream, compiled.Route, table(hosts))
	if got := g.Computed()["verdict.content"] - before; got != 2 {
		t.Errorf("judged %d things anew, want the table and one host", got)
	}
}

func TestEveryTypeCanBeWalked(t *testing.T) {
	w := newWalk(memo.NewGraph().Read(), upstream)
	protoregistry.GlobalTypes.RangeMessages(func(m protoreflect.MessageType) bool {
		// Rules see empty messages wherever a constraint is broken, and must not panic.
		w.root(m.New().Interface(), nil)
		return true
	})
	if len(w.faults) < 1000 {
		t.Errorf("only %d faults in an empty message of every type", len(w.faults))
	}
}

func TestTablesNameRealThings(t *testing.T) {
	for name := range slots {
		if _, err := protoregistry.GlobalFiles.FindDescriptorByName(name); err != nil {
			t.Errorf("slot %s: %v", name, err)
		}
	}
	for _, o := range unusedByEnvoy {
		message := reflect.New(o.message.Elem()).Interface().(proto.Message).ProtoReflect().Descriptor()
		for _, field := range o.fields {
			if message.Fields().ByName(protoreflect.Name(field)) == nil {
				t.Errorf("%s has no field %s", message.FullName(), field)
			}
		}
	}
	for name := range terminals {
		if !stock().has(httpFilters, name) && !stock().has(httpFilters+".upstream", name) && !stock().has("envoy.filters.network", name) {
			t.Errorf("no filter is named %s", name)
		}
	}
	seen := map[string]bool{}
	for _, r := range Rules() {
		if _, ok := finding.Lookup(r.Code); !ok || seen[r.ID] {
			t.Errorf("rule %s needs an ID of its own and a code of the catalogue", r.ID)
		}
		seen[r.ID] = true
	}
}

var update = flag.Bool("update", false, "rewrite the list of rules in the docs")

func TestDocsListEveryRule(t *testing.T) {
	const file, header = "../../../docs/verdict.md", "Envoy refuses the following, by code.\n"
	text, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	want, _, _ := strings.Cut(string(text), header)
	want += header
	items := map[string]string{} // by code
	for _, r := range Rules() {
		items[string(r.Code)] += "- " + r.What + "\n"
	}
	for _, code := range slices.Sorted(maps.Keys(items)) {
		want += fmt.Sprintf("\n### %s\n\n%s", code, items[code])
	}
	if *update {
		err = os.WriteFile(file, []byte(want), 0o644)
	} else if string(text) != want {
		err = errors.New("the list is out of date; run go test ./internal/compiler/verdict -update")
	}
	if err != nil {
		t.Error(err)
	}
}

func TestARemoteWasmModuleIsLeftToTheAgent(t *testing.T) {
	wasm := extensions + `filters.http.wasm.v3.Wasm, ` +
		`config: {vm_config: {code: {remote: {http_uri: {uri: "oci://localhost/a", cluster: _, timeout: 1s}}}}}`
	if got := judged(upstream, sealed(t, compiled.Extension, "{name: a, typed_config: {"+wasm+"}}")); len(got) > 0 {
		t.Errorf("over ECDS the agent fetches the module, and needs no sha256: %+v", got)
	}
	if got := judged(upstream, withFilter(t, wasm)); len(got) == 0 || got[0].Outcome != Rejected {
		t.Errorf("in a listener Envoy fetches the module, and needs a sha256: %+v", got)
	}
}
