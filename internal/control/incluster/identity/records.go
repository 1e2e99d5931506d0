package identity

import (
	"bytes"
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/retry"

	"telltale/internal/base/records"
	"telltale/internal/source/kube"
)

// Records is a records.Store that replicas share: a Secret with a key for each record.
type Records struct {
	Client          kubernetes.Interface
	Namespace, Name string
}

func (r Records) String() string { return "Secret " + r.Namespace + "/" + r.Name }

// Update makes the Secret when the first record is written.
func (r Records) Update(ctx context.Context, name string, change records.Change) error {
	secrets := r.Client.CoreV1().Secrets(r.Namespace)
	overtaken := func(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }
	return retry.OnError(retry.DefaultBackoff, overtaken, func() error {
		secret, err := secrets.Get(ctx, r.Name, metav1.GetOptions{})
		absent := apierrors.IsNotFound(err)
		if absent {
			secret = &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: r.Name, Labels: kube.OwnLabels()}, Type: kube.StateSecretType}
		} else if err != nil {
			return err
		}
		content, err := change(secret.Data[name])
		if err != nil || bytes.Equal(content, secret.Data[name]) {
			return err
		}
		if secret.Data == nil {
			secret.Data = map[string][]byte{}
		}
		if secret.Data[name] = content; content == nil {
			delete(secret.Data, name)
		}
		if absent {
			_, err = secrets.Create(ctx, secret, metav1.CreateOptions{FieldManager: kube.FieldManager})
		} else {
			_, err = secrets.Update(ctx, secret, metav1.UpdateOptions{FieldManager: kube.FieldManager})
		}
		return err
	})
}
