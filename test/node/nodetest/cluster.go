package nodetest

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"telltale/test/node"
	"telltale/test/testbed"
)

// Patience is how long a test waits for the cluster. Many pods may be starting on a small machine.
const Patience = 4 * time.Minute

// Cluster is the cluster as one test sees it.
type Cluster struct {
	Kubeconfig string
	Config     *rest.Config
	Client     kubernetes.Interface

	t testing.TB
}

// Connect returns the cluster, with or without telltale in it.
func Connect(t testing.TB) *Cluster {
	t.Helper()
	if target.kubeconfig == "" {
		testbed.Missing(t, "%v; -kubeconfig names another cluster", target.missing)
	}
	config, err := clientcmd.BuildConfigFromFlags("", target.kubeconfig)
	testbed.Must(t, err)
	config.QPS, config.WarningHandler = -1, rest.NoWarnings{}
	return &Cluster{target.kubeconfig, config, kubernetes.NewForConfigOrDie(config), t}
}

// For returns the cluster for a subtest.
func (c *Cluster) For(t testing.TB) *Cluster {
	own := *c
	own.t = t
	return &own
}

// Node returns the node, for a test that reads its files or dials a pod or a Service. On a cluster that the user named, the test skips.
func (c *Cluster) Node() *node.Node {
	c.t.Helper()
	if target.node == nil {
		c.t.Skip("it needs the files or the network of the project's own node")
	}
	return target.node
}

// TestAddress returns the host part of an address at which pods reach the test's own servers.
// On a cluster that the user named it is empty.
func (c *Cluster) TestAddress() string {
	if target.node == nil {
		return ""
	}
	return strings.TrimSuffix(strings.TrimPrefix(c.Config.Host, "https://"), ":6443") // the test runs in the API server's network
}

// NeedDualStack skips the test unless Services can have both families.
func (c *Cluster) NeedDualStack() {
	c.t.Helper()
	cidr, err := c.Client.NetworkingV1().ServiceCIDRs().Get(c.t.Context(), "kubernetes", metav1.GetOptions{})
	if err != nil || len(cidr.Spec.CIDRs) < 2 {
		c.t.Skipf("the cluster is not known to be dual stack: %v %v", cidr.Spec.CIDRs, err)
	}
}

// Command returns a program of this machine's, such as kubectl or helm, with $KUBECONFIG set to the cluster.
func (c *Cluster) Command(program string, args ...string) *exec.Cmd {
	c.t.Helper()
	cmd := exec.Command(testbed.Tool(c.t, program), args...)
	cmd.Env = append(os.Environ(), "KUBECONFIG="+c.Kubeconfig)
	return cmd
}

// Kubectl runs kubectl. It returns standard output; the error holds standard error.
func (c *Cluster) Kubectl(stdin string, args ...string) (string, error) {
	c.t.Helper()
	cmd := c.Command("kubectl", args...)
	cmd.Stdin = strings.NewReader(stdin)
	return output(cmd)
}

// MustKubectl is Kubectl with no input, for a command that must succeed.
func (c *Cluster) MustKubectl(args ...string) string {
	c.t.Helper()
	text, err := c.Kubectl("", args...)
	testbed.Must(c.t, err)
	return text
}

// Apply creates or updates the objects of a YAML text.
func (c *Cluster) Apply(manifests string, flags ...string) {
	c.t.Helper()
	_, err := c.Kubectl(manifests, append([]string{"apply", "--server-side", "--force-conflicts", "--validate=false", "-f", "-"}, flags...)...)
	testbed.Must(c.t, err)
}

// WaitFor is kubectl wait, with the tests' patience. It tries again after an error, which an object that has no status yet can draw.
func (c *Cluster) WaitFor(condition string, args ...string) {
	c.t.Helper()
	c.Eventually(func() error {
		_, err := c.Kubectl("", append([]string{"wait", "--for", condition}, args...)...)
		return err
	})
}

// Eventually polls until check returns nil, and ends the test with the last error if it never does.
func (c *Cluster) Eventually(check func() error) {
	c.t.Helper()
	deadline := time.Now().Add(Patience)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			c.t.Fatalf("still after %s: %v", Patience, err)
		}
		time.Sleep(250 * time.Millisecond)
	}
}

func output(cmd *exec.Cmd) (string, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	text, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w: %s%s", strings.Join(cmd.Args, " "), err, text, &stderr)
	}
	return string(text), err
}
