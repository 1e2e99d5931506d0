package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"telltale/test/testbed"
)

const ledgerGroup = `
apiVersion: networking.istio.io/v1
kind: WorkloadGroup
metadata: {name: ledgers, namespace: default}
spec:
  metadata: {labels: {app: ledger}}
  template: {serviceAccount: ledger}
  probe: {httpGet: {path: /health, port: 8080}, periodSeconds: 1, timeoutSeconds: 30, failureThreshold: 1}
`

func TestAWorkloadGroupFollowsItsMembers(t *testing.T) {
	t.Parallel()
	m := ledgerMesh(t, "--workload-grace", "1h")
	m.Write("group.yaml", ledgerGroup)
	member := func(name, account string) testbed.WorkloadOptions {
		return testbed.WorkloadOptions{Name: name, ServiceAccount: account, Unlisted: true, Args: []string{"--workload-group", "ledgers"}}
	}
	workloads := m.JoinAll(member("vm", "ledger"), member("till", "till"))
	vm, till := workloads[0], workloads[1]
	registered := func(w *testbed.Workload, want bool) func() error {
		return func() error {
			dump, err := m.Ask("dump")
			if got := strings.Contains(dump, "ledgers-"+w.IP); err == nil && got != want {
				err = fmt.Errorf("%s is registered: %t", w.Name, got)
			}
			return err
		}
	}
	var sick atomic.Bool
	vm.ServeHTTP(8080, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/health" && sick.Load() {
			w.WriteHeader(http.StatusInternalServerError)
		}
	}))

	testbed.Eventually(t, till.Expect(http.StatusOK, ledgerURL))
	till.Agent.WaitForLog(`is for the service account \"ledger\", but the workload proved default/till`)
	testbed.Must(t, registered(till, false)())

	sick.Store(true)
	testbed.Eventually(t, till.Expect(http.StatusServiceUnavailable, ledgerURL))
	testbed.Must(t, registered(vm, true)())
	sick.Store(false)
	testbed.Eventually(t, till.Expect(http.StatusOK, ledgerURL))

	// A restarted control plane knows the member before the member is back.
	m.Serve.Stop()
	load := testbed.StartLoad(t, 1, 5*time.Millisecond, till.Expect(http.StatusOK, ledgerURL))
	m.StartServe()
	m.Serve.WaitForLog("registered a workload")
	_, err := m.Ask("wait", "--drain=false", "--timeout", "1m", "--proxies", "2")
	testbed.Must(t, err)
	load.StopClean(t)

	m.SetArgs("--workload-grace", "100ms")
	m.Restart()
	m.Serve.WaitForLog("registered a workload")
	testbed.Eventually(t, registered(vm, true))
	vm.Agent.Kill()
	m.Serve.WaitForLog("removed a registered workload")
	testbed.Eventually(t, registered(vm, false))
}
