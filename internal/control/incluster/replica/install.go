// Package replica lets the replicas of one control plane find each other and elect a leader, through Leases.
//
// Serving never waits on any of this: with no leader, or no API server, every replica goes on answering its proxies.
package replica

import (
	"context"
	"crypto/rand"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"telltale/internal/source/kube"
)

const installVersion = "1"

// Install is what the first replica ever to start leaves for all later ones.
type Install struct {
	Time time.Time
	// Token opens one replica's /debug routes to another.
	Token string
}

// OpenInstall reads the Secret REVISION-install, first making it, and its namespace, if need be.
func OpenInstall(ctx context.Context, client kubernetes.Interface, namespace, revision string) (Install, error) {
	secrets, name := client.CoreV1().Secrets(namespace), revision+"-install"
	create := func() (*corev1.Secret, error) {
		return secrets.Create(ctx, &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: kube.OwnLabels()}, Type: kube.StateSecretType,
			StringData: map[string]string{"version": installVersion, "token": rand.Text()},
		}, metav1.CreateOptions{})
	}
	secret, err := secrets.Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		secret, err = create()
	}
	if apierrors.IsNotFound(err) {
		missing := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}
		_, err = client.CoreV1().Namespaces().Create(ctx, missing, metav1.CreateOptions{})
		if err == nil || apierrors.IsAlreadyExists(err) {
			secret, err = create()
		}
	}
	if apierrors.IsAlreadyExists(err) {
		secret, err = secrets.Get(ctx, name, metav1.GetOptions{})
	}
	if err != nil {
		return Install{}, fmt.Errorf("opening Secret %s/%s: %w", namespace, name, err)
	}
	switch version := string(secret.Data["version"]); {
	case version != "" && version != installVersion:
		return Install{}, fmt.Errorf("the Secret %s/%s has format version %q, and this telltale reads version %s",
			namespace, name, version, installVersion)
	case version == "" || len(secret.Data["token"]) == 0:
		return Install{}, fmt.Errorf("the Secret %s/%s is damaged; delete it to have a new one made", namespace, name)
	}
	return Install{secret.CreationTimestamp.Time, string(secret.Data["token"])}, nil
}
