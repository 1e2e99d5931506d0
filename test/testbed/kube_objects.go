package testbed

import (
	"context"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
)

// Objects writes single objects to an API server, at far less cost than kubectl.
type Objects struct{ Client dynamic.Interface }

// Objects returns a writer that acts as admin.
func (k *Kube) Objects() Objects { return Objects{dynamic.NewForConfigOrDie(k.Config)} }

// API returns the client for an object's kind and namespace.
func (s Objects) API(o *unstructured.Unstructured) dynamic.ResourceInterface {
	at, _ := meta.UnsafeGuessKindToResource(o.GroupVersionKind())
	at.Resource = strings.Replace(at.Resource, "gatewaies", "gateways", 1)
	return s.Client.Resource(at).Namespace(o.GetNamespace())
}

// Apply creates or updates an object, and its status if it has one. It returns the object as the server stored it.
func (s Objects) Apply(ctx context.Context, o *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	options := metav1.ApplyOptions{FieldManager: "test", Force: true}
	stored, err := s.API(o).Apply(ctx, o.GetName(), o, options)
	if _, has := o.Object["status"]; has && err == nil {
		stored, err = s.API(o).ApplyStatus(ctx, o.GetName(), o, options)
	}
	if err != nil {
		return nil, fmt.Errorf("applying %s %s/%s: %w", o.GetKind(), o.GetNamespace(), o.GetName(), err)
	}
	return stored, nil
}

// Delete removes an object at once, since no kubelet is there to end a pod.
func (s Objects) Delete(ctx context.Context, o *unstructured.Unstructured) error {
	return s.API(o).Delete(ctx, o.GetName(), metav1.DeleteOptions{GracePeriodSeconds: new(int64)})
}
