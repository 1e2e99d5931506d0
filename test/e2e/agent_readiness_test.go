//go:build unix

package e2e

import (
	"io"
	"net"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"telltale/test/testbed"
)

const filterAfterRouter = `
apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
metadata: {name: late-cors, namespace: istio-system}
spec:
  configPatches:
  - applyTo: HTTP_FILTER
    match:
      context: SIDECAR_INBOUND
      listener:
        filterChain:
          filter: {name: envoy.filters.network.http_connection_manager, subFilter: {name: envoy.filters.http.router}}
    patch:
      operation: INSERT_AFTER
      value: {name: cors, typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.cors.v3.Cors}}
`

func TestAnUnreadyAgentNamesTheObjectThatKeepsItsConfigAway(t *testing.T) {
	t.Parallel()
	m := testbed.NewMesh(t, testbed.MeshOptions{Capture: true, Files: map[string]string{"filter.yaml": filterAfterRouter}})
	till := m.Add(testbed.WorkloadOptions{Name: "till"})
	till.StartAgent()
	const why = "the control plane withholds LDS virtualInbound from EnvoyFilter istio-system/late-cors"
	till.Agent.Eventually(func() error { return wantError(till.Ready(), why) })
	till.Agent.WaitForLog(why)

	m.Remove("filter.yaml")
	till.WaitReady()
}

// balance forwards connections to each backend in turn, as a Service does that still lists a hung pod.
func balance(t *testing.T, backends ...string) string {
	listener := (*testbed.Network)(nil).Listen(t, "127.0.0.1:0")
	pipe := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	go func() {
		for turn := 0; ; turn++ {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			if backend, err := net.Dial("tcp", backends[turn%len(backends)]); err != nil {
				_ = client.Close()
			} else {
				go pipe(backend, client)
				go pipe(client, backend)
			}
		}
	}()
	return listener.Addr().String()
}

func TestAProxyLeavesAHungReplica(t *testing.T) {
	t.Parallel()
	hung, healthy := testbed.NewServe(t), testbed.NewServe(t)
	hung.Start()
	healthy.Start()
	// After the proxy's own connection, the first attempt to leave also goes to the hung replica.
	cmd := exec.Command(testbed.Binary(t), "agent", "router", "--name", "ingress", "--ip", "127.0.0.1", "--pod-info-dir", "",
		"--xds-addr", balance(t, hung.XDSAddr, hung.XDSAddr, healthy.XDSAddr), "--work-dir", testbed.ShortTempDir(t),
		"--admin-port", "0", "--status-port", "0", "--health-port", "0", "--prometheus-port", "0")
	cmd.Env = []string{"TELLTALE_ENVOY=" + testbed.EnvoyPath(t), `PROXY_CONFIG={"concurrency": 1}`}
	agent := testbed.Start(t, "agent", cmd)
	agent.WaitForLog("the proxy is ready")

	hung.Signal(syscall.SIGSTOP)
	stopped := time.Now()
	healthy.Sync(1)
	t.Log("the proxy moved after", time.Since(stopped))
	agent.WaitForLog("left a hung replica") // and did not wait for gRPC to give the connection up
}
