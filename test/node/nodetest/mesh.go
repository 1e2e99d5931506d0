package nodetest

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"telltale/test/testbed"
)

// Release is an installation of the chart. Several can share a cluster, each with its own revision.
type Release struct {
	Revision  string // also the name of the Helm release
	Namespace string
	Values    string // YAML, over the images of this checkout
	Chart     string // the checkout's if empty
}

// Shared is the release that Mesh installs. A TestMain may set its Values. No test may disturb it.
// It leaves the default names to the test that runs the manual's commands.
var Shared = Release{Revision: "shared", Namespace: "shared-system"}

// once is a step that the first test to need it takes for all.
type once struct {
	once   sync.Once
	passed bool
}

func (o *once) do(t testing.TB, what string, step func()) {
	t.Helper()
	o.once.Do(func() {
		step()
		o.passed = true
	})
	if !o.passed {
		testbed.Missing(t, "an earlier test could not install %s", what)
	}
}

var crds, shared once

// Mesh returns the cluster with the release Shared in it.
func Mesh(t testing.TB) *Cluster {
	t.Helper()
	c := Connect(t)
	t.Cleanup(func() { c.describeIfFailed(Shared.Namespace) })
	shared.do(t, "the chart", func() {
		uninstall = []*exec.Cmd{
			c.Command("helm", "uninstall", Shared.Revision, "--namespace", Shared.Namespace, "--wait"),
			c.Command("kubectl", "delete", "namespace", Shared.Namespace),
		}
		c.Install(Shared)
	})
	return c
}

// uninstall are the commands that take the release Shared out of the cluster, if it was installed.
var uninstall []*exec.Cmd

// uninstallShared is for a cluster that the user named. It leaves the CRDs, the root ConfigMaps and the images.
func uninstallShared() (err error) {
	for _, cmd := range uninstall {
		_, failure := output(cmd)
		err = errors.Join(err, failure)
	}
	return err
}

// InstallCRDs installs Istio's, once a run.
func (c *Cluster) InstallCRDs() {
	c.t.Helper()
	crds.do(c.t, "the CRDs", func() {
		cmd := exec.Command("make", "--silent", "--no-print-directory", "crds")
		cmd.Dir = testbed.Repo(c.t)
		manifests, err := output(cmd)
		testbed.Must(c.t, err)
		c.Apply(manifests)
		c.WaitFor("condition=Established", "crds", "--all")
	})
}

// Install installs or upgrades a release, and waits until its pods have been replaced and it injects. flags are added to helm's.
func (c *Cluster) Install(r Release, flags ...string) {
	c.t.Helper()
	controlPlane, proxy := c.Images()
	c.InstallCRDs()
	if r.Chart == "" {
		r.Chart = filepath.Join(testbed.Repo(c.t), "deploy", "chart")
	}
	images := filepath.Join(c.t.TempDir(), "images.yaml")
	testbed.Must(c.t, os.WriteFile(images, []byte("{image: "+controlPlane+", proxyImage: "+proxy+"}"), 0o644))
	cmd := c.Command("helm", append([]string{"upgrade", "--install", r.Revision, r.Chart, "--namespace", r.Namespace, "--create-namespace",
		"--set", "revision=" + r.Revision, "--values", images, "--values", "-"}, flags...)...)
	cmd.Stdin = strings.NewReader(r.Values)
	_, err := output(cmd)
	testbed.Must(c.t, err)
	c.In(r.Namespace).WaitReady()
	c.AwaitInjection(r.Revision)
}

// AwaitInjection waits for a revision's leader to fill in the webhooks' CA, and for kube-proxy to learn of the replicas.
func (c *Cluster) AwaitInjection(revision string) {
	c.t.Helper()
	c.Eventually(func() error {
		trial := &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: "trial", Labels: map[string]string{"istio.io/rev": revision}},
			Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "app"}}},
		}
		pod, err := c.Client.CoreV1().Pods("default").Create(c.t.Context(), trial, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if err != nil && strings.Contains(err.Error(), "discoverySelectors") {
			return nil // the webhook has answered
		}
		if err == nil && len(pod.Spec.InitContainers)+len(pod.Spec.Containers) == 1 {
			err = errors.New("a pod that opts in is not injected")
		}
		return err
	})
}

// InstallOwn is Install for a test that disturbs the control plane. The release and its namespace go with the test.
func (c *Cluster) InstallOwn(r Release, flags ...string) {
	c.t.Helper()
	c.t.Cleanup(func() {
		c.describeIfFailed(r.Namespace)
		_, err := output(c.Command("helm", "uninstall", r.Revision, "--namespace", r.Namespace, "--ignore-not-found"))
		testbed.Must(c.t, errors.Join(err, c.deleteNamespace(r.Namespace)))
	})
	c.Install(r, flags...)
}

// Telltale runs a command of telltale's in a replica of a release.
func (c *Cluster) Telltale(r Release, args ...string) (string, error) {
	c.t.Helper()
	return c.In(r.Namespace).ExecIn(r.Revision, "telltale", append([]string{"telltale"}, args...)...)
}
