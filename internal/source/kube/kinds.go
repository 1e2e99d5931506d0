package kube

import (
	"cmp"
	"context"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	netv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"

	"telltale/internal/model/resource"
)

// StateSecretType is the type of the Secrets in which telltale keeps its own state.
const StateSecretType = "telltale/state"

// fieldSelectors keep the API server from sending what is never read. Helm's releases are often a cluster's largest objects.
var fieldSelectors = map[string]string{
	resource.Pod:    "status.phase!=Failed,status.phase!=Succeeded",
	resource.Secret: "type!=helm.sh/release.v1,type!=kubernetes.io/service-account-token,type!=" + StateSecretType,
}

// endpoint is how one kind is listed and watched.
type endpoint struct {
	list  func(context.Context, metav1.ListOptions) (runtime.Object, error)
	watch func(context.Context, metav1.ListOptions) (watch.Interface, error)
}

type typedClient[List runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (List, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

func endpointOf[List runtime.Object](client typedClient[List]) endpoint {
	return endpoint{
		list:  func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) { return client.List(ctx, o) },
		watch: client.Watch,
	}
}

// kindWatches has a watch for each kind with the trait. Kubernetes' own kinds come through typed clients, and the rest as plain JSON.
func kindWatches(client *Client, trait resource.Trait) (watches []*kindWatch) {
	core := client.CoreV1()
	typed := map[string]*kindWatch{
		resource.ConfigMap:     {example: &corev1.ConfigMap{}, builtIn: endpointOf(core.ConfigMaps(""))},
		resource.EndpointSlice: {example: &discoveryv1.EndpointSlice{}, builtIn: endpointOf(client.DiscoveryV1().EndpointSlices(""))},
		resource.Namespace:     {example: &corev1.Namespace{}, builtIn: endpointOf(core.Namespaces())},
		resource.NetworkPolicy: {example: &netv1.NetworkPolicy{}, builtIn: endpointOf(client.NetworkingV1().NetworkPolicies(""))},
		resource.Node:          {example: &corev1.Node{}, builtIn: endpointOf(core.Nodes())},
		resource.Pod:           {example: &corev1.Pod{}, builtIn: endpointOf(core.Pods(""))},
		resource.Secret:        {example: &corev1.Secret{}, builtIn: endpointOf(core.Secrets(""))},
		resource.Service:       {example: &corev1.Service{}, builtIn: endpointOf(core.Services(""))},
	}
	for _, kind := range trait.Kinds() {
		w := cmp.Or(typed[kind], &kindWatch{example: &unstructured.Unstructured{}})
		w.kind = kind
		watches = append(watches, w)
	}
	return watches
}

// Locate finds the newest version at which the cluster serves a kind. found is false if its CRD is not installed.
func (c *Client) Locate(ctx context.Context, kind string) (at schema.GroupVersionResource, found bool, err error) {
	for _, at := range Resources(kind) {
		if _, err := c.Metadata.Resource(at).List(ctx, metav1.ListOptions{Limit: 1}); !c.isNotServed(ctx, kind, err) {
			return at, err == nil, err
		}
	}
	// A starting API server, or a proxy with nothing behind it, says 404 too, and that must not empty the mesh.
	return at, false, c.Discovery().RESTClient().Get().AbsPath("/readyz").Do(ctx).Error()
}

// isNotServed reports whether a list failed for want of a CRD. A user who has no role for the kind is refused even then.
func (c *Client) isNotServed(ctx context.Context, kind string, err error) bool {
	return apierrors.IsNotFound(err) || apierrors.IsForbidden(err) && c.lacksGroup(ctx, kind)
}

// lacksGroup asks discovery, which every user may read, whether the cluster has no CRD of a kind's API group.
func (c *Client) lacksGroup(ctx context.Context, kind string) bool {
	group, _ := resource.Served(kind)
	return group != "" && apierrors.IsNotFound(c.Discovery().RESTClient().Get().AbsPath("/apis", group).Do(ctx).Error())
}

// stillLacksGroup is lacksGroup for the watches, which poll on one beat and share a request for each group.
// It is not for a caller with a deadline: the request may have begun earlier, and runs under the context of the first to ask.
func (c *Client) stillLacksGroup(ctx context.Context, kind string) bool {
	group, _ := resource.Served(kind)
	lacks, _, _ := c.groupLookups.Do(group, func() (any, error) { return c.lacksGroup(ctx, kind), nil })
	return lacks.(bool)
}
