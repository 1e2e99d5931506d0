package cluster

import (
	"fmt"
	"net/http"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	"telltale/test/testbed"
)

// leftByIstio has what only precheck reads from a cluster.
const leftByIstio = `
{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: old},
  spec: {ingressClassName: istio, defaultBackend: {service: {name: web, port: {number: 80}}}}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: istio-sidecar-injector-old, labels: {istio.io/rev: old}},
  data: {values: '{"sidecarInjectorWebhook": {"neverInjectSelector": [{"matchLabels": {"job": "batch"}}]}}'}}
`

// testHabits runs the commands that istioctl's users type, as they type them.
func (in *installation) testHabits() {
	in.sync()
	run := func(args ...string) string {
		output, _ := testbed.Run(in.t, append(args, "--kubeconfig", in.Kubeconfig)...) // other tests' objects decide some exit codes
		return output
	}
	meshConfig, till := "--mesh-configmap="+in.release.Namespace+"/"+in.release.Revision, in.shop.Pod("till").Name
	manifest := filepath.Join(in.t.TempDir(), "pod.yaml")
	testbed.WriteFile(in.t, manifest, "{apiVersion: v1, kind: Pod, metadata: {name: new}, spec: {containers: [{name: app, image: app}]}}")
	in.legacy.Apply(leftByIstio)
	defer in.MustKubectl("delete", "ingress", "old", "-n", in.legacy.Name) // it would block the precheck of any other test
	in.must(
		holds(run("precheck", "--in", in.shop.Name+","+in.legacy.Name, meshConfig),
			"VERDICT", in.shop.Name, "does not serve an Ingress", "neverInjectSelector matches"),
		holds(run("x", "describe", "pod", in.shop.Pod("web").Name, "-n", in.shop.Name, meshConfig),
			"STRICT", "PeerAuthentication "+in.shop.Name),
		holds(run("analyze", "--revision", in.release.Revision, "-n", in.shop.Name, "-o", "yaml"), "findings:"),
		holds(run("kube-inject", "-f", manifest, "-n", in.shop.Name, "--revision", in.release.Revision),
			"istio-proxy", in.release.Revision+"."+in.release.Namespace),
		holds(run("pc", "log", "deployment/till", "-n", in.shop.Name, "--level", "rbac:debug"), till, "rbac: debug"),
		holds(run("pc", "log", till+"."+in.shop.Name, "--reset"), "rbac: warning"),
		in.dashboardShows("/debug/dump", till, "--revision", in.release.Revision),
		in.dashboardShows("/server_info", "LIVE", "envoy", till, "-n", in.shop.Name),
	)
}

func (in *installation) dashboardShows(path, want string, args ...string) error {
	args = append(append([]string{"dashboard"}, args...), "--browser=false", "--kubeconfig", in.Kubeconfig)
	dashboard := testbed.Start(in.t, "dashboard", exec.Command(testbed.Binary(in.t), args...))
	dashboard.WaitForLog("http://")
	base := regexp.MustCompile(`http://[^/]+`).FindString(dashboard.Log())
	page, err := testbed.Fetch(http.DefaultClient, base+path)
	if code := dashboard.Stop(); err != nil || code != 0 {
		return fmt.Errorf("%s: %w, and the exit code %d", strings.Join(args, " "), err, code)
	}
	return holds(page, want)
}
