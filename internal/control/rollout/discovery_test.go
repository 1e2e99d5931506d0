package rollout

import (
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"telltale/internal/envoy/compiled"
)

const choosy = `# mesh.yaml
{apiVersion: v1, kind: ConfigMap, metadata: {name: istio, namespace: istio-system}, ` +
	`data: {mesh: "discoverySelectors: [{matchLabels: {mesh: ours}}]"}}`

func namespace(name, mesh string) string {
	return "# " + name + ".yaml\n{apiVersion: v1, kind: Namespace, metadata: {name: " + name + ", labels: {mesh: " + mesh + "}}}"
}

func TestNothingOutsideTheDiscoverySelectorsIsHeldLoggedOrWaitedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		p, began := start(t, "",
			choosy, namespace("shop", "theirs"), service, subsets("", "v1"), routeTo("v1"), policy("DENY", "/admin")), time.Now()
		p.log = slog.New(slog.NewTextHandler(&log, nil))
		p.apply(subsets("", "v2"), policy("DENNY", "/other"))
		p.apply(routeTo("typo"))
		p.expectHolds()
		time.Sleep(DefaultGrace)
		if synctest.Wait(); len(p.LapsedSince(began)) > 0 || log.Len() > 0 {
			t.Errorf("lapsed are %v, and the log has %q", p.LapsedSince(began), log.String())
		}

		p.apply(namespace("shop", "ours"))
		p.expectHolds("AuthorizationPolicy invalid last-good")
		if p.connect().expect(compiled.Listener, "/admin"); !strings.Contains(log.String(), "object held") {
			t.Error("the hold was not logged when it came to matter")
		}
	})
}

func TestObjectsOutsideTheDiscoverySelectorsNeitherKeepNorDefineASubset(t *testing.T) {
	outside := func(manifest string) string {
		return strings.NewReplacer(
			"{name: cart}", "{name: cart, namespace: far}",
			"host: cart", "host: cart.shop.svc.cluster.local",
		).Replace(manifest)
	}
	synctest.Test(t, func(t *testing.T) {
		p := start(t, "", choosy, namespace("far", "theirs"), service, subsets("", "v1", "v2"),
			outside(routeTo("v2")), outside(subsets("", "v3")))
		p.apply(subsets("", "v1"))
		p.expectHolds()
		p.apply(routeTo("v3"))
		p.expectHolds("VirtualService waiting left-out")
	})
}
