package extension

import (
	"bytes"
	"strings"
	"testing"

	"telltale/internal/compiler/compile/security"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
	"telltale/test/policytest"
)

var shopAPI = policytest.Workload("shop", "api")

func TestPluginsStandInTheirPhases(t *testing.T) {
	m := policytest.New(t)
	m.Put(resource.AuthorizationPolicy, "shop", "all", `spec: {rules: [{}]}`)
	m.Put(resource.RequestAuthentication, "shop", "all", `spec: {jwtRules: [{issuer: "https://sso.example"}]}`)
	m.Put(resource.WasmPlugin, "istio-system", "a-root", `spec: {url: "file:///m"}`)
	for name, spec := range map[string]string{
		"late":   ``,
		"login":  `phase: AUTHN, match: [{mode: SERVER}]`,
		"low":    `phase: AUTHZ, priority: -1`,
		"top":    `phase: AUTHZ, priority: 9, match: [{ports: [{number: 80}]}]`,
		"count":  `phase: STATS`,
		"stream": `type: NETWORK`,
	} {
		m.Put(resource.WasmPlugin, "shop", name, `spec: {url: "file:///m", `+spec+`}`)
	}
	chain := func(side mesh.Side, port uint32, guards *security.Filters) string {
		var names []string
		for _, f := range PluginsOf(m.Ctx, shopAPI).HTTP(side, port, guards) {
			names = append(names, f.Value.GetName()[strings.LastIndex(f.Value.GetName(), ".")+1:])
		}
		return strings.Join(names, " ")
	}
	guards := security.FiltersOf(m.Ctx, shopAPI)
	if got, want := chain(mesh.SideInbound, 80, guards), "login jwt_authn top low rbac count late a-root"; got != want {
		t.Errorf("inbound is %q, want %q", got, want)
	}
	if got, want := chain(mesh.SideOutbound, 81, security.None), "low count late a-root"; got != want {
		t.Errorf("outbound is %q, want %q", got, want)
	}
}

func TestNewModuleLeavesListenersAlone(t *testing.T) {
	m, names := policytest.New(t), []string{namePrefix + "shop.p"}
	m.Put(resource.WasmPlugin, "shop", "p", `spec: {url: "file:///one"}`)
	before := PluginsOf(m.Ctx, shopAPI)
	m.Put(resource.WasmPlugin, "shop", "p", `spec: {url: "file:///two"}`)
	if PluginsOf(m.Ctx, shopAPI) != before {
		t.Error("the placement changed")
	}
	if config := Compile(m.Ctx, &mesh.Proxy{Class: shopAPI}, names).Get(names[0]); !bytes.Contains(config.Bytes(), []byte("/two")) {
		t.Errorf("the config is still %v", config.Message())
	}
}

func TestPullSecretGoesOnlyToProvenProxiesThatThePluginSelects(t *testing.T) {
	m, names := policytest.New(t), []string{namePrefix + "shop.p"}
	m.Put(resource.WasmPlugin, "shop", "p", `spec: {url: registry.example/m, imagePullSecret: pull}`)
	m.Put(resource.Secret, "shop", "pull",
		"type: kubernetes.io/dockerconfigjson\n"+`stringData: {.dockerconfigjson: '{"auths":{"marker":{}}}'}`)
	for proxy, want := range map[*mesh.Proxy]bool{
		{Class: shopAPI, Proven: true}: true,
		{Class: shopAPI}:               false,
		{Class: policytest.Workload("bank", "api"), Proven: true}: false,
	} {
		config := Compile(m.Ctx, proxy, names).Get(names[0])
		if got := config != nil && bytes.Contains(config.Bytes(), []byte("marker")); got != want {
			t.Errorf("a proxy in %s with Proven %v has the secret: %v", proxy.Namespace, proxy.Proven, got)
		}
	}
}
