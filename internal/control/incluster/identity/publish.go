package identity

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"time"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"
	registrationinformers "k8s.io/client-go/informers/admissionregistration/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"telltale/internal/control/incluster/periodic"
	"telltale/internal/protocol/pki"
	"telltale/internal/source/kube"
)

const (
	publishPause  = 500 * time.Millisecond
	refusalPause  = 10 * time.Second
	writesPerStep = 25
	webhookPause  = 5 * time.Second
)

// Publisher gives the root certificate to those who must trust it. Only the leader runs it.
type Publisher struct {
	Client kubernetes.Interface
	Roots  func() []byte // as PEM
	Log    *slog.Logger
}

// ToNamespaces keeps a ConfigMap of that name in each of the namespaces, until ctx ends.
func (p Publisher) ToNamespaces(ctx context.Context, name string, namespaces func() []string) {
	published, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ObjectType: &corev1.ConfigMap{}, Handler: cache.ResourceEventHandlerFuncs{},
		ListerWatcher: cache.NewFilteredListWatchFromClient(p.Client.CoreV1().RESTClient(), "configmaps", "", func(o *metav1.ListOptions) {
			o.FieldSelector = "metadata.name=" + name
		}),
	})
	go informer.RunWithContext(ctx)
	if !cache.WaitForCacheSync(ctx.Done(), informer.HasSynced) {
		return
	}
	// A namespace that refuses the write is skipped for a while, so that it does not use up every step's writes.
	refusedAt := map[string]time.Time{}
	periodic.Run(ctx, p.Log, "publish the root certificate", publishPause, func(ctx context.Context) (failures error) {
		budget, roots := writesPerStep, string(p.Roots())
		for _, namespace := range namespaces() {
			item, _, _ := published.GetByKey(namespace + "/" + name) // a store's lookup cannot fail
			have, exists := item.(*corev1.ConfigMap)
			if upToDate := exists && have.Data[pki.RootFile] == roots; upToDate || time.Since(refusedAt[namespace]) < refusalPause {
				continue
			}
			if budget--; budget < 0 {
				break
			}
			delete(refusedAt, namespace)
			want := applycorev1.ConfigMap(name, namespace).WithLabels(kube.OwnLabels()).WithData(map[string]string{pki.RootFile: roots})
			_, err := p.Client.CoreV1().ConfigMaps(namespace).Apply(ctx, want, metav1.ApplyOptions{FieldManager: kube.FieldManager, Force: true})
			if err != nil && !apierrors.IsNotFound(err) {
				if refusedAt[namespace] = time.Now(); !apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
					failures = errors.Join(failures, err)
				}
			}
		}
		return failures
	})
}

// ToWebhooks keeps the caBundle of the webhook configurations of that name, until ctx ends. Either may be absent.
func (p Publisher) ToWebhooks(ctx context.Context, name string) {
	api := p.Client.AdmissionregistrationV1()
	// An upgrade of the chart may add a webhook, which refuses every pod until it has the bundle.
	edited := periodic.NewAlarm()
	named := func(o *metav1.ListOptions) { o.FieldSelector = "metadata.name=" + name }
	for _, informer := range []cache.SharedIndexInformer{
		registrationinformers.NewFilteredMutatingWebhookConfigurationInformer(p.Client, 0, nil, named),
		registrationinformers.NewFilteredValidatingWebhookConfigurationInformer(p.Client, 0, nil, named),
	} {
		ring := cache.ResourceEventHandlerFuncs{AddFunc: func(any) { edited.Ring() }, UpdateFunc: func(any, any) { edited.Ring() }}
		_, _ = informer.AddEventHandler(ring) // it fails only once the informer has stopped
		go informer.RunWithContext(ctx)
	}
	edited.Run(ctx, p.Log, "set the webhooks' caBundle", webhookPause, func(ctx context.Context) error {
		return errors.Join(
			trust(ctx, api.MutatingWebhookConfigurations(), name, p.Roots(), mutatingBundles),
			trust(ctx, api.ValidatingWebhookConfigurations(), name, p.Roots(), validatingBundles),
		)
	})
}

type configurations[T any] interface {
	Get(context.Context, string, metav1.GetOptions) (T, error)
	Update(context.Context, T, metav1.UpdateOptions) (T, error)
}

func trust[T any](ctx context.Context, api configurations[T], name string, roots []byte, bundles func(T) []*[]byte) error {
	configuration, err := api.Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	} else if err != nil {
		return err
	}
	stale := false
	for _, bundle := range bundles(configuration) {
		stale, *bundle = stale || !bytes.Equal(*bundle, roots), roots
	}
	if stale {
		_, err = api.Update(ctx, configuration, metav1.UpdateOptions{FieldManager: kube.FieldManager})
	}
	if apierrors.IsConflict(err) {
		return nil // the edit that came between brings another step
	}
	return err
}

func mutatingBundles(c *registrationv1.MutatingWebhookConfiguration) (all []*[]byte) {
	for i := range c.Webhooks {
		all = append(all, &c.Webhooks[i].ClientConfig.CABundle)
	}
	return all
}

func validatingBundles(c *registrationv1.ValidatingWebhookConfiguration) (all []*[]byte) {
	for i := range c.Webhooks {
		all = append(all, &c.Webhooks[i].ClientConfig.CABundle)
	}
	return all
}
