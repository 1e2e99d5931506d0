package cluster

import (
	"fmt"
	"math/rand/v2"
	"net"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"telltale/test/node/nodetest"
	"telltale/test/testbed"
)

// Were the sidecar to wait out either time, the Job would not end for an hour.
func TestAJobEndsWithItsApplication(t *testing.T) {
	t.Parallel()
	batch := nodetest.Mesh(t).Namespace("batch", nodetest.Injected)
	batch.Apply(`apiVersion: batch/v1
kind: Job
metadata: {name: once}
spec:
  template:
    metadata: {annotations: {proxy.istio.io/config: "terminationDrainDuration: 1h"}}
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 3600
      containers: [{name: app, image: $APP_IMAGE, command: [testapp, call, "http://shared.shared-system:15014/ready"]}]`)
	batch.WaitFor("condition=Complete", "--namespace", batch.Name, "job/once")
}

// BenchmarkJob gives the medians of how long a pod takes from its creation to its application's first line, and from there to its end.
// The kinds of pod take turns, so that they meet the same load.
func BenchmarkJob(b *testing.B) {
	c := nodetest.Mesh(b)
	c.InstallOwn(withCNI)
	const held = `sidecar.istio.io/nativeSidecar: "false", proxy.istio.io/config: "holdApplicationUntilProxyStarts: true"`
	kinds := []struct {
		name         string
		in           *nodetest.Namespace
		annotations  string
		starts, ends []time.Duration
	}{
		{name: "no-sidecar", in: c.Namespace("batch")},
		{name: "init-container", in: c.Namespace("batch", nodetest.Injected)},
		{name: "cni", in: c.Namespace("batch", "istio.io/rev="+withCNI.Revision)},
		{name: "not-native", in: c.Namespace("batch", nodetest.Injected), annotations: held},
	}
	for b.Loop() {
		for i, kind := range kinds {
			start, end := timeJob(b, kind.in, kind.annotations)
			kinds[i].starts, kinds[i].ends = append(kind.starts, start), append(kind.ends, end)
		}
	}
	for _, kind := range kinds {
		b.Logf("%s starts in %v, and ends in %v", kind.name, kind.starts, kind.ends)
		b.ReportMetric(median(kind.starts).Seconds(), "s/start-"+kind.name)
		b.ReportMetric(median(kind.ends).Seconds(), "s/end-"+kind.name)
	}
}

func median(times []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(times))[len(times)/2]
}

func timeJob(b *testing.B, n *nodetest.Namespace, annotations string) (start, end time.Duration) {
	name, pods, script := nodetest.Unique("job"), n.Client.CoreV1().Pods(n.Name), "echo started"
	if annotations != "" {
		script += "; wget -q -O- --post-data= http://127.0.0.1:15020/quitquitquit"
	}
	var pod corev1.Pod
	testbed.Must(b, yaml.UnmarshalStrict(fmt.Appendf(nil, `
metadata: {name: %s, annotations: {%s}}
spec: {restartPolicy: Never, containers: [{name: app, image: %q, command: [sh, -c, %q]}]}`, name, annotations, n.AppImage(), script), &pod))
	watch, err := pods.Watch(b.Context(), metav1.ListOptions{FieldSelector: "metadata.name=" + name, ResourceVersion: "0"})
	testbed.Must(b, err)
	defer watch.Stop()
	// The kubelet works in rounds of a second, and a pod that followed the last at once would always meet the same point of one.
	time.Sleep(rand.N(time.Second))
	created := time.Now()
	_, err = pods.Create(b.Context(), &pod, metav1.CreateOptions{})
	testbed.Must(b, err)
	for event := range watch.ResultChan() {
		if now, ok := event.Object.(*corev1.Pod); !ok || now.Status.Phase == corev1.PodFailed {
			b.Fatalf("the pod has failed: %v", event.Object)
		} else if now.Status.Phase == corev1.PodSucceeded {
			break
		}
	}
	ended := time.Now()
	log, err := pods.GetLogs(name, &corev1.PodLogOptions{Container: "app", Timestamps: true}).DoRaw(b.Context())
	testbed.Must(b, err)
	stamp, _, _ := strings.Cut(string(log), " ")
	started, err := time.Parse(time.RFC3339Nano, stamp)
	testbed.Must(b, err)
	return started.Sub(created).Round(10 * time.Millisecond), ended.Sub(started).Round(10 * time.Millisecond)
}

// BenchmarkSpread gives how long six proxies take to even out over two replicas that have been restarted.
func BenchmarkSpread(b *testing.B) {
	c := nodetest.Mesh(b)
	system := c.In(nodetest.Shared.Namespace)
	c.Namespace("shop", nodetest.Injected).Deploy(nodetest.App{Name: "web", Replicas: 6})
	spread := func() (counts []string) {
		for _, replica := range system.Pods(nodetest.Shared.Revision) {
			var here *testbed.Network
			metrics, err := here.Call("http://" + net.JoinHostPort(replica.Status.PodIP, "15014") + "/metrics")
			testbed.Must(b, err)
			counts = append(counts, regexp.MustCompile(`telltale_proxies\{state="synced"\} (\d+)`).FindStringSubmatch(metrics.Body)[1])
		}
		return counts
	}
	for b.Loop() {
		system.Restart("deployment/" + nodetest.Shared.Revision)
		began, first := time.Now(), spread()
		c.Eventually(func() error { return holds(strings.Join(spread(), "/"), "3/3") })
		b.Logf("%v after the restart, and even %s later", first, time.Since(began).Round(time.Second))
	}
}
