package debugapi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"telltale/internal/base/lists"
	"telltale/internal/source/kube"
)

// The chart marks the control plane's pods with these labels, and gives their HTTP port this name.
const (
	productLabel  = "app.kubernetes.io/name=telltale"
	revisionLabel = "app.kubernetes.io/instance"
	httpPortName  = "http-monitoring"
)

// DefaultNamespace is where the control plane is installed unless told otherwise.
const DefaultNamespace = "telltale-system"

// errRefused marks a failure that asking again cannot mend.
var errRefused = errors.New("the API server refused")

// Install names one control plane in a cluster. An empty field matches any.
type Install struct{ Revision, Namespace string }

func (i Install) String() string { return i.Revision + "." + i.Namespace }

// InCluster returns a client of the one control plane that matches. It goes through the API server to the loopback
// address of a replica, so Kubernetes decides who may ask, and the routes stay closed to the cluster's network.
func InCluster(ctx context.Context, cluster *kube.Client, wanted Install) (Client, error) {
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	install, err := wanted.find(ctx, cluster)
	if err != nil {
		return Client{}, err
	}
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) { return install.dial(ctx, cluster) }
	return Client{Servers: []string{install.String()}, tunnel: &http.Transport{DialContext: dial}, cluster: cluster, install: install}, nil
}

func (i Install) find(ctx context.Context, cluster *kube.Client) (Install, error) {
	pods, err := i.pods(ctx, cluster)
	if apierrors.IsForbidden(err) && i.Namespace == "" { // The user's rights may be in one namespace only.
		i.Namespace = DefaultNamespace
		pods, err = i.pods(ctx, cluster)
	}
	if err != nil {
		return i, fmt.Errorf("looking for the control plane in the cluster at %s: %w", cluster.Host, err)
	}
	installOf := func(pod corev1.Pod) Install { return Install{pod.Labels[revisionLabel], pod.Namespace} }
	switch names := lists.Distinct(lists.Map(lists.Map(pods, installOf), Install.String)); len(names) {
	case 0:
		return i, fmt.Errorf("the cluster at %s has no pod of a control plane with %s", cluster.Host, i.describe())
	case 1:
		return installOf(pods[0]), nil
	default:
		const several = "the cluster at %s has several control planes (%s); choose one with --revision and --system-namespace"
		return i, fmt.Errorf(several, cluster.Host, strings.Join(names, ", "))
	}
}

func (i Install) describe() string {
	revision, namespace := "any revision", "any namespace"
	if i.Revision != "" {
		revision = "the revision " + i.Revision
	}
	if i.Namespace != "" {
		namespace = "the namespace " + i.Namespace
	}
	return revision + " in " + namespace
}

// pods returns the pods of the replicas, running or not.
func (i Install) pods(ctx context.Context, cluster *kube.Client) ([]corev1.Pod, error) {
	selector := productLabel
	if i.Revision != "" {
		selector += "," + revisionLabel + "=" + i.Revision
	}
	list, err := cluster.CoreV1().Pods(i.Namespace).List(ctx, metav1.ListOptions{LabelSelector: selector})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool { return httpPort(pod) == 0 }), nil
}

// dial chooses a pod anew for each connection, so that a command outlives a rolling restart.
func (i Install) dial(ctx context.Context, cluster *kube.Client) (net.Conn, error) {
	pods, err := i.pods(ctx, cluster)
	if err != nil {
		return nil, err
	}
	pods = slices.DeleteFunc(pods, func(pod corev1.Pod) bool { return pod.Status.Phase != corev1.PodRunning })
	slices.SortStableFunc(pods, func(a, b corev1.Pod) int { return cmp.Compare(fitness(b), fitness(a)) })
	err = errors.New("none of its pods is running")
	for _, pod := range pods {
		var conn net.Conn
		if conn, err = cluster.DialPod(ctx, pod.Namespace, pod.Name, httpPort(pod)); err == nil {
			return conn, nil
		}
		// The upgrade of a connection reports a refusal only as text.
		if strings.Contains(err.Error(), "is forbidden") {
			return nil, fmt.Errorf("%w: %w", errRefused, err)
		}
		err = fmt.Errorf("pod %s: %w", pod.Name, err)
	}
	return nil, err
}

// fitness ranks a ready pod above one that is not, and both above one that is stopping.
func fitness(pod corev1.Pod) int {
	isReady := func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue }
	switch {
	case pod.DeletionTimestamp != nil:
		return 0
	case !slices.ContainsFunc(pod.Status.Conditions, isReady):
		return 1
	}
	return 2
}

func httpPort(pod corev1.Pod) int32 {
	for _, container := range pod.Spec.Containers {
		for _, port := range container.Ports {
			if port.Name == httpPortName && slices.Contains(container.Args, "serve") {
				return port.ContainerPort
			}
		}
	}
	return 0
}
