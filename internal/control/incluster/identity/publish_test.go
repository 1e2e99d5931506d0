package identity

import (
	"log/slog"
	"testing"
	"testing/synctest"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"telltale/test/testbed"
)

// The clock stands still here, so the next regular step cannot be what sets the bundle.
func TestANewWebhookGetsTheRootsAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		configuration := &registrationv1.MutatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: "mesh"}}
		client := fake.NewSimpleClientset(configuration)
		publisher := Publisher{Client: client, Roots: func() []byte { return []byte("roots") }, Log: slog.New(slog.DiscardHandler)}
		go publisher.ToWebhooks(t.Context(), "mesh")
		synctest.Wait()

		api := client.AdmissionregistrationV1().MutatingWebhookConfigurations()
		configuration.Webhooks = []registrationv1.MutatingWebhook{{Name: "added"}}
		_, err := api.Update(t.Context(), configuration, metav1.UpdateOptions{})
		testbed.Must(t, err)
		synctest.Wait()
		configuration, err = api.Get(t.Context(), "mesh", metav1.GetOptions{})
		testbed.Must(t, err)
		if got := string(configuration.Webhooks[0].ClientConfig.CABundle); got != "roots" {
			t.Errorf("the bundle is %q", got)
		}
	})
}
