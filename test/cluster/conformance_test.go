package cluster

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/gateway-api/pkg/features"

	"telltale/deploy/image"
	"telltale/test/node/nodetest"
	"telltale/test/testbed"
)

var (
	conformanceTests = flag.String("conformance", conformanceSlice, "a pattern for the tests of the Gateway API's suite to run; . is all")
	conformanceFlags = flag.String("conformance-flags", "", "more flags for that suite, such as -report-output=FILE")
	meshImage        = flag.String("mesh-image", "", "an archive of the image "+meshImageName+", for the mesh profiles")
)

// conformanceSlice has quick tests that need no Gateway but those of the suite's base manifests.
const conformanceSlice = "^(HTTPRouteMatching|HTTPRouteHTTPSListener|HTTPRouteReferenceGrant|GRPCRouteHeaderMatching)$"

const meshImageName = "registry.k8s.io/gateway-api/echo-advanced:v1.5.1"

// The chart makes the object of its class only if the CRDs are there first. Here they come later, which the control plane must notice.
const sharedClass = `{apiVersion: gateway.networking.k8s.io/v1, kind: GatewayClass, metadata: {name: shared},
  spec: {controllerName: shared/gateway-controller}}`

// TestConformance runs the module test/conformance, for the features that the GatewayClass claims in its status.
func TestConformance(t *testing.T) {
	t.Parallel()
	c := nodetest.Mesh(t)
	node := c.Node() // which has no route out: the suite's CoreDNS forwards to public resolvers
	suite := buildSuite(t, "conformance.test", "test", "-c")
	loadSuiteImages(t, c)
	c.Apply(testbed.GatewayAPICRDs(t, "experimental"))
	c.WaitFor("condition=Established", "crds", "--all")
	c.Apply(sharedClass)
	c.WaitFor("condition=Accepted", "gatewayclass/shared")

	claimed := strings.Fields(c.MustKubectl("get", "gatewayclass/shared", "--output=jsonpath={.status.supportedFeatures[*].name}"))
	profiles := "GATEWAY-HTTP,GATEWAY-GRPC,GATEWAY-TLS,GATEWAY-TCP"
	if *meshImage != "" {
		testbed.Must(t, node.Import(*meshImage, meshImageName))
		profiles += ",MESH-HTTP,MESH-GRPC"
		inMesh := features.SetsToNamesSet(features.MeshCoreFeatures, features.MeshExtendedFeatures)
		inMesh.Delete(features.SupportMeshClusterIPMatching) // as in Istio, a sidecar routes HTTP by its Host header
		for _, feature := range sets.List(inMesh) {
			claimed = append(claimed, string(feature))
		}
	}
	cmd := c.Command(suite, "-test.v", "-test.timeout=0", "-test.parallel=4", "-test.run=TestConformance/"+*conformanceTests,
		"-gateway-class=shared", "-revision=shared",
		"-conformance-profiles="+profiles, "-supported-features="+strings.Join(claimed, ","),
		"-usable-address=10.97.255.1", "-unusable-address=192.0.2.1") // the node's load balancers are in 10.97.0.0/16
	cmd.Args = append(cmd.Args, strings.Fields(*conformanceFlags)...)
	runSuite(t, cmd)
}

// runSuite keeps the suite's log, which is very long, in a file, and shows only the results.
func runSuite(t *testing.T, cmd *exec.Cmd) {
	path := filepath.Join(testbed.Repo(t), "bin", "test", "conformance.log")
	log, err := os.Create(path)
	testbed.Must(t, err)
	cmd.Stdout, cmd.Stderr = log, log
	failure := cmd.Run()
	testbed.Must(t, log.Close())
	text, err := os.ReadFile(path)
	testbed.Must(t, err)
	var results strings.Builder
	for line := range strings.Lines(string(text)) {
		if strings.HasPrefix(line, "    --- ") || strings.Contains(line, "--- FAIL") {
			results.WriteString(line)
		}
	}
	t.Logf("the whole log is in %s\n%s", path, &results)
	if failure != nil || !strings.Contains(results.String(), "--- PASS") {
		t.Errorf("the suite has failed, or has run no test (%v). Its log ends:\n%s", failure, text[max(0, len(text)-4000):])
	}
}

// buildSuite runs a command of go's in the module test/conformance. make tools fetches its modules, which the node cannot.
func buildSuite(t *testing.T, name string, command ...string) string {
	path := filepath.Join(testbed.Repo(t), "bin", "test", name)
	cmd := exec.Command("go", command[0], "-ldflags=-s -w", "-o", path)
	cmd.Args, cmd.Dir = append(cmd.Args, command[1:]...), filepath.Join(testbed.Repo(t), "test", "conformance")
	if output, err := cmd.CombinedOutput(); err != nil {
		testbed.Missing(t, "%s cannot be built; has make tools run? %v: %s", name, err, output)
	}
	return path
}

// loadSuiteImages stands in for a registry. echo-basic is built from the suite's own source, whatever tag a manifest names.
func loadSuiteImages(t *testing.T, c *nodetest.Cluster) {
	load := func(repository, tag, program string) {
		at := "/" + filepath.Base(repository)
		c.Load(image.Image{Repository: repository, Tag: tag, Files: map[string]string{at: program}, Entrypoint: []string{at}})
	}
	echo := buildSuite(t, "echo-basic", "build", "sigs.k8s.io/gateway-api/conformance/echo-basic")
	for _, tag := range []string{"v1.5.1", "v1.6.0-dev.2", "v1.6.0-dev.3"} {
		load("registry.k8s.io/gateway-api/echo-basic", tag, echo)
	}
	load("registry.k8s.io/coredns/coredns", "v1.12.2", c.Node().Path("/run/bin/coredns"))
}
