package rollout

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"telltale/internal/envoy/compiled"
	"telltale/internal/model/resource"
)

func TestAnInvalidEditLeavesTheLastGoodVersionAcrossRestarts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		state := t.TempDir()
		p := start(t, state, service, policy("DENY", "/one")).connect()
		p.apply(policy("DENY", "/two"))
		p.apply(policy("DENNY", "/three"), subsets("", "v1"))
		for range 3 {
			p.expect(compiled.Listener, "/two", "!/three")
			p.expect(compiled.Cluster, "|v1|")
			p.expectHolds("AuthorizationPolicy invalid last-good")
			p.stop()
			p = start(t, state, service, policy("DENNY", "/three"), subsets("", "v1")).connect()
		}
	})
}

func TestAVersionTakenOverFromIstiodIsGoodAfterARestartToo(t *testing.T) {
	sloppy := func(name string) *resource.Object {
		o, err := resource.FromJSON([]byte(`{"apiVersion": "networking.istio.io/v1", "kind": "VirtualService", `+
			`"metadata": {"name": "cart", "namespace": "shop"},
			"spec": {"hosts": ["cart"], "http": [{"name": "`+name+`", "retries": {"attempts": 0, "perTryTimeout": "1s"}, `+
			`"route": [{"destination": {"host": "cart"}}]}]}}`), resource.Options{})
		if err != nil || !o.Invalid {
			t.Fatalf("the sample must be readable and invalid: %v", err)
		}
		return o
	}
	synctest.Test(t, func(t *testing.T) {
		state := t.TempDir()
		for _, version := range []*resource.Object{resource.Tolerated(sloppy("inherited")), sloppy("edited")} {
			p := open(t, state)
			objects, _ := resource.Parse("service.yaml", []byte(service), resource.Options{Namespace: "shop"})
			p.Update(resource.Update{Batch: resource.Batch{Upserts: append(objects, version)}})
			if good := p.LastGood(version.Ref); good == nil || !strings.Contains(string(good.JSON), "inherited") {
				t.Errorf("the version in force is not the inherited one; the holds are %v", p.Holds())
			}
			p.stop()
		}
	})
}

func TestWithNoGoodVersion(t *testing.T) {
	for manifest, want := range map[string]string{
		policy("DENNY", "/admin"):       "AuthorizationPolicy invalid denying",
		routeTo("[v1]"):                 "VirtualService invalid left-out",
		filter("ADD", "tardy"):          "EnvoyFilter rejected withholding",
		filter("INSERT_FRIST", "first"): "EnvoyFilter invalid withholding",
		plugin("FAIL_CLOSE"):            "WasmPlugin invalid withholding",
		plugin("FAIL_OPEN"):             "WasmPlugin invalid left-out",
	} {
		synctest.Test(t, func(t *testing.T) {
			p := start(t, "", service).connect()
			p.apply(manifest)
			p.expectHolds(want)
			if refused := len(p.config().Refused) > 0; refused != strings.HasSuffix(want, "withholding") {
				t.Errorf("%s: refused is %v", want, refused)
			}
			start(t, "", service, manifest).connect().expectHolds(want)
		})
	}
}

func TestARejectedPatchIsTakenBackBeforeAnyProxySeesIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := start(t, "", service, filter("INSERT_FIRST", "sound")).connect()
		p.apply(filter("ADD", "tardy"), subsets("", "v1"))
		p.expect(compiled.Listener, "sound", "!tard")
		p.expect(compiled.Cluster, "|v1|")
		p.expectHolds("EnvoyFilter rejected last-good")

		p.apply(strings.Replace(filter("ADD", "tardy"), "{name: cart}", `{name: cart, annotations: {telltale/send-anyway: "true"}}`, 1))
		p.expect(compiled.Listener, "tardy")
		p.expectHolds()
	})
}

func TestPatchesAppliedWithNoProxyConnectedKeepTheirFallback(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		state := t.TempDir()
		p := start(t, state, service, filter("INSERT_FIRST", "sound"))
		p.apply(filter("ADD", "tardy"))
		p.apply(filter("ADD", "tardier"))
		p.stop()
		p = start(t, state, service, filter("ADD", "tardier")).connect()
		p.expect(compiled.Listener, "sound", "!tard")
		p.expectHolds("EnvoyFilter rejected last-good")
	})
}

func TestAnotherObjectsEditCanEndARejection(t *testing.T) {
	extraHost := istio("networking.istio.io/v1alpha3", "EnvoyFilter",
		"{configPatches: [{applyTo: VIRTUAL_HOST, patch: {operation: ADD, value: {name: extra, domains: [api.example]}}}]}")
	entry := istio("networking.istio.io/v1", "ServiceEntry",
		"{hosts: [api.example], resolution: DNS, ports: [{number: 80, name: http, protocol: HTTP}]}")
	synctest.Test(t, func(t *testing.T) {
		p := start(t, "", service, extraHost).connect()
		p.apply(entry)
		p.expectHolds("ServiceEntry rejected left-out")
		p.delete(resource.EnvoyFilter, "cart")
		time.Sleep(retryDelay)
		synctest.Wait()
		p.expect(compiled.Cluster, "api.example")
		p.expectHolds()
	})
}

func TestADeletedObjectDoesNotComeBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		state := t.TempDir()
		start(t, state, service, policy("ALLOW", "/old")).stop()
		start(t, state, service).stop()
		start(t, state, service, policy("ALOW", "/new")).expectHolds("AuthorizationPolicy invalid denying")
	})
}

func TestServingGoesOnWhileNothingCanBeSaved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		state := filepath.Join(t.TempDir(), "state")
		p := start(t, state, service).connect()
		if os.RemoveAll(state) != nil || os.WriteFile(state, nil, 0o600) != nil {
			t.Fatal("could not put a file in the state folder's place")
		}
		p.apply(policy("DENY", "/admin"))
		if p.expect(compiled.Listener, "/admin"); p.StateError() == nil {
			t.Fatal("no error is reported")
		}
		if err := os.Remove(state); err != nil {
			t.Fatal(err)
		}
		time.Sleep(saveRetryDelay)
		if synctest.Wait(); p.StateError() != nil {
			t.Fatal(p.StateError())
		}
		p.stop()
		start(t, state, service, policy("DENNY", "/admin")).expectHolds("AuthorizationPolicy invalid last-good")
	})
}
