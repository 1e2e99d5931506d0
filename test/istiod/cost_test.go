package istiod

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"telltale/test/meshload"
	"telltale/test/testbed"
)

var (
	tiny   = meshload.Shape{Services: 6, Pods: 12, Namespaces: 3}
	small  = meshload.Shape{Services: 100, Pods: 200, Namespaces: 10}
	large  = meshload.Shape{Services: 1000, Pods: 2000, Namespaces: 50}
	scoped = meshload.Shape{Services: 1000, Pods: 2000, Namespaces: 50, Scoped: true}
	huge   = meshload.Shape{Services: 10_000, Pods: 20_000, Namespaces: 500, Scoped: true}
)

// By default istiod admits few connections a second, and that alone would decide the time of an initial sync.
const (
	noConnectionLimit = "PILOT_MAX_REQUESTS_PER_SECOND=10000"
	shortDebounce     = "PILOT_DEBOUNCE_AFTER=1ms"
)

// BenchmarkCost prints the tables that docs/performance.md sets beside each other. The tiny run only shows that all works.
func BenchmarkCost(b *testing.B) {
	for _, c := range []struct {
		name  string
		shape meshload.Shape
		load  meshload.Load
		// istiodRounds is lower where each change takes it seconds. One collection would swamp the mean of so few cheap ones.
		istiodRounds int
	}{
		{"tiny", tiny, meshload.Load{Proxies: 12, Delta: true, Agents: true, Rounds: 2, Namespace: 1}, 2},
		{"small", small, meshload.Load{Proxies: 200, Delta: true, Agents: true, Rounds: 10, Namespace: 1}, 10},
		{"state-of-the-world", small, meshload.Load{Proxies: 200, Rounds: 10, Namespace: 1}, 4},
		{"scoped", scoped, meshload.Load{Proxies: 2000, Delta: true, Agents: true, Rounds: 10}, 4},
		{"large", large, meshload.Load{Proxies: 1000, Delta: true, Agents: true, Rounds: 10, Namespace: 1}, 2},
		{"policy-edit", small, meshload.Load{Proxies: 200, Delta: true, Agents: true, Rounds: 40, Namespace: 1, Only: "authorization"}, 40},
	} {
		b.Run(c.name+"/istiod", func(b *testing.B) {
			env := []string{noConnectionLimit}
			if c.shape != large {
				env = append(env, shortDebounce)
			}
			kube, mesh := clusterWith(b, c.shape)
			load := c.load
			load.Rounds = c.istiodRounds
			measure(b, mesh, load, func() controlPlane { return startIstiod(b, kube, env...) })
		})
		b.Run(c.name+"/telltale", func(b *testing.B) {
			kube, mesh := clusterWith(b, c.shape)
			measure(b, mesh, c.load, func() controlPlane { return startTelltale(b, "--kubeconfig", kube.Kubeconfig) })
		})
	}
}

// BenchmarkGrowth loads telltale alone, on a folder, with one mesh and with another ten times its size.
func BenchmarkGrowth(b *testing.B) {
	for _, shape := range []meshload.Shape{scoped, huge} {
		b.Run(fmt.Sprint(shape.Services, "-services"), func(b *testing.B) {
			dir := b.TempDir()
			mesh, err := meshload.NewMesh(shape, meshload.Folder(dir))
			testbed.Must(b, err)
			load := meshload.Load{Proxies: 2000, Delta: true, Agents: true, Rounds: 5, Namespace: 1}
			measure(b, mesh, load, func() controlPlane { return startTelltale(b, "--config-dir", dir, "--state-dir", b.TempDir()) })
		})
	}
}

// BenchmarkOffline times the commands that need no cluster, on the large mesh.
func BenchmarkOffline(b *testing.B) {
	before, after := b.TempDir(), b.TempDir()
	for _, dir := range []string{before, after} {
		_, err := meshload.NewMesh(large, meshload.Folder(dir))
		testbed.Must(b, err)
	}
	edited := filepath.Join(after, "ns-1.yaml")
	manifests, err := os.ReadFile(edited)
	testbed.Must(b, err)
	testbed.WriteFile(b, edited, strings.Replace(string(manifests), "timeout: 10s", "timeout: 5s", 1))
	testbed.Binary(b)
	for _, args := range [][]string{
		{"check", before},
		{"trace", "--from", "svc-1-v1-1.ns-1", "http://svc-1.ns-1/api/items", before},
		{"diff", before, after},
	} {
		b.Run(args[0], func(b *testing.B) {
			for b.Loop() {
				if output, code := testbed.Run(b, args...); code > 1 {
					b.Fatalf("exit code %d: %s", code, output)
				}
			}
		})
	}
}

// clusterWith starts an API server that holds a mesh. Each control plane gets a new one, with nothing that the other wrote.
func clusterWith(b *testing.B, shape meshload.Shape) (*testbed.Kube, *meshload.Mesh) {
	kube := startCluster(b)
	mesh, err := meshload.NewMesh(shape, meshload.Cluster{Objects: kube.Objects()})
	testbed.Must(b, err)
	return kube, mesh
}

func startTelltale(b *testing.B, source ...string) controlPlane {
	c := controlPlane{xdsAddr: testbed.FreeAddr(b), httpAddr: testbed.FreeAddr(b)}
	args := []string{"serve", "--xds-addr", c.xdsAddr, "--http-addr", c.httpAddr, "--xds-tls-addr", testbed.FreeAddr(b)}
	c.Process = testbed.Start(b, "serve", exec.Command(testbed.Binary(b), append(args, source...)...))
	c.awaitReady()
	return c
}

// measure makes one run, whatever b.N is, so it is for -benchtime 1x.
func measure(b *testing.B, mesh *meshload.Mesh, load meshload.Load, start func() controlPlane) {
	testbed.Binary(b) // Building it is no part of starting.
	began := time.Now()
	server := start()
	startUp := time.Since(began)
	report, err := mesh.Run(b.Context(), meshload.Server{Addr: server.xdsAddr, PID: server.PID()}, load)
	testbed.Must(b, err)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(startUp.Seconds(), "s-to-ready")
	fmt.Printf("\n%s: %+v, %+v\n%s\n", b.Name(), mesh.Shape, load, report)
}
