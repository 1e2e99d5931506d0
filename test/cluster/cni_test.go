package cluster

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"

	"telltale/test/node/nodetest"
	"telltale/test/testbed"
)

const restricted = "pod-security.kubernetes.io/enforce=restricted"

var withCNI = nodetest.Release{Revision: "chained", Namespace: "chained-system", Values: `
replicas: 1
cni: {enabled: true}
resources: {limits: {memory: 1000M}}
meshConfig: {defaultConfig: {proxyMetadata: {ISTIO_META_DNS_CAPTURE: "true"}}}
injection: {resources: {requests: {cpu: 10m}}}`}

func TestTheCNIPluginCapturesRestrictedPods(t *testing.T) {
	t.Parallel()
	c := nodetest.Connect(t)
	restored := func() error {
		config, err := os.ReadFile(c.Node().Path("/etc/cni/net.d/10-pods.conflist"))
		if strings.Contains(string(config), "chained-cni") {
			return fmt.Errorf("the plugin is in the node's config: %s", config)
		}
		return err
	}
	testbed.Must(t, restored())
	c.InstallOwn(withCNI)
	system, shop := c.In(withCNI.Namespace), c.Namespace("restricted", "istio.io/rev=chained", restricted)
	shop.Apply(strict)
	shop.Apply(`{apiVersion: networking.istio.io/v1, kind: ServiceEntry, metadata: {name: alias},
  spec: {hosts: [alias.example], ports: [{name: http, number: 80, protocol: HTTP, targetPort: 8080}],
    location: MESH_INTERNAL, resolution: STATIC, workloadSelector: {labels: {app: web}}}}`)
	shop.Deploy(nodetest.App{Name: "web"}, nodetest.App{Name: "rebooted"})
	if restored() == nil || strings.Contains(system.Logs("chained-cni", "cni"), "without the plugin") {
		t.Error("the pod was not captured by the plugin")
	}
	if own := shop.Pod("web").Spec.InitContainers; len(own) != 1 || own[0].Resources.Requests.Cpu().String() != "10m" {
		t.Errorf("the injected containers are %+v", own)
	}
	var here *testbed.Network
	metrics, err := here.Call("http://" + net.JoinHostPort(system.Pod("chained").Status.PodIP, "15014") + "/metrics")
	testbed.Must(t, errors.Join(err, holds(metrics.Body, "go_gc_gomemlimit_bytes 8.5e+08")))

	shop.Await(http.StatusOK, "web", "http://alias.example") // which only DNS capture resolves

	// Pods that are made while the node has no plugin wait for it.
	load := shop.StartLoad("web", "http://web")
	runOn := func(kind string) {
		c.MustKubectl("--namespace", system.Name, "patch", "daemonset/chained-cni", "--patch",
			`{"spec": {"template": {"spec": {"nodeSelector": {"kubernetes.io/os": "`+kind+`"}}}}}`)
	}
	runOn("none")
	c.Eventually(restored)
	plain := nodetest.App{Name: "plain", Annotations: `sidecar.istio.io/nativeSidecar: "false"`}
	shop.Apply(nodetest.App{Name: "native"}.Manifests() + plain.Manifests())
	testbed.Must(t, c.Node().KillSandbox(string(shop.Pod("rebooted").UID)))
	guards := map[string]string{"native": "istio-proxy", "rebooted": "istio-proxy", "plain": "istio-init"}
	for app, guard := range guards {
		c.Eventually(func() error {
			if len(shop.Pods(app)) == 0 {
				return errors.New(app + " has no pod")
			}
			return holds(shop.Logs(app, guard), "not captured yet", "the DaemonSet chained-cni has not been ready on this node")
		})
		c.Eventually(func() error { // the status may still be that from before the reboot
			for _, container := range shop.Pod(app).Status.ContainerStatuses {
				if container.State.Running != nil {
					return fmt.Errorf("%s has started %s with no capture", app, container.Name)
				}
			}
			return nil
		})
	}
	runOn("linux")
	shop.WaitReady()
	for app := range guards {
		out, in := shop.Await(http.StatusOK, app, "http://alias.example"), shop.Await(http.StatusOK, "web", "http://"+app)
		if !out.Echo.MutualTLS() || !in.Echo.MutualTLS() {
			t.Errorf("%s is not captured", app)
		}
	}
	load.StopClean()

	testbed.Must(t, c.Command("helm", "uninstall", withCNI.Revision, "--namespace", system.Name).Run())
	c.Eventually(restored)
}
