package rollout

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"telltale/internal/base/finding"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/resource"
)

var (
	deny      = authz("deny", "DENY", "/admin, /debug")
	allowA    = authz("a", "ALLOW", "/a")
	allowB    = authz("b", "ALLOW", "/b")
	strict    = mtls("strict", "STRICT")
	tokens    = object("RequestAuthentication", "tokens", "jwtRules: [{issuer: me, jwksUri: 'https://sso.example/keys'}]")
	endpoint  = object("WorkloadEntry", "web", "address: 10.0.0.9, labels: {app: web, tier: front}")
	route     = object("VirtualService", "route", "hosts: [cart], http: [{timeout: 1s, route: [{destination: {host: cart}}]}]")
	authPatch = strings.Replace(strings.SplitN(filter("INSERT_FIRST", "auth"), "\n", 2)[1], "apiVersion", "---\napiVersion", 1)
)

func TestOnlyARemovalThatLetsInMoreWaits(t *testing.T) {
	const exception = "selector: {matchLabels: {app: web}}"
	const egress = "egress: [{hosts: ['./*']}]"
	discovery := meshConfig("mesh", "discoverySelectors: [{matchLabels: {mesh: x}}]")
	shop := func(labels string) string {
		return "---\n{apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {" + labels + "}}}\n"
	}
	edge := func(tls string) string {
		return object("Gateway", "edge", "servers: [{port: {number: 80, name: http, protocol: HTTP}, hosts: [a.example]"+tls+"}]")
	}
	for name, c := range map[string]struct{ before, after, held string }{
		"a DENY":                      {deny, "", "deny missing"},
		"a path of a DENY":            {deny, authz("deny", "DENY", "/admin"), "deny missing"},
		"the end of a DENY's path":    {deny, authz("deny", "DENY", "/admin, /deb"), "deny missing"},
		"a DENY's action":             {deny, strings.Replace(deny, "action: DENY, ", "", 1), "deny missing"},
		"a DENY that is renamed":      {deny, authz("other", "DENY", "/debug, /admin*"), ""},
		"a DENY that is rewritten":    {deny, authz("deny", "DENY", "/secret"), ""},
		"the only ALLOW":              {allowA, "", "a missing"},
		"one ALLOW of two":            {allowA + allowB, allowB, ""},
		"both ALLOWs":                 {allowA + allowB, "", "a missing, b missing"},
		"a path of an ALLOW":          {authz("a", "ALLOW", "/a, /b"), allowA, ""},
		"an ALLOW's condition":        {allowA, object("AuthorizationPolicy", "a", "action: ALLOW, rules: [{}]"), "a missing"},
		"an ALLOW beside a wider one": {authz("istio-system/all", "ALLOW", "/") + allowA, authz("istio-system/all", "ALLOW", "/"), ""},
		"an ALLOW beside a DENY":      {allowA + deny, deny, "a missing"},
		"an ALLOW beside another's": {
			allowA + authz("b", "ALLOW", "/b", selects("app: db")), authz("b", "ALLOW", "/b", selects("app: db")), "a missing",
		},
		"an AUDIT policy":         {authz("audit", "AUDIT", "/"), "", ""},
		"STRICT":                  {strict, "", "strict missing"},
		"STRICT under STRICT":     {strict + mtls("istio-system/all", "STRICT"), mtls("istio-system/all", "STRICT"), ""},
		"an exception to STRICT":  {strict + mtls("lax", "PERMISSIVE", exception), strict, ""},
		"token rules":             {tokens, "", "tokens missing"},
		"a patch":                 {authPatch, "", "cart missing"},
		"a patch that is renamed": {authPatch, strings.Replace(authPatch, "name: cart", "name: new", 1), ""},
		"a route":                 {route, "", ""},
		"a route that refuses": {
			object("VirtualService", "v", "hosts: [cart], http: [{directResponse: {status: 403}}]"), "", "v missing",
		},
		"a confined Sidecar": {object("Sidecar", "s", "outboundTrafficPolicy: {mode: REGISTRY_ONLY}"), "", "s missing"},
		"a Sidecar's confinement": {
			object("Sidecar", "s", "outboundTrafficPolicy: {mode: REGISTRY_ONLY}, "+egress), object("Sidecar", "s", egress), "s missing",
		},
		"a route's refusal": {
			strings.Replace(route, "http: [", "http: [{match: [{uri: {prefix: /admin}}], directResponse: {status: 403}}, ", 1),
			route, "route missing",
		},
		"a route's timeout":                 {route, strings.Replace(route, "timeout: 1s, ", "", 1), ""},
		"a Gateway's redirect":              {edge(", tls: {httpsRedirect: true}"), edge(""), "edge missing"},
		"the label that discovers a DENY":   {discovery + shop("mesh: x") + deny, discovery + shop("") + deny, "shop missing"},
		"the label that discovers no guard": {discovery + shop("mesh: x"), discovery + shop(""), ""},
		"another label of a namespace":      {discovery + shop("mesh: x, a: b") + deny, discovery + shop("mesh: x") + deny, ""},
		"path normalization": {
			meshConfig("mesh", "pathNormalization: {normalization: MERGE_SLASHES}"), meshConfig("mesh", ""), "istio missing",
		},
		"a misspelt mesh setting": {
			meshConfig("mesh", "pathNormalization: {normalization: MERGE_SLASHES}"),
			meshConfig("mesh", "pathNormalisation: {normalization: MERGE_SLASHES}"), "istio missing",
		},
		"a misspelt label": {
			endpoint + authz("d", "DENY", "/", selects("app: web")), endpoint + authz("d", "DENY", "/", selects("app: wbe")), "d missing",
		},
		"a mesh setting that is inert": {meshConfig("mesh", "accessLogFile: /dev/stdout"), meshConfig("mesh", ""), ""},
		"an ALLOW whose workloads another selects by other labels": {
			endpoint + authz("a", "ALLOW", "/a", selects("app: web")) + authz("b", "ALLOW", "/b", selects("tier: front")),
			endpoint + authz("b", "ALLOW", "/b", selects("tier: front")), "",
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := startFolder(t, Options{}, c.before)
				f.write("subject.yaml", c.after)
				f.expectHeld(c.held)
				endGrace()
				f.expectHeld("")
				if logged := strings.Contains(f.logged.String(), "opens="); c.held != "" && !logged {
					t.Error("what the removal opens was not logged")
				}
			})
		})
	}
}

func TestAMissingFileIsJudgedObjectByObject(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		text := deny + allowA + endpoint + route
		f := startFolder(t, Options{}, text)
		f.write("other.yaml", allowB)
		f.remove("subject.yaml")
		f.expectHeld("deny missing, route missing")
		f.expect(compiled.Listener, "/admin", "!policy[a]")
		time.Sleep(DefaultGrace - time.Second)
		f.write("subject.yaml", text)
		endGrace()
		f.expectHeld("")
		f.expect(compiled.Listener, "/admin", "policy[a]")
	})
}

func TestInAClusterARemovalIsLoggedAndDoesNotWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := start(t, "", service, policy("DENY", "/admin"))
		p.delete(resource.AuthorizationPolicy, "cart")
		p.expectHolds()
		want := `"guard removed" object="AuthorizationPolicy shop/cart" opens="requests that it refuses`
		if !strings.Contains(p.logged.String(), want) {
			t.Errorf("the log has %q", p.logged)
		}
	})
}

func TestLostMeshConfigStaysUntilItIsReplaced(t *testing.T) {
	for text, held := range map[string]string{
		"": "istio missing", meshConfig("meshNetworks", ""): "istio missing", meshConfig("mseh", ""): "istio invalid",
	} {
		synctest.Test(t, func(t *testing.T) {
			f := startFolder(t, Options{}, meshConfig("mesh", "accessLogFile: /dev/marker"))
			f.write("subject.yaml", text)
			endGrace()
			f.expectHeld(held)
			f.expect(compiled.Listener, "/dev/marker")
			f.write("subject.yaml", meshConfig("mesh", "{}"))
			f.expectHeld("")
			f.expect(compiled.Listener, "!/dev/marker")
		})
	}
}

func TestAnEmptyFolderRemovesNothingUnlessThatIsAllowed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		state := t.TempDir()
		f := startFolder(t, Options{StateDir: state}, deny)
		f.remove("subject.yaml")
		f.remove("base.yaml")
		endGrace()
		f.expectHeld("cart missing, deny missing")
		f.stop()

		gone := []finding.Ref{f.Holds()[0].Object, f.Holds()[1].Object}
		for _, allowed := range []bool{false, false, true} {
			p := openWith(t, Options{StateDir: state, Folder: true, AllowEmpty: allowed})
			p.Update(resource.Update{Batch: resource.Batch{Deletes: gone}, Lost: gone})
			endGrace()
			if kept := p.LastGood(gone[0]) != nil; p.Ready() != allowed || kept == allowed {
				t.Errorf("with AllowEmpty %v, the policy is kept: %v, and not ready because %q", allowed, kept, p.NotReady())
			}
			p.stop()
		}
	})
}

func TestAWorkloadThatIsCutShortKeepsItsLabels(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := startFolder(t, Options{}, endpoint)
		update := f.change("subject.yaml", object("WorkloadEntry", "web", "address: 10.0.0.9, labels: {app: we}"))
		update.Lost = []finding.Ref{update.Upserts[0].Ref}
		f.Update(update)
		f.expectHeld("web missing")
		f.remove("subject.yaml")
		f.expectHeld("")
	})
}

func TestACopyThatKeepsItsNameReplacesAGuardOnlyAfterTheGracePeriod(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := startFolder(t, Options{}, deny)
		update := f.change("copy.yaml", authz("deny", "DENY", "/other"))
		update.Upserts[0].Findings = []finding.Finding{{Code: finding.DuplicateObject}}
		f.Update(update)
		f.expectHeld("deny missing")
		endGrace()
		f.expectHeld("")
	})
}

func TestARouteWhoseFileIsMissingGoesAtOnceIfItWasRenamed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := startFolder(t, Options{}, route)
		f.remove("subject.yaml")
		f.write("new.yaml", strings.NewReplacer("name: route", "name: new", "1s", "2s").Replace(route))
		f.expectHeld("route missing")
		f.write("new.yaml", strings.Replace(route, "name: route", "name: new", 1))
		f.expectHeld("")
	})
}
