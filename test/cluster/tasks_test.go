package cluster

import (
	_ "embed"
	"flag"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/txtar"
	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	"sigs.k8s.io/yaml"

	"telltale/test/node/nodetest"
	"telltale/test/testbed"
)

var gatewayAPI = flag.String("gateway-api", "", "the folder of the Gateway API's module, at a version whose CRDs Istio reads")

// TestIstiosTasksWorkOnBoth runs each script of testdata/tasks under a live Istio and under telltale. The README there has the commands.
// It needs a node to itself, with IPv4 alone, and leaves both installed: a second run on a node that is kept starts at once.
func TestIstiosTasksWorkOnBoth(t *testing.T) {
	if *istioBin == "" || *istioSource == "" || *gatewayAPI == "" {
		t.Skip("it needs Istio's programs: see make tasks")
	}
	files, err := filepath.Glob("testdata/tasks/*.txtar")
	testbed.Must(t, err)
	meshes := installBoth(t)
	for _, file := range files {
		t.Run(strings.TrimSuffix(filepath.Base(file), ".txtar"), func(t *testing.T) {
			archive, err := txtar.ParseFile(file)
			testbed.Must(t, err)
			archive.Files = append(archive.Files, txtar.Parse(tasksSetup).Files...)
			meshes.runTask(t, file, archive)
		})
	}
}

// twoMeshes share a node and the root namespace. Their discoverySelectors hide the rest of each from the other.
type twoMeshes struct {
	*nodetest.Cluster
	t       *testing.T // of the whole run, which the servers last for
	sides   []*side    // Istio's, and then telltale's
	servers *taskServers
}

// side is one of the two meshes.
type side struct {
	name      string // istio or telltale, which is also its GatewayClass
	injection string // the label that opts a namespace in
	configMap string // the metadata of its mesh config
	mesh      string // what it adds to every mesh config
	pods      map[string]*taskPod
}

func (s *side) namespace() string { return "with-" + s.name }

//go:embed testdata/tasks-setup.txtar
var tasksSetup []byte

func section(t *testing.T, archive *txtar.Archive, name string) string {
	t.Helper()
	for _, file := range archive.Files {
		if file.Name == name {
			return string(file.Data)
		}
	}
	t.Fatalf("there is no section %q", name)
	return ""
}

func installBoth(t *testing.T) *twoMeshes {
	c, g, setup := nodetest.Connect(t), newGuide(t, "migrate.md"), txtar.Parse(tasksSetup)
	c.Node()
	m := &twoMeshes{Cluster: c, t: t, servers: newTaskServers(t, c.TestAddress()), sides: []*side{
		{name: "istio", injection: "istio-injection: enabled", configMap: "{name: istio, namespace: istio-system}", mesh: "{}"},
		{
			name: "telltale", injection: "istio.io/rev: telltale", configMap: "{name: mesh, namespace: telltale-system}",
			mesh: "{defaultProviders: {metrics: [prometheus]}}", // istiod's need its own Envoy
		},
	}}
	c.MustKubectl("apply", "--server-side", "--kustomize", filepath.Join(*gatewayAPI, "config", "crd", "experimental"))
	installIstio(t, c, g, "--set-string env.ENABLE_TLS_ON_SIDECAR_INGRESS=true,env.PILOT_ENABLE_ALPHA_GATEWAY_API=true")
	for _, s := range m.sides {
		s.pods = map[string]*taskPod{}
		c.Apply(m.expand(s, section(t, setup, "namespaces")))
		m.setMesh(t, s, "{}")
	}
	controlPlane, proxy := c.Images()
	testbed.WriteFile(t, filepath.Join(g.dir, "values.yaml"), section(t, setup, "telltale-values"))
	g.run(t, c, fmt.Sprintf("helm upgrade --install mesh deploy/chart -n telltale-system -f values.yaml --set image=%s,proxyImage=%s --wait",
		controlPlane, proxy))
	c.AwaitInjection("telltale")

	for _, s := range m.sides {
		in := c.In(s.namespace())
		in.Apply(m.expand(s, section(t, setup, "secrets")))
		for _, app := range []string{"till", "api", "web-v1", "web-v2", "legacy"} {
			in.Apply(m.app(t, s, app, section(t, setup, app)))
		}
		in.Apply(section(t, setup, "services"))
		c.In(s.namespace() + "-guests").Apply(m.app(t, s, "guest", "{}"))
		testbed.WriteFile(t, filepath.Join(g.dir, "gateway.yaml"), m.expand(s, section(t, setup, "gateway-values")))
		for _, gateway := range []string{"ingress", "egress"} {
			g.run(t, c, fmt.Sprintf("helm upgrade --install %s istio/gateway -n %s -f gateway.yaml", gateway, s.namespace()))
		}
	}
	m.awaitPods(t)
	return m
}

// expand fills in the variables that the README lists.
func (m *twoMeshes) expand(s *side, text string) string {
	own := []string{"$NS", s.namespace(), "$CLASS", s.name, "$INJECTION", s.injection}
	return strings.NewReplacer(append(own, m.servers.variables...)...).Replace(text)
}

// merge lays YAML texts over each other, and returns JSON.
func merge(t *testing.T, layers ...string) string {
	t.Helper()
	merged := []byte("{}")
	for _, layer := range layers {
		patch, err := yaml.YAMLToJSON([]byte(layer))
		testbed.Must(t, err)
		merged, err = jsonpatch.MergePatch(merged, patch)
		testbed.Must(t, err)
	}
	return string(merged)
}

func (m *twoMeshes) setMesh(t *testing.T, s *side, overlay string) {
	mesh := merge(t, m.expand(s, section(t, txtar.Parse(tasksSetup), "mesh")), s.mesh, m.expand(s, overlay))
	m.For(t).Apply(fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: %s, data: {mesh: %s}}", s.configMap, strconv.Quote(mesh)))
}

// app returns the objects of an application, with an overlay on the metadata of its pod.
func (m *twoMeshes) app(t *testing.T, s *side, name, overlay string) string {
	setup := txtar.Parse(tasksSetup)
	metadata := merge(t, section(t, setup, "pod-metadata"), overlay)
	manifests := strings.Replace(section(t, setup, "app"), "$METADATA", metadata, 1)
	return m.expand(s, strings.NewReplacer("$NAME", name, "$APP_IMAGE", m.AppImage()).Replace(manifests))
}

// awaitPods waits for the Deployments, and starts the servers of each pod that is new.
func (m *twoMeshes) awaitPods(t *testing.T) {
	for _, s := range m.sides {
		for _, namespace := range []string{s.namespace(), s.namespace() + "-guests"} {
			in := m.For(t).In(namespace)
			in.WaitReady()
			for workload, pod := range in.Workloads() {
				if known := s.pods[workload]; known != nil && known.UID == pod.UID {
					continue
				}
				path, err := m.Node().NetworkOf(pod.Status.ContainerStatuses[0].ContainerID)
				testbed.Must(t, err)
				s.pods[workload] = &taskPod{Pod: pod, network: testbed.OpenNetwork(m.t, path)}
				if pod.Spec.Containers[0].Name == "app" {
					m.servers.serve(s.pods[workload], workload, podPorts)
				}
			}
		}
	}
}
