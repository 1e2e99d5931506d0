package e2e

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"telltale/test/testbed"
)

// wantAnswer runs a command that asks the control plane. It must succeed or fail as wanted, and print each pattern.
func wantAnswer(t *testing.T, m *testbed.Mesh, wantOK bool, command []string, patterns ...string) {
	t.Helper()
	testbed.Must(t, commandAnswers(m, wantOK, command, patterns...))
}

func commandAnswers(m *testbed.Mesh, wantOK bool, command []string, patterns ...string) error {
	output, err := m.Ask(command...)
	for _, pattern := range append(patterns, "") {
		if (err == nil) != wantOK || !regexp.MustCompile(pattern).MatchString(output) {
			return fmt.Errorf("telltale %v: want success %v and %q; got %v and:\n%s", command, wantOK, pattern, fmt.Sprint(err), output)
		}
	}
	return nil
}

var (
	patientWait = []string{"wait", "--timeout", testbed.Patience.String()}
	briefWait   = []string{"wait", "--timeout", "1s"}
)

// keptConnection is one connection that a caller outside the mesh uses over and over.
type keptConnection struct {
	net.Conn
	replies *bufio.Reader
	isHTTP  bool
}

func keep(t *testing.T, from, to *testbed.Workload, port int, isHTTP bool) keptConnection {
	t.Helper()
	var kept keptConnection
	testbed.Eventually(t, func() error {
		conn, err := from.DialContext(t.Context(), "tcp", to.Addr(port))
		if err != nil {
			return err
		}
		t.Cleanup(func() { _ = conn.Close() })
		kept = keptConnection{conn, bufio.NewReader(conn), isHTTP}
		return kept.pass()
	})
	return kept
}

// pass returns nil if the application answers.
func (k keptConnection) pass() error {
	_, err := io.WriteString(k, map[bool]string{true: "GET / HTTP/1.1\r\nHost: server\r\n\r\n", false: "hello\n"}[k.isHTTP])
	if err = errors.Join(err, k.SetDeadline(time.Now().Add(testbed.Patience))); err != nil {
		return err
	}
	if !k.isHTTP {
		_, err = k.replies.ReadString('\n')
		return err
	}
	response, err := http.ReadResponse(k.replies, nil)
	if err != nil {
		return err
	}
	if _, err = io.Copy(io.Discard, response.Body); err == nil && response.StatusCode != http.StatusOK {
		err = errors.New(response.Status)
	}
	return errors.Join(err, response.Body.Close())
}

// keptMesh has a server with a sidecar, whose old connections are closed after drainDuration, and a caller with none.
func keptMesh(t *testing.T, drainDuration string) (m *testbed.Mesh, server, caller *testbed.Workload) {
	m = testbed.NewMesh(t, testbed.MeshOptions{Capture: true, Files: map[string]string{"service.yaml": guardedService("server", guardedIP)}})
	workloads := m.JoinAll(
		testbed.WorkloadOptions{Name: "server", Annotations: map[string]string{"proxy.istio.io/config": "drainDuration: " + drainDuration}},
		testbed.WorkloadOptions{Name: "caller", NoProxy: true},
	)
	workloads[0].EchoHTTP(8001)
	workloads[0].EchoTCP(9001)
	return m, workloads[0], workloads[1]
}

var denyAll = authorization("deny", "action: DENY, rules: [{}]")

func TestAfterWaitNoKeptConnectionPassesUnderTheOldPolicy(t *testing.T) {
	t.Parallel()
	m, server, caller := keptMesh(t, "6s")
	for _, c := range []struct {
		name, policy string
		restart      bool
	}{
		{name: "a DENY", policy: denyAll},
		{name: "STRICT", policy: serverPolicy("PeerAuthentication", "strict", "mtls: {mode: STRICT}")},
		{name: "a DENY that an earlier server sent", policy: denyAll, restart: true},
	} {
		m.Apply("policy.yaml", "# None.\n")
		kept := []keptConnection{keep(t, caller, server, 8001, true), keep(t, caller, server, 9001, false)}
		if m.Write("policy.yaml", c.policy); c.restart {
			m.Wait()
			m.Restart()
		}
		wantAnswer(t, m, true, patientWait, "in effect on 1 proxy")
		for _, k := range kept {
			if k.pass() == nil {
				t.Errorf("%s: after wait, a request passed on a kept connection (HTTP: %v)", c.name, k.isHTTP)
			}
		}
	}
}

// Envoy would drain for an hour here, so a wait that ends has not waited for that.
func TestWaitIsHeldUpOnlyByConnectionsThatAStricterPolicyLeftBehind(t *testing.T) {
	t.Parallel()
	m, server, caller := keptMesh(t, "3600s")
	kept := keep(t, caller, server, 9001, false)
	m.Write("logs.yaml", serverPolicy("Telemetry", "logs", "accessLogging: [{providers: [{name: envoy}]}]"))
	wantAnswer(t, m, true, patientWait, "^in effect on 1 proxy")
	testbed.Must(t, kept.pass())

	m.Apply("policy.yaml", denyAll)
	const draining = "server.default: connections that were opened under an older policy"
	wantAnswer(t, m, false, briefWait, draining)
	wantAnswer(t, m, true, []string{"proxy-status"}, draining)
	wantAnswer(t, m, true, append(patientWait, "--drain=false"), "warning: "+draining)
	testbed.Must(t, errors.Join(kept.pass(), kept.Close()))
	wantAnswer(t, m, true, patientWait, "^in effect on 1 proxy")
}

func TestWaitCountsOnTheProxiesFromBeforeARestart(t *testing.T) {
	t.Parallel()
	m := testbed.NewMesh(t, testbed.MeshOptions{})
	workloads := m.JoinAll(testbed.WorkloadOptions{Name: "quick", Unlisted: true}, testbed.WorkloadOptions{Name: "slow", Unlisted: true})
	slow := workloads[1].Agent
	slow.Signal(syscall.SIGSTOP)
	m.Restart()
	wantAnswer(t, m, false, briefWait, "slow.default: has not reconnected yet")
	slow.Signal(syscall.SIGCONT)
	wantAnswer(t, m, true, patientWait, "^in effect on 2 proxies")
}

func TestWaitCountsOnTheFirstProxyOfAFolder(t *testing.T) {
	t.Parallel()
	m := testbed.NewMesh(t, testbed.MeshOptions{})
	w := m.Add(testbed.WorkloadOptions{Name: "late"})
	wantAnswer(t, m, false, briefWait, "no proxy is connected")
	w.StartAgent()
	w.WaitReady()
	wantAnswer(t, m, true, patientWait, "^in effect on 1 proxy")
}

func TestKeysThatWereNeverFetchedAreAFaultEverywhere(t *testing.T) {
	t.Parallel()
	m := testbed.NewMesh(t, testbed.MeshOptions{})
	m.Join(testbed.WorkloadOptions{Name: "server"})
	issuer := guardedMesh{Mesh: m}.newIssuer(t)
	m.Write("tokens.yaml", serverPolicy("RequestAuthentication", "tokens", fmt.Sprintf("jwtRules: [{issuer: %q}]", issuer.url)))
	const fault = `RequestAuthentication default/tokens: the JWT keys at http://\S+ have never been fetched.*503`
	wantAnswer(t, m, false, patientWait, fault)
	wantAnswer(t, m, false, []string{"proxy-status"}, fault)
	if m.Metric("telltale_healthy") != 0 || m.Metric(`telltale_problems{kind="jwt-keys",severity="error"}`) != 1 {
		t.Error("the metrics do not show the fault")
	}
	issuer.up.Store(true)
	testbed.Eventually(t, func() error { return commandAnswers(m, true, patientWait, "^in effect on 1 proxy") })
	if m.Metric("telltale_healthy") != 1 {
		t.Error("the metrics still show a fault")
	}
}

// secondRouter is an EnvoyFilter that Envoy rejects, since a router must be the last filter.
func secondRouter(metadata string) string {
	return `apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
metadata: ` + metadata + `
spec:
  configPatches:
  - applyTo: HTTP_FILTER
    match: {context: SIDECAR_INBOUND}
    patch:
      operation: ADD
      value: {name: second-router, typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router}}
`
}

func TestAPolicyBehindARejectedListenerIsNamed(t *testing.T) {
	t.Parallel()
	m, _, _ := keptMesh(t, "45s")
	m.Apply("earlier.yaml", authorization("earlier", `action: DENY, rules: [{to: [{operation: {ports: ["8002"]}}]}]`))
	m.Write("filter.yaml", secondRouter(`{name: late, annotations: {telltale/send-anyway: "true"}}`))
	wantAnswer(t, m, false, patientWait, "LDS virtualInbound rejected")
	m.Write("policy.yaml", denyAll)
	wantAnswer(t, m, false, patientWait, "server.default: AuthorizationPolicy default/deny is not in effect")
	if output, _ := m.Ask("proxy-status"); strings.Contains(output, "default/earlier is not in effect") {
		t.Errorf("a policy that the proxy has is named too:\n%s", output)
	}
	m.Apply("filter.yaml", "# None.\n")
}

func TestAFilterThatWouldKeepEveryProxyFromStartingFailsAWaitWithNoneConnected(t *testing.T) {
	t.Parallel()
	m := testbed.NewMesh(t, testbed.MeshOptions{Files: map[string]string{"service.yaml": guardedService("server", guardedIP)}})
	m.Add(testbed.WorkloadOptions{Name: "server"})
	m.Write("filter.yaml", secondRouter("{name: late, namespace: istio-system}"))
	for _, command := range [][]string{patientWait, {"proxy-status"}} {
		wantAnswer(t, m, false, command, "EnvoyFilter istio-system/late would be rejected", `filter.yaml:\d+`)
	}
}
