package kube

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/yaml"

	"telltale/internal/source/kube"
	"telltale/test/testbed"
)

// TestCluster keeps its scenarios apart by namespace and revision. They mostly wait, so they run side by side whatever the number of cores.
func TestCluster(t *testing.T) {
	c := startCluster(t)
	if !t.Run("a CRD installed later is picked up", c.with(testLateCRDs)) || !c.serves("virtualservices") {
		c.InstallIstioCRDs()
		c.InstallCRDs(testbed.GatewayAPICRDs(t, "standard"))
	}
	var running sync.WaitGroup
	for name, scenario := range map[string]func(*cluster){
		"replicas share the keys of a private issuer":           testPrivateIssuer,
		"wait warns of pods that opted in and have no proxy":    testUninjectedPods,
		"the API server and a dump of it give the same bytes":   testSameBytes,
		"commands read a cluster":                               testCommands,
		"discoverySelectors follow a namespace's labels":        testDiscoverySelectors,
		"replicas agree on broken edits":                        testBrokenEdits,
		"a registration becomes a WorkloadEntry":                testRegistration,
		"nothing is served until all is read":                   testFirstStart,
		"it takes over istiod's CA and objects":                 testTakeOver,
		"Istio's agents are served only in istiod's place":      testIstiosAgents,
		"a CA Secret that is renewed is read again":             testRenewedSecret,
		"a Gateway deploys itself, and gets its status":         testGateways,
		"a token needs the audience":                            testTokens,
		"a credential that is not there costs no review":        testAbsentCredentials,
		"a credential needs the verb get or list":               testCredentialVerbs,
		"wait counts on pods that have not connected":           testAbsentPods,
		"a hung replica is not left out":                        testHungReplica,
		"keys that cannot be fetched show in the status":        testKeysInStatus,
		"lost mesh config stays, and a removed guard is logged": testLosses,
		"replicas that race get one root":                       testRootRace,
	} {
		running.Go(func() { t.Run(name, c.with(scenario)) })
	}
	running.Wait()
	t.Run("the API server hangs", c.with(testHungAPIServer))
	t.Run("the API server restarts", c.with(testRestart))
}

// cluster is the API server, as one test sees it.
type cluster struct {
	*testbed.Kube
	t      *testing.T
	client *kube.Client
}

func startCluster(t *testing.T) *cluster {
	c := &cluster{Kube: testbed.StartKube(t), t: t}
	var err error
	c.client, err = kube.NewClient(c.Config)
	testbed.Must(t, err)
	return c
}

func (c *cluster) with(scenario func(*cluster)) func(*testing.T) {
	return func(t *testing.T) {
		own := *c
		own.t = t
		scenario(&own)
	}
}

func (c *cluster) must(err error) {
	c.t.Helper()
	testbed.Must(c.t, err)
}

func (c *cluster) serves(plural string) bool {
	_, err := c.Get("/apis/networking.istio.io/v1/" + plural)
	return err == nil
}

func (c *cluster) parse(manifests string) (objects []*unstructured.Unstructured) {
	c.t.Helper()
	for document := range strings.SplitSeq(manifests, "\n---\n") {
		o := &unstructured.Unstructured{}
		c.must(yaml.Unmarshal([]byte(document), o))
		objects = append(objects, o)
	}
	return objects
}

func (c *cluster) apiOf(o *unstructured.Unstructured) dynamic.ResourceInterface {
	return c.Objects().API(o)
}

// apply also writes an object's status, if it has one.
func (c *cluster) apply(manifests string) {
	c.t.Helper()
	for _, o := range c.parse(manifests) {
		_, err := c.Objects().Apply(c.t.Context(), o)
		c.must(err)
	}
}

func (c *cluster) delete(manifests string) {
	c.t.Helper()
	for _, o := range c.parse(manifests) {
		c.must(c.apiOf(o).Delete(c.t.Context(), o.GetName(), metav1.DeleteOptions{}))
	}
}

// fixture is a file of testdata.
func (c *cluster) fixture(name string) string {
	c.t.Helper()
	text, err := os.ReadFile(filepath.Join("testdata", name))
	c.must(err)
	return string(text)
}

func (c *cluster) file(name, content string) string {
	c.t.Helper()
	path := filepath.Join(c.t.TempDir(), name)
	testbed.WriteFile(c.t, path, content)
	return path
}

// token is for the API server itself unless an audience is given.
func (c *cluster) token(namespace, account string, spec authenticationv1.TokenRequestSpec) string {
	c.t.Helper()
	answer, err := c.client.CoreV1().ServiceAccounts(namespace).CreateToken(
		c.t.Context(), account, &authenticationv1.TokenRequest{Spec: spec}, metav1.CreateOptions{},
	)
	c.must(err)
	return answer.Status.Token
}

// kubeconfig returns a file with the admin's, as edited.
func (c *cluster) kubeconfig(edit func(*clientcmdapi.Config)) string {
	c.t.Helper()
	config, err := clientcmd.LoadFromFile(c.Kubeconfig)
	c.must(err)
	edit(config)
	path := filepath.Join(c.t.TempDir(), "kubeconfig")
	c.must(clientcmd.WriteToFile(*config, path))
	return path
}

// condition returns "STATUS REASON: MESSAGE" of the manifest's object,
// or nothing if it has no such condition or that is about an older spec.
func (c *cluster) condition(manifest, conditionType string) string {
	c.t.Helper()
	o := c.parse(manifest)[0]
	o, err := c.apiOf(o).Get(c.t.Context(), o.GetName(), metav1.GetOptions{})
	c.must(err)
	status, err := json.Marshal(o.Object["status"])
	c.must(err)
	found, ok := kube.Live{Status: status}.Condition(conditionType)
	if !ok || cmp.Or(found.ObservedGeneration, o.GetGeneration()) != o.GetGeneration() {
		return ""
	}
	return fmt.Sprintf("%s %s: %s", found.Status, found.Reason, found.Message)
}

func (c *cluster) waitForCondition(manifest, conditionType string, parts ...string) {
	c.t.Helper()
	testbed.Eventually(c.t, func() error { return holds(c.condition(manifest, conditionType), parts...) })
}

func (c *cluster) waitForRoot(namespace, revision string) (pem string) {
	c.t.Helper()
	testbed.Eventually(c.t, func() error {
		published, err := c.client.CoreV1().ConfigMaps(namespace).Get(c.t.Context(), revision+"-ca-root-cert", metav1.GetOptions{})
		pem = published.Data["root-cert.pem"]
		return err
	})
	return pem
}

// holds returns nil if the text has every part.
func holds(text string, parts ...string) error {
	for _, part := range parts {
		if !strings.Contains(text, part) {
			return fmt.Errorf("there is no %q in: %.3000s", part, text)
		}
	}
	return nil
}
