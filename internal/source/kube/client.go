// Package kube turns a Kubernetes API server into batches of changed objects.
//
// Each object is held once, stripped of what no later stage reads, and a change
// to what was stripped is never reported. A Source only reads the cluster.
package kube

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"golang.org/x/sync/singleflight"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	_ "k8s.io/client-go/plugin/pkg/client/auth" // The auth-provider entries of a kubeconfig, such as oidc.
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"telltale/internal/model/resource"
)

// Client reaches one API server over one connection. It has no rate limit, so writers pace themselves.
type Client struct {
	kubernetes.Interface
	Dynamic  dynamic.Interface
	Metadata metadata.Interface
	Host     string

	config       *rest.Config
	groupLookups singleflight.Group
}

// Connect reads a kubeconfig file. With none named it looks where kubectl does, and then for a pod's service account.
func Connect(kubeconfig, context string) (*Client, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath, rules.MigrationRules = kubeconfig, nil
	overrides := &clientcmd.ConfigOverrides{CurrentContext: context}
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		err = errors.New("it names no cluster")
	}
	if err != nil {
		return nil, fmt.Errorf("kubeconfig: %w", err)
	}
	return NewClient(config)
}

// NewClient makes no request.
func NewClient(config *rest.Config) (*Client, error) {
	config = rest.CopyConfig(config)
	config.UserAgent, config.QPS, config.WarningHandler = "telltale", -1, rest.NoWarnings{}
	c := &Client{Host: config.Host, config: rest.CopyConfig(config)}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return observed{next} })
	transport, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	var errs [3]error
	c.Dynamic, errs[0] = dynamic.NewForConfigAndClient(config, transport)
	c.Metadata, errs[1] = metadata.NewForConfigAndClient(config, transport)
	config.ContentType, config.AcceptContentTypes = runtime.ContentTypeProtobuf, runtime.ContentTypeProtobuf+","+runtime.ContentTypeJSON
	c.Interface, errs[2] = kubernetes.NewForConfigAndClient(config, transport)
	return c, errors.Join(errs[:]...)
}

// Ping makes the cheapest request that any user may make.
func (c *Client) Ping(ctx context.Context) error {
	return c.Discovery().RESTClient().Get().AbsPath("/version").Do(ctx).Error()
}

// observed tells a request's observer how each attempt went. client-go turns a watch whose
// connection is dropped, as by a load balancer with nothing behind it, into one that is merely empty.
type observed struct{ next http.RoundTripper }

type observerKey struct{}

func withObserver(ctx context.Context, observe func(error)) context.Context {
	return context.WithValue(ctx, observerKey{}, observe)
}

func (o observed) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := o.next.RoundTrip(request)
	if observe, ok := request.Context().Value(observerKey{}).(func(error)); ok && (err != nil || response.StatusCode == http.StatusOK) {
		observe(err)
	}
	return response, err
}

// Resources returns where a kind may be served, the newest version first.
func Resources(kind string) []schema.GroupVersionResource {
	singular := strings.ToLower(resource.WrittenKind(kind))
	plural := singular + "s"
	if stem, ok := strings.CutSuffix(singular, "y"); ok && singular != "gateway" {
		plural = stem + "ies"
	} else if strings.HasSuffix(singular, "s") {
		plural = singular + "es"
	}
	group, versions := resource.Served(kind)
	all := make([]schema.GroupVersionResource, len(versions))
	for i, version := range versions {
		all[i] = schema.GroupVersionResource{Group: group, Version: version, Resource: plural}
	}
	return all
}
