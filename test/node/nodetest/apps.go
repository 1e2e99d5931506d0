package nodetest

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"telltale/test/testbed"
	"telltale/test/testbed/echo"
)

// App is an echo application: a Deployment, a ServiceAccount and a Service of one name, with the label app=NAME.
// The Service has every family of the cluster, and leads from port 80 to 8080. The pod meets the Pod Security level restricted.
type App struct {
	Name        string
	Replicas    int           // 1 if 0
	GracePeriod time.Duration // 30 s if 0
	// These are added to the pod's labels, its annotations, its container app and its volumes, as YAML in flow style: "a: b, c: d".
	Labels, Annotations, Container, Volumes string
}

// Manifests returns the application's objects, for Namespace.Apply.
func (a App) Manifests() string {
	return fmt.Sprintf(`---
apiVersion: v1
kind: ServiceAccount
metadata: {name: %[1]s}
---
apiVersion: v1
kind: Service
metadata: {name: %[1]s}
spec: {selector: {app: %[1]s}, ipFamilyPolicy: PreferDualStack, ports: [{name: http, port: 80, targetPort: 8080}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: %[1]s}
spec:
  replicas: %[2]d
  selector: {matchLabels: {app: %[1]s}}
  template:
    metadata: {labels: {app: %[1]s, %[3]s}, annotations: {%[4]s}}
    spec:
      serviceAccountName: %[1]s
      terminationGracePeriodSeconds: %[7]d
      volumes: [%[6]s]
      containers:
      - {name: app, image: $APP_IMAGE, args: [serve, %[1]s, "8080"], ports: [{name: http, containerPort: 8080}],
         securityContext: {runAsNonRoot: true, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]},
           seccompProfile: {type: RuntimeDefault}},
         %[5]s}
`, a.Name, cmp.Or(a.Replicas, 1), a.Labels, a.Annotations, a.Container, a.Volumes, cmp.Or(int(a.GracePeriod.Seconds()), 30))
}

// Deploy applies applications and waits until they are ready. Their endpoints may reach the proxies a moment later.
func (n *Namespace) Deploy(apps ...App) {
	n.t.Helper()
	var manifests strings.Builder
	for _, app := range apps {
		manifests.WriteString(app.Manifests())
	}
	n.Apply(manifests.String())
	n.WaitReady()
}

// Exec runs a command in an App's container.
func (n *Namespace) Exec(app string, command ...string) (string, error) {
	n.t.Helper()
	return n.ExecIn(app, "app", command...)
}

// Call sends a GET from an App. Headers are written as "Host: web.shop".
func (n *Namespace) Call(from, url string, headers ...string) (reply echo.Reply, err error) {
	n.t.Helper()
	command := []string{"testapp", "call"}
	for _, header := range headers {
		command = append(command, "-header", header)
	}
	text, err := n.Exec(from, append(command, url)...)
	if err == nil {
		err = json.Unmarshal([]byte(text), &reply)
	}
	return reply, err
}

// Await repeats a Call until it gets the status, and returns that reply.
func (n *Namespace) Await(status int, from, url string, headers ...string) (reply echo.Reply) {
	n.t.Helper()
	n.Eventually(func() (err error) {
		if reply, err = n.Call(from, url, headers...); err == nil && reply.Status != status {
			err = fmt.Errorf("%s from %s: status %d, not %d: %.200s", url, from, reply.Status, status, reply.Body)
		}
		return err
	})
	return reply
}

// Load is steady requests from a pod, which must outlive it.
type Load struct {
	n    *Namespace
	what string
	stop func() (echo.Tally, error)
}

// StartLoad sends requests from an App until StopClean, and returns once the first has ended. flags are those of testapp load.
func (n *Namespace) StartLoad(from, url string, flags ...string) *Load {
	n.t.Helper()
	pod, command := n.Pod(from).Name, slices.Concat([]string{"testapp", "load"}, flags, []string{url})
	stdin, input := io.Pipe()
	output, stdout := io.Pipe()
	go func() { stdout.CloseWithError(n.execIn(pod, "app", command, stdin, stdout)) }()
	lines := bufio.NewReader(output)
	load := &Load{n, from + " to " + url, sync.OnceValues(func() (tally echo.Tally, err error) {
		_ = input.Close() // which ends the load
		text, err := io.ReadAll(lines)
		if err != nil {
			return tally, err
		}
		return tally, json.Unmarshal(text, &tally)
	})}
	n.t.Cleanup(func() { _, _ = load.stop() })
	if _, err := lines.ReadString('\n'); err != nil {
		_, err = load.stop()
		n.t.Fatal(err)
	}
	return load
}

// Stop waits for the requests in flight.
func (l *Load) Stop() echo.Tally {
	l.n.t.Helper()
	tally, err := l.stop()
	testbed.Must(l.n.t, err)
	l.n.t.Logf("%d of %d requests failed from %s", len(tally.Failures), tally.Sent, l.what)
	return tally
}

// StopClean is Stop for a load that must have lost no request.
func (l *Load) StopClean() {
	l.n.t.Helper()
	if failures := l.Stop().Failures; len(failures) > 0 {
		l.n.t.Errorf("the first failures from %s:\n%s", l.what, strings.Join(failures[:min(len(failures), 5)], "\n"))
	}
}
