package rollout

import (
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"telltale/internal/base/finding"
	"telltale/internal/envoy/compiled"
)

const byReference = "targetRefs: [{kind: Service, group: '', name: cart}]"

func TestNothingLetsInMoreWhileAGuardInItsFileIsBroken(t *testing.T) {
	edge := func(hosts string) string {
		return object("Gateway", "edge", "servers: [{port: {number: 80, name: http, protocol: HTTP}, hosts: ["+hosts+"]}]")
	}
	public := func(prefix string) string {
		return object("VirtualService", "a",
			"hosts: [a.example], gateways: [edge], http: [{match: [{uri: {prefix: "+prefix+"}}], route: [{destination: {host: cart}}]}]")
	}
	for name, c := range map[string]struct{ before, after, held string }{
		"a second ALLOW":   {allowA, allowA + allowB, "b guard-broken, "},
		"a first ALLOW":    {"", allowA, ""},
		"a wider ALLOW":    {allowA, authz("a", "ALLOW", "/a*"), "a guard-broken, "},
		"a narrower ALLOW": {authz("a", "ALLOW", "/a*"), allowA, ""},
		"a replaced ALLOW": {allowA, allowB, "a guard-broken, b guard-broken, "},
		"a wider DENY":     {authz("c", "DENY", "/c"), authz("c", "DENY", "/c, /d"), ""},
		"a narrower DENY":  {authz("c", "DENY", "/c*"), authz("c", "DENY", "/cart"), "c guard-broken, "},
		"a dry run": {
			allowA, strings.Replace(allowA, "name: a", "annotations: {istio.io/dry-run: 'true'}, name: a", 1), "a guard-broken, ",
		},
		"a wider route on a gateway": {edge("a.example") + public("/shop"), edge("a.example") + public("/"), "a guard-broken, "},
		"a narrower one":             {edge("a.example") + public("/shop"), edge("a.example") + public("/shop/cart"), ""},
		"a route's timeout":          {route, strings.Replace(route, "1s", "2s", 1), ""},
	} {
		for how, broken := range map[string]string{
			"invalid":       authz("deny", "DENNY", "/admin"),
			"unenforceable": authz("deny", "DENY", "/admin", byReference),
		} {
			t.Run(name+" beside one that is "+how, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					f := startFolder(t, Options{}, deny+c.before)
					f.write("subject.yaml", broken+c.after)
					endGrace()
					f.expectHeld(c.held + "deny " + how)
					f.expect(compiled.Listener, "/debug")
					f.write("subject.yaml", deny+c.after)
					f.expectHeld("")
				})
			})
		}
	}
	synctest.Test(t, func(t *testing.T) {
		f := startFolder(t, Options{}, strict+edge("a.example"))
		f.write("subject.yaml", strings.Replace(authPatch, "INSERT_FIRST", "ADD", 1)+mtls("strict", "PERMISSIVE")+edge("a.example, b.example"))
		f.expectHeld("cart rejected, edge guard-broken, strict guard-broken")
	})
}

func TestAGuardThatWouldGuardNothingIsAFault(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := startFolder(t, Options{}, authz("new", "DENY", "/admin", byReference)+mtls("istio-system/all", "STRICT"))
		f.write("subject.yaml", authz("new", "DENY", "/admin", byReference)+mtls("istio-system/all", "STRICT", selects("app: web")))
		f.expectHolds("AuthorizationPolicy unenforceable left-out", "PeerAuthentication unenforceable last-good")
	})
}

func TestARunningProxyIsOfferedItsListenersWithoutAWithheldFilter(t *testing.T) {
	for _, operation := range []string{"ADD", "INSERT_FRIST"} {
		synctest.Test(t, func(t *testing.T) {
			f := startFolder(t, Options{}, strings.Replace(authPatch, "name: cart", "name: old", 1))
			f.write("new.yaml", strings.NewReplacer("INSERT_FIRST", operation, "name: auth", "name: tardy").Replace(authPatch))
			f.write("deny.yaml", deny)
			f.remove("subject.yaml") // the broken filter may be meant to replace this one
			endGrace()
			var offered string
			for _, refusal := range f.config().Refused {
				if refusal.Substitute != nil {
					offered += string(refusal.Substitute.Listener.Bytes())
				}
			}
			if !strings.Contains(offered, "/admin") || !strings.Contains(offered, "cors.v3") || strings.Contains(offered, "tardy") {
				t.Errorf("with %s, the substitutes are %q", operation, offered)
			}
		})
	}
}

func TestARenamedPatchThatClashesWithItsOldSelfTakesOverAtOnce(t *testing.T) {
	adds := func(name, routes string) string {
		return object("EnvoyFilter", name,
			"configPatches: [{applyTo: VIRTUAL_HOST, patch: {operation: ADD, value: {name: "+routes+", domains: [api.example]}}}]")
	}
	synctest.Test(t, func(t *testing.T) {
		f := startFolder(t, Options{}, adds("old", "earlier"))
		f.write("subject.yaml", adds("new", "later"))
		f.expectHeld("")
		f.expect(compiled.Route, "later", "!earlier")
	})
}

func TestWhatLetsInMoreWaitsForThePluginBesideIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var pending, rejected atomic.Bool
		pending.Store(true)
		f := startFolder(t, Options{PluginProgress: func(finding.Ref) (bool, bool) { return pending.Load(), rejected.Load() }}, allowA)
		f.write("subject.yaml", authz("a", "ALLOW", "'*'")+object("WasmPlugin", "login", "url: 'https://modules.example/login.wasm'"))
		for _, ends := range []bool{true, false} {
			time.Sleep(time.Second)
			synctest.Wait()
			if f.expectHeld("a guard-broken"); f.Holds()[0].Until.IsZero() == ends {
				t.Errorf("the hold should end by itself: %v", ends)
			}
			rejected.Store(true)
		}
		pending.Store(false)
		rejected.Store(false)
		endGrace()
		f.expectHeld("")
	})
}

func TestPluginsDoNotWaitForEachOther(t *testing.T) {
	plugins := func(version string) (text string) {
		for _, name := range []string{"a", "b"} {
			text += object("WasmPlugin", name, "url: 'https://modules.example/"+version+".wasm'")
		}
		return text
	}
	synctest.Test(t, func(t *testing.T) {
		f := startFolder(t, Options{PluginProgress: func(finding.Ref) (bool, bool) { return false, true }}, plugins("dead"))
		endGrace()
		f.write("subject.yaml", plugins("mended"))
		f.expectHeld("")
	})
}
