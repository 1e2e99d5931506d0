package security

import (
	"maps"
	"slices"
	"strings"
	"testing"

	rbacv3 "github.com/envoyproxy/go-control-plane/envoy/config/rbac/v3"
	httprbacv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/rbac/v3"
	netrbacv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/rbac/v3"
	"google.golang.org/protobuf/proto"

	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
	"telltale/test/policytest"
)

const authz = resource.AuthorizationPolicy

var shopAPI = policytest.Workload("shop", "api")

func httpRules(t *testing.T, f HTTPFilter) *rbacv3.RBAC {
	t.Helper()
	config := &httprbacv3.RBAC{}
	if err := f.Value.GetTypedConfig().UnmarshalTo(config); err != nil {
		t.Fatal(err)
	}
	return config.GetRules()
}

func tcpRules(t *testing.T, f NetworkFilter) *rbacv3.RBAC {
	t.Helper()
	config := &netrbacv3.RBAC{}
	if err := f.Value.GetTypedConfig().UnmarshalTo(config); err != nil {
		t.Fatal(err)
	}
	return config.GetRules()
}

func TestInvalidPolicyDeniesWhatItSelects(t *testing.T) {
	for name, c := range map[string]struct {
		kind, body     string
		wholeNamespace bool
	}{
		"misspelt action":      {authz, `spec: {selector: {matchLabels: {app: api}}, action: DENI}`, false},
		"malformed rule":       {authz, `spec: {selector: {matchLabels: {app: api}}, rules: [{to: 1}]}`, false},
		"malformed jwt rule":   {resource.RequestAuthentication, `spec: {selector: {matchLabels: {app: api}}, jwtRules: 1}`, false},
		"unreadable selector":  {authz, `spec: {selector: api}`, true},
		"wildcard selector":    {authz, `spec: {selector: {matchLabels: {app: "ap*"}}, action: DENY}`, true},
		"one impossible label": {authz, `spec: {selector: {matchLabels: {app: api, "tier*": a}}}`, false},
		"selector and target":  {authz, `spec: {selector: {matchLabels: {app: api}}, targetRefs: [{kind: Service, name: api}]}`, false},
		"repeated key":         {authz, `spec: {selector: {matchLabels: {app: api}}, rules: [], rules: [{}]}`, false},
		"unreadable spec":      {resource.RequestAuthentication, `spec: text`, true},
	} {
		t.Run(name, func(t *testing.T) {
			m := policytest.New(t)
			m.PutInvalid(c.kind, "shop", "broken", c.body)
			want := &rbacv3.RBAC{Action: rbacv3.RBAC_DENY, Policies: map[string]*rbacv3.Policy{
				"ns[shop]-policy[broken]-invalid[" + c.kind + "]": {
					Permissions: []*rbacv3.Permission{permissions.always()}, Principals: []*rbacv3.Principal{principals.always()},
				},
			}}
			f := FiltersOf(m.Ctx, shopAPI)
			if http, tcp := httpRules(t, f.AuthzHTTP[0]), tcpRules(t, f.AuthzTCP[0]); !proto.Equal(http, want) || !proto.Equal(tcp, want) {
				t.Errorf("HTTP has %v and TCP has %v, want %v", http, tcp, want)
			}
			if denied := FiltersOf(m.Ctx, policytest.Workload("shop", "cart")) != None; denied != c.wholeNamespace {
				t.Errorf("another workload of the namespace is denied: %v", denied)
			}
			if FiltersOf(m.Ctx, policytest.Workload("bank", "api")) != None {
				t.Error("another namespace is denied")
			}
		})
	}
}

func TestCustomPolicyWithNobodyToAskDenies(t *testing.T) {
	for provider, reason := range map[string]string{
		`{name: other, envoyExtAuthzGrpc: {service: authz.ops.svc.cluster.local, port: 1}}`: "no extension provider",
		`{name: ext, prometheus: {}}`: "is neither",
		`{name: ext, envoyExtAuthzGrpc: {service: shop/authz.ops.svc.cluster.local, ` +
			`port: 1}}`: "no Service or ServiceEntry",
		`{name: ext, envoyExtAuthzGrpc: {service: authz.ops.svc.cluster.local, port: 1, statusOnError: "7"}}`:  "statusOnError",
		`{name: ext, envoyExtAuthzHttp: {service: authz.ops.svc.cluster.local, port: 1, pathPrefix: noslash}}`: "pathPrefix",
	} {
		m := policytest.New(t)
		m.Configure("extensionProviders: [" + provider + "]")
		m.Put(resource.Service, "ops", "authz", `spec: {ports: [{port: 1}]}`)
		m.Put(authz, "shop", "ask", `spec: {action: CUSTOM, provider: {name: ext}, rules: [{}]}`)
		if _, err := Authorizer(m.Ctx, "ext"); err == nil || !strings.Contains(err.Error(), reason) {
			t.Errorf("%s: the error is %v, want %q", provider, err, reason)
		}
		f := FiltersOf(m.Ctx, shopAPI)
		for _, rules := range []*rbacv3.RBAC{httpRules(t, f.CustomHTTP[0]), tcpRules(t, f.CustomTCP[0])} {
			if rules.GetAction() != rbacv3.RBAC_DENY || len(rules.GetPolicies()) != 1 {
				t.Errorf("%s: enforces %v", provider, rules)
			}
		}
	}
}

func TestEachTermIsBlamedOnItsField(t *testing.T) {
	m := policytest.New(t)
	m.Put(authz, "shop", "web", `spec:
  rules:
  - {}
  - from: [{source: {namespaces: [a]}}, {source: {principals: [b], notNamespaces: [c]}}]
    to: [{operation: {paths: [/d], ports: ["80"]}}]
    when: [{key: connection.sni, notValues: [e]}]`)
	f := FiltersOf(m.Ctx, shopAPI)
	rule := compiled.Key("typed_config.rules.policies", "ns[shop]-policy[web]-rule[1]")
	for path, field := range map[string]string{
		"name":                                 "spec",
		rule:                                   "spec.rules[1]",
		rule + ".principals[1].and_ids.ids[1]": "spec.rules[1].from[1].source.notNamespaces",
		rule + ".permissions[0].and_rules.rules[0].or_rules": "spec.rules[1].to[0].operation.paths",
		rule + ".permissions[0].and_rules.rules[2]":          "spec.rules[1].when[0].notValues",
	} {
		if got := f.AuthzHTTP[0].Marks.Blame(path); len(got) != 1 || got[0].Field != field {
			t.Errorf("%s is blamed on %v, want %s", path, got, field)
		}
	}
	onTCP := slices.Collect(maps.Keys(tcpRules(t, f.AuthzTCP[0]).GetPolicies()))
	if !slices.Equal(onTCP, []string{"ns[shop]-policy[web]-rule[0]"}) {
		t.Errorf("TCP allows %v, want only the rule with no HTTP field", onTCP)
	}
}

func TestFiltersAreSharedAndLeftAloneByOtherEdits(t *testing.T) {
	m := policytest.New(t)
	m.Put(authz, "istio-system", "mesh", `spec: {action: DENY, rules: [{from: [{source: {namespaces: [lab]}}]}]}`)
	m.Put(authz, "shop", "cart", `spec: {selector: {matchLabels: {app: cart}}}`)
	shared := FiltersOf(m.Ctx, shopAPI)
	if FiltersOf(m.Ctx, policytest.Workload("bank", "vault")) != shared {
		t.Error("workloads under the same policies have filters of their own")
	}
	m.Put(authz, "shop", "cart", `spec: {selector: {matchLabels: {app: cart}}, rules: [{}]}`)
	if FiltersOf(m.Ctx, shopAPI) != shared || m.Graph().Computed()["security.filters"] != 1 {
		t.Errorf("an edit to another workload's policy recompiled: %v", m.Graph().Computed())
	}
}

func TestTrustDomainAliases(t *testing.T) {
	for principal, want := range map[string]string{
		"cluster.local/ns/a/sa/b": "new.td/ns/a/sa/b old.td/ns/a/sa/b third/ns/a/sa/b",
		"old.td/ns/a/sa/*":        "new.td/ns/a/sa/* old.td/ns/a/sa/* third/ns/a/sa/*",
		"*.td/ns/a/sa/b":          "*.td/ns/a/sa/b third/ns/a/sa/b",
		"*/ns/a/sa/b":             "*/ns/a/sa/b",
		"foreign/ns/a/sa/b":       "foreign/ns/a/sa/b",
		"cluster.local/ns/a/*":    "cluster.local/ns/a/*",
	} {
		condition := mesh.AuthzCondition{Key: mesh.KeyPrincipal, Values: []string{principal}}
		if got := strings.Join(condition.Aliased(mesh.OwnDomains{Names: []string{"new.td", "old.td", "third"}}), " "); got != want {
			t.Errorf("%s stands for %s, want %s", principal, got, want)
		}
	}
}
