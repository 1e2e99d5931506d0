package kube

import (
	"context"
	"net/http"
	"testing"
	"testing/synctest"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"telltale/internal/model/resource"
)

// silentServer answers no request.
type silentServer struct{}

func (silentServer) RoundTrip(r *http.Request) (*http.Response, error) {
	<-r.Context().Done()
	return nil, r.Context().Err()
}

func TestACallerThatGivesUpDoesNotWaitForAWatchsPoll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &Client{Interface: kubernetes.NewForConfigOrDie(&rest.Config{Transport: silentServer{}})}
		go c.stillLacksGroup(t.Context(), resource.VirtualService)
		synctest.Wait()

		ctx, giveUp := context.WithCancel(t.Context())
		returned := make(chan bool, 1)
		go func() {
			returned <- c.isNotServed(ctx, resource.VirtualService, apierrors.NewForbidden(schema.GroupResource{}, "", nil))
		}()
		giveUp()
		if synctest.Wait(); len(returned) == 0 {
			t.Error("it still waits")
		}
	})
}
