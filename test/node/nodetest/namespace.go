package nodetest

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"telltale/test/testbed"
)

// Namespace is one of the cluster's. Its methods take a workload: the name of a Deployment, DaemonSet or Job, or of one pod.
type Namespace struct {
	*Cluster
	Name string
}

// Injected is the label that opts a namespace in to the release Shared.
const Injected = "istio.io/rev=shared"

// In returns a namespace that exists.
func (c *Cluster) In(name string) *Namespace { return &Namespace{c, name} }

// Unique adds a random ending to a name, so that it is free even while an earlier run's namespace is still being deleted.
func Unique(name string) string { return name + "-" + strings.ToLower(rand.Text()[:4]) }

// Namespace makes one that goes with the test, and whose pods, events and logs are shown if that fails. A label is KEY=VALUE.
func (c *Cluster) Namespace(prefix string, labels ...string) *Namespace {
	c.t.Helper()
	return c.NamedNamespace(Unique(prefix), labels...)
}

// NamedNamespace is Namespace for a test that must have just that name. It waits for an earlier run's to go.
func (c *Cluster) NamedNamespace(name string, labels ...string) *Namespace {
	c.t.Helper()
	c.AwaitDeletion(name)
	meta := metav1.ObjectMeta{Name: name, Labels: map[string]string{}}
	for _, label := range labels {
		key, value, _ := strings.Cut(label, "=")
		meta.Labels[key] = value
	}
	_, err := c.Client.CoreV1().Namespaces().Create(c.t.Context(), &corev1.Namespace{ObjectMeta: meta}, metav1.CreateOptions{})
	testbed.Must(c.t, err)
	c.DeleteAtEnd(name)
	// The kubelet backs off from a pod whose ConfigMap is missing, which costs seconds.
	if revision := meta.Labels["istio.io/rev"]; revision != "" {
		c.Eventually(func() error {
			_, err := c.Client.CoreV1().ConfigMaps(meta.Name).Get(c.t.Context(), revision+"-ca-root-cert", metav1.GetOptions{})
			return err
		})
	}
	c.Eventually(func() error {
		_, err := c.Client.CoreV1().ServiceAccounts(meta.Name).Get(c.t.Context(), "default", metav1.GetOptions{})
		return err
	})
	return c.In(meta.Name)
}

// AwaitDeletion waits for a namespace that is being deleted to go. One that is in use is not the test's to take, and ends it.
func (c *Cluster) AwaitDeletion(name string) {
	c.t.Helper()
	c.Eventually(func() error {
		namespace, err := c.Client.CoreV1().Namespaces().Get(c.t.Context(), name, metav1.GetOptions{})
		switch {
		case apierrors.IsNotFound(err):
			return nil
		case err != nil:
			return err
		case namespace.DeletionTimestamp == nil:
			c.t.Fatalf("the test needs the namespace %s for itself, and the cluster has one", name)
		}
		return fmt.Errorf("the namespace %s is still being deleted", name)
	})
}

// DeleteAtEnd has a namespace go with the test, and shows its pods, events and logs if that fails.
func (c *Cluster) DeleteAtEnd(name string) {
	c.t.Cleanup(func() {
		c.describeIfFailed(name)
		testbed.Must(c.t, c.deleteNamespace(name))
	})
}

func (c *Cluster) deleteNamespace(name string) error {
	if err := c.Client.CoreV1().Namespaces().Delete(context.Background(), name, metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}

// Apply creates or updates objects in the namespace. In the text, $NAMESPACE stands for its name and $APP_IMAGE for AppImage.
func (n *Namespace) Apply(manifests string) {
	n.t.Helper()
	n.Cluster.Apply(n.Expand(manifests), "--namespace", n.Name)
}

// Expand fills in $NAMESPACE and $APP_IMAGE.
func (n *Namespace) Expand(text string) string {
	n.t.Helper()
	if strings.Contains(text, "$APP_IMAGE") {
		text = strings.ReplaceAll(text, "$APP_IMAGE", n.AppImage())
	}
	return strings.ReplaceAll(text, "$NAMESPACE", n.Name)
}

// Pods returns those of a workload, without any that is being deleted.
func (n *Namespace) Pods(workload string) []corev1.Pod {
	n.t.Helper()
	return slices.DeleteFunc(n.allPods(), func(p corev1.Pod) bool {
		return p.DeletionTimestamp != nil || p.Name != workload && workloadOf(p) != workload
	})
}

// Pod returns the first of Pods.
func (n *Namespace) Pod(workload string) corev1.Pod {
	n.t.Helper()
	pods := n.Pods(workload)
	if len(pods) == 0 {
		n.t.Fatalf("%s/%s has no pod", n.Name, workload)
	}
	return pods[0]
}

// Workloads returns a pod of each, by the workload's name.
func (n *Namespace) Workloads() map[string]corev1.Pod {
	n.t.Helper()
	pods := map[string]corev1.Pod{}
	for _, p := range n.allPods() {
		if p.DeletionTimestamp == nil {
			pods[workloadOf(p)] = p
		}
	}
	return pods
}

func (n *Namespace) allPods() []corev1.Pod {
	n.t.Helper()
	list, err := n.Client.CoreV1().Pods(n.Name).List(n.t.Context(), metav1.ListOptions{})
	testbed.Must(n.t, err)
	return list.Items
}

func workloadOf(p corev1.Pod) string {
	if owner := metav1.GetControllerOf(&p); owner != nil {
		return strings.TrimSuffix(owner.Name, "-"+p.Labels["pod-template-hash"])
	}
	return p.Name
}

// WaitReady waits until every Deployment and DaemonSet has been rolled out, and the pods that they replaced have gone.
func (n *Namespace) WaitReady() {
	n.t.Helper()
	n.Eventually(func() error {
		deployments, err := n.Client.AppsV1().Deployments(n.Name).List(n.t.Context(), metav1.ListOptions{})
		if err != nil {
			return err
		}
		for _, d := range deployments.Items {
			s, want := d.Status, *d.Spec.Replicas
			if s.ObservedGeneration < d.Generation || s.Replicas != want || s.UpdatedReplicas != want || s.AvailableReplicas != want {
				return fmt.Errorf("the Deployment %s/%s is not rolled out: %+v", n.Name, d.Name, s)
			}
		}
		daemonSets, err := n.Client.AppsV1().DaemonSets(n.Name).List(n.t.Context(), metav1.ListOptions{})
		if err != nil {
			return err
		}
		for _, d := range daemonSets.Items {
			s, want := d.Status, d.Status.DesiredNumberScheduled
			if s.ObservedGeneration < d.Generation || s.UpdatedNumberScheduled != want || s.NumberAvailable != want {
				return fmt.Errorf("the DaemonSet %s/%s is not rolled out: %+v", n.Name, d.Name, s)
			}
		}
		for _, p := range n.allPods() {
			if p.DeletionTimestamp != nil {
				return fmt.Errorf("the pod %s/%s has yet to stop", n.Name, p.Name)
			}
		}
		return nil
	})
}

// Restart is kubectl rollout restart of a KIND/NAME, and WaitReady.
func (n *Namespace) Restart(object string) {
	n.t.Helper()
	n.MustKubectl("--namespace", n.Name, "rollout", "restart", object)
	n.WaitReady()
}

// Get has the API server ask a workload's first pod for a page, in plain text.
func (n *Namespace) Get(workload, port, path string) (string, error) {
	n.t.Helper()
	page, err := n.Client.CoreV1().Pods(n.Name).ProxyGet("http", n.Pod(workload).Name, port, path, nil).DoRaw(n.t.Context())
	return string(page), err
}

// Logs returns what a container of a workload's first pod has printed.
func (n *Namespace) Logs(workload, container string) string {
	n.t.Helper()
	return n.logs(n.Pod(workload).Name, &corev1.PodLogOptions{Container: container})
}

func (n *Namespace) logs(pod string, options *corev1.PodLogOptions) string {
	text, err := n.Client.CoreV1().Pods(n.Name).GetLogs(pod, options).DoRaw(context.Background())
	if err != nil {
		return err.Error()
	}
	return string(text)
}

func (c *Cluster) describeIfFailed(namespace string) {
	if !c.t.Failed() {
		return
	}
	pods, _ := c.Kubectl("", "--namespace", namespace, "get", "pods", "--output=wide")
	warnings, _ := c.Kubectl("", "--namespace", namespace, "events", "--types=Warning")
	c.t.Logf("in %s:\n%s%s", namespace, pods, warnings)
	list, _ := c.Client.CoreV1().Pods(namespace).List(context.Background(), metav1.ListOptions{})
	for _, p := range list.Items {
		for _, container := range slices.Concat(p.Spec.InitContainers, p.Spec.Containers) {
			options := &corev1.PodLogOptions{Container: container.Name, TailLines: new(int64(15))}
			if text := c.In(namespace).logs(p.Name, options); text != "" {
				c.t.Logf("end of the log of %s in %s/%s:\n%s", container.Name, namespace, p.Name, text)
			}
		}
	}
}
