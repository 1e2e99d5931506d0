package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"telltale/test/testbed"
)

const loadPause = 20 * time.Millisecond

func canaryRoute(subset string) string {
	return `{apiVersion: networking.istio.io/v1, kind: VirtualService, metadata: {name: canary}, ` +
		`spec: {hosts: [canary], http: [{retries: {attempts: 0}, route: [{destination: {host: canary, subset: ` + subset + `}}]}]}}`
}

func canarySubset(name, version string) string {
	return fmt.Sprintf(`{apiVersion: networking.istio.io/v1, kind: DestinationRule, metadata: {name: canary}, `+
		`spec: {host: canary, subsets: [{name: %s, labels: {version: %s}}]}}`, name, version)
}

// restartWith changes the grace period, so that one part need not hurry and another need not wait long.
func (s *store) restartWith(t *testing.T, grace string) {
	s.SetArgs("--grace", grace)
	s.Restart()
	_, err := s.Ask("wait", "--drain=false", "--timeout", "1m", "--proxies", "4")
	testbed.Must(t, err)
}

func (s *store) testGrace(t *testing.T) {
	s.restartWith(t, "5m")
	s.Write("canary-subsets.yaml", canarySubset("a", "v1"))
	s.Apply("canary-route.yaml", canaryRoute("a"))
	requests := testbed.StartLoad(t, 1, loadPause, s.client.Expect(200, canaryURL))

	s.Write("canary-route.yaml", canaryRoute("b"))
	s.Serve.WaitForLog("reason=waiting")
	holdNow(t, s.reaches("v1", canaryURL))
	s.Apply("canary-subsets.yaml", canarySubset("b", "v2"))
	allHold(t, s.reaches("v2", canaryURL))

	// Both holds outlive a restart, and a new proxy gets what the others have.
	s.Write("canary-subsets.yaml", canarySubset("c", "v1"))
	s.Serve.WaitForLog("reason=keeping-subsets")
	s.Write("canary-route.yaml", canaryRoute("d"))
	s.Serve.WaitForLog(`subset \"d\"`)
	s.Serve.Stop()
	s.StartServe()
	s.stranger.Agent.Kill()
	s.stranger.StartAgent()
	s.stranger.WaitReady()
	holdNow(t, s.stranger.Expect(200, canaryURL), s.reaches("v2", canaryURL))
	s.Apply("canary-route.yaml", canaryRoute("c"))
	allHold(t, s.reaches("v1", canaryURL))
	requests.StopClean(t)
	s.testWhatNeverWaits(t)

	s.restartWith(t, "300ms")
	s.Apply("closed.yaml", "")
	s.Write("canary-route.yaml", canaryRoute("never"))
	s.Serve.WaitForLog("grace period over")
	allHold(t, s.client.Expect(503, canaryURL))
	s.Apply("canary-route.yaml", canaryRoute("c"))
	allHold(t, s.reaches("v1", canaryURL))
	s.Write("canary-subsets.yaml", canarySubset("other", "v1"))
	allHold(t, s.client.Expect(503, canaryURL))
}

// A hold of five minutes stands throughout, which is longer than any check here waits.
func (s *store) testWhatNeverWaits(t *testing.T) {
	s.Write("canary-subsets.yaml", canarySubset("other", "v1"))
	s.Write("canary-route.yaml", canaryRoute("missing"))
	s.Serve.WaitForLog(`subset \"missing\"`)

	s.Write("closed.yaml", document("security", "AuthorizationPolicy", ""))
	allHold(t, s.client.Expect(403, canaryURL))
	s.Write("closed.yaml", document("security", "AuthorizationPolicy", "rules: [{}]"))
	allHold(t, s.reaches("v1", canaryURL))

	entry, err := os.ReadFile(filepath.Join(s.ConfigDir, s.v1.EntryFile()))
	testbed.Must(t, err)
	s.Remove(s.v1.EntryFile())
	allHold(t, s.client.Expect(503, canaryURL))

	s.Write("canary-route.yaml", "")
	allHold(t, s.reaches("v2", canaryURL))

	s.Write(s.v1.EntryFile(), string(entry))
	s.Write("canary-subsets.yaml", canarySubset("c", "v1"))
	s.Apply("canary-route.yaml", canaryRoute("c"))
}
