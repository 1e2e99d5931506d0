package e2e

import (
	"fmt"
	"net"
	"net/http"
	"testing"

	"telltale/test/testbed"
)

const dualStackLedger = `
apiVersion: v1
kind: Service
metadata: {name: ledger, namespace: default}
spec:
  clusterIP: "fd00:96::10"
  clusterIPs: ["fd00:96::10", 10.96.0.10]
  ports: [{name: http, port: 80, targetPort: 8080}, {name: tcp, port: 7000, targetPort: 8080}]
  selector: {app: ledger}
---
apiVersion: networking.istio.io/v1
kind: WorkloadEntry
metadata: {name: ledger, namespace: default}
spec: {address: "fd00::2", labels: {app: ledger}, serviceAccount: ledger}
---
apiVersion: security.istio.io/v1
kind: PeerAuthentication
metadata: {name: default, namespace: istio-system}
spec: {mtls: {mode: STRICT}}
`

const denyTill = `
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata: {name: deny-till, namespace: default}
spec:
  action: DENY
  rules: [{from: [{source: {principals: [cluster.local/ns/default/sa/till]}}]}]
`

// The agents are told only of their IPv4 addresses, as in an injected pod.
func TestAWorkloadWithBothFamiliesUsesIPv6UnderTheSamePolicies(t *testing.T) {
	t.Parallel()
	m := testbed.NewMesh(t, testbed.MeshOptions{Capture: true, Files: map[string]string{"ledger.yaml": dualStackLedger}})
	add := func(name, address string) *testbed.Workload {
		w := m.Add(testbed.WorkloadOptions{Name: name, Unlisted: true})
		w.Configure(t, "address add "+address+"/64 dev eth0 nodad", "route add fd00:96::/64 dev eth0")
		server := &http.Server{Handler: testbed.EchoHandler(name), ReadHeaderTimeout: testbed.Patience}
		listener := w.Listen(t, ":8080")
		go func() { _ = server.Serve(listener) }()
		return w
	}
	till, ledger := add("till", "fd00::1"), add("ledger", "fd00::2")
	outsider := add("outsider", "fd00::3")
	till.StartAgent()
	ledger.StartAgent()
	till.WaitReady()
	ledger.WaitReady()

	testbed.Eventually(t, till.Expect(http.StatusOK, "http://[fd00::3]:8080/"))
	const host = "Host: ledger.default"
	for _, url := range []string{"http://[fd00:96::10]/", "http://10.96.0.10/", "http://[fd00:96::10]:7000/", "http://10.96.0.10:7000/"} {
		testbed.Eventually(t, till.Expect(http.StatusOK, url, host)) // under STRICT, so over mutual TLS
	}
	if reply, err := outsider.Call("http://[fd00::2]:8080/"); err == nil {
		t.Errorf("plain text over IPv6 got through STRICT: %+v", reply)
	}
	m.Apply("deny.yaml", denyTill)
	testbed.Eventually(t, till.Expect(http.StatusForbidden, "http://[fd00:96::10]/", host))
}

func TestALinkLocalAddressIsNoWayRoundTheProxy(t *testing.T) {
	t.Parallel()
	m := ledgerMesh(t)
	ledger := m.Add(testbed.WorkloadOptions{Name: "ledger"})
	ledger.Configure(t, "address add fe80::2/64 dev eth0 nodad")
	m.Configure(t, "address add fe80::1/64 dev hub nodad")
	ledger.Listen(t, ":8080")
	connect := func() error {
		return m.Do(func() error {
			// By its index, since Go remembers the names of interfaces across network namespaces.
			hub, err := net.InterfaceByName("hub")
			if err != nil {
				return err
			}
			conn, err := net.DialTimeout("tcp", fmt.Sprintf("[fe80::2%%%d]:8080", hub.Index), testbed.Patience)
			if err != nil {
				return err
			}
			return conn.Close()
		})
	}
	testbed.Eventually(t, connect)
	ledger.StartAgent()
	testbed.Must(t, wantError(connect(), "connection refused"))
}
