package kube

import (
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"regexp"
	"slices"
	"strings"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"telltale/test/testbed"
)

// tryPod returns a pod as the API server would store it.
func (c *cluster) tryPod(p *corev1.Pod) (*corev1.Pod, error) {
	return c.client.CoreV1().Pods(p.Namespace).Create(c.t.Context(), p, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
}

func (in *installation) testInjectedPods(c *cluster) {
	reply, err := in.till.Call(webURL, webHost)
	c.must(errors.Join(err, holds(reply.Echo.Header.Get("X-Forwarded-Client-Cert"),
		"By=spiffe://cluster.local/ns/shop/sa/web", "URI=spiffe://cluster.local/ns/shop/sa/till")))

	// The rewritten probe has passed, and the one that was written would not have.
	if reply, err := in.Call("http://" + in.web.addr(8080) + "/health"); err == nil {
		c.t.Errorf("under STRICT, a caller with no certificate got status %d", reply.Status)
	}

	// The namespace's ProxyConfig has reached Envoy, and its text is not expanded.
	page, err := testbed.Fetch(in.web.Client(), "http://127.0.0.1:15000/server_info")
	c.must(errors.Join(err, holds(page, `"concurrency": 1,`, "costs $(POD_NAME) or $5")))
}

func (in *installation) testOptIn(c *cluster) {
	for _, test := range []struct {
		namespace, label, value string
		injected                bool
	}{
		{"shop", "app", "till", true},
		{"shop", "sidecar.istio.io/inject", "false", false},
		{"plain", "app", "till", false},
		{"plain", "istio.io/rev", "telltale", true},
		// These are istiod's.
		{"plain", "sidecar.istio.io/inject", "true", false},
		{"plain", "istio.io/rev", "1-29", false},
		{"legacy", "app", "till", false},
		{"legacy", "istio.io/rev", "telltale", false},
		{"canary", "istio.io/rev", "telltale", false},
	} {
		wanted := in.templateOf("shop", "till")
		wanted.Namespace, wanted.Labels[test.label] = test.namespace, test.value
		got, err := c.tryPod(wanted)
		c.must(err)
		if injected := len(got.Spec.InitContainers) > 0; injected != test.injected {
			c.t.Errorf("in %s with %s=%s: injected is %t", test.namespace, test.label, test.value, injected)
		}
	}

	again := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "again", Labels: in.web.Labels, Annotations: in.web.Annotations},
		Spec:       in.web.Spec,
	}
	got, err := c.tryPod(again)
	c.must(err)
	if diff := cmp.Diff(in.web.Spec, got.Spec) + cmp.Diff(in.web.Annotations, got.Annotations) +
		cmp.Diff(in.web.Labels, got.Labels); diff != "" {
		c.t.Errorf("injecting twice changed the pod:\n%s", diff)
	}

	gateway := in.templateOf("shop", "till")
	gateway.Annotations = map[string]string{"inject.istio.io/templates": "gateway"}
	gateway.Spec.Containers = []corev1.Container{{Name: "istio-proxy", Image: "auto"}}
	got, err = c.tryPod(gateway)
	c.must(err)
	if all := slices.Concat(got.Spec.InitContainers, got.Spec.Containers); len(all) != 1 || all[0].Image != proxyImage ||
		!slices.Contains(all[0].Args, "router") {
		c.t.Errorf("a gateway came back with the containers %+v", all)
	}
	c.must(holds(fmt.Sprint(got.Spec.SecurityContext.Sysctls), "ip_unprivileged_port_start"))

	gateway.Annotations["sidecar.istio.io/proxyCPU"] = "plenty"
	if _, err = c.tryPod(gateway); !strings.Contains(fmt.Sprint(err), `sidecar.istio.io/proxyCPU is "plenty"`) {
		c.t.Errorf("a bad annotation gave: %v", err)
	}
}

func (in *installation) testNoSilentInjection(c *cluster) {
	stuck := in.templateOf("shop", "till")
	stuck.Namespace = "unseen"
	_, err := c.tryPod(stuck)
	c.must(holds(fmt.Sprint(err), "outside the mesh config's discoverySelectors"))

	const onTheHost = "apiVersion: v1\nkind: Pod\nmetadata: {name: host, namespace: shop}\n" +
		"spec: {hostNetwork: true, containers: [{name: app, image: app}]}"
	_, err = c.Kubectl(onTheHost, "create", "--dry-run=server", "--validate=false", "--warnings-as-errors", "-f", "-")
	c.must(holds(fmt.Sprint(err), "Warning: the pod gets no proxy, since it uses the host's network"))
}

// testPreStop runs the hook that a kubelet would, while the application still finishes its work.
func (in *installation) testPreStop(c *cluster) {
	hook := in.web.Spec.InitContainers[1].Lifecycle.PreStop.Exec.Command
	_, err := in.web.Run(exec.Command(testbed.Binary(c.t), hook[1:]...))
	c.must(err)
	testbed.Eventually(c.t, func() error {
		page, err := testbed.Fetch(in.web.Client(), "http://127.0.0.1:15000/stats?filter=drain_close")
		if err = errors.Join(err, in.till.Expect(http.StatusOK, webURL, webHost)()); err == nil && !countsOne.MatchString(page) {
			err = errors.New("the proxy has sent no client away")
		}
		return err
	})
	c.must(errors.Join(
		in.Expect(http.StatusServiceUnavailable, "http://"+in.web.addr(15021)+"/healthz/ready")(),
		in.till.Expect(http.StatusOK, webURL, webHost)(),
	))
}

var countsOne = regexp.MustCompile(`: [1-9]`)
