package rule

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"telltale/internal/analysis/check/facts"
	"telltale/internal/analysis/check/words"
	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// SecretUse is a Secret that a proxy needs.
type SecretUse struct {
	Name        string
	At          finding.Origin
	User        *mesh.Workload
	KeyPair, CA bool
}

// CheckSecret reports a Secret that is missing, or that lacks what the proxy needs of it.
func CheckSecret(p *Pass, need SecretUse) {
	if strings.Contains(need.Name, "://") {
		return
	}
	namespace := need.User.Object.Namespace
	find := func(name string) *resource.Object {
		return mesh.Object(p.Ctx, finding.Ref{Kind: resource.Secret, Namespace: namespace, Name: name})
	}
	broken := func(format string, args ...any) *finding.Draft {
		return p.Report(finding.CredentialMissing, need.At, format, args...).Note("every TLS handshake fails")
	}
	if home, name, qualified := strings.Cut(need.Name, "/"); qualified && home != namespace && !facts.IsAssumed(need.User) {
		broken("a proxy may read Secrets only in its own namespace, %s", namespace).Help("copy the Secret there, and write %s", name)
		return
	} else if qualified {
		need.Name = name
	}
	secret, bundle := find(need.Name), find(need.Name+"-cacert")
	switch {
	case secret == nil && (need.KeyPair || bundle == nil):
		ExplainMissingSecret(p, need, broken("there is no Secret %s in namespace %s, where the proxy runs", need.Name, namespace))
	case need.KeyPair && !SecretHas(secret, "tls.crt", "tls.key") && !SecretHas(secret, "cert", "key"):
		broken("%s has no certificate and key under the names that Istio reads", secret.Ref).Istio("IST0161").
			See(secret.AtName(), "the Secret").Help("store them as tls.crt and tls.key")
	case need.CA && !hasCA(secret) && !hasCA(bundle):
		broken("%s has no CA with which to verify the peer", secret.Ref).Istio("IST0161").
			See(secret.AtName(), "the Secret").Help("add ca.crt to it, or create the Secret %s-cacert", need.Name)
	}
}

// ExplainMissingSecret completes the finding on a missing Secret. Secrets are seldom kept in a repo, so it is
// lowered to info unless there is some sign of a mistake, such as a Secret of that name elsewhere.
func ExplainMissingSecret(p *Pass, need SecretUse, d *finding.Draft) {
	namespace := need.User.Object.Namespace
	d.Help("create the Secret in namespace %s", namespace)
	sure, copied := facts.IsComplete(p.Ctx), false
	for _, other := range facts.ObjectsOf(p.Ctx, resource.Secret) {
		switch {
		case other.Name == need.Name:
			sure, copied = true, copied || hasAnnotation(other, copiedFromHere)
			d.See(other.AtName(), "this one is in namespace %s", other.Namespace)
		case other.Namespace != namespace:
		case words.Nearest(need.Name, []string{other.Name}) != "":
			sure = true
			d.Suggest(other.Name)
		case need.KeyPair && !other.IsImplied() && SecretHas(other, "tls.key"):
			sure = sure || facts.HasAll(p.Ctx, namespace) // this repo does keep its certificates
		}
	}
	d.IfSure(sure && !copied && !facts.IsAssumed(need.User))
}

// The annotations with which Reflector, the Kubernetes Replicator and Config Syncer copy a Secret between namespaces.
var (
	copiedFromHere = []string{
		"reflector.v1.k8s.emberstack.com/reflection-allowed", "kubed.appscode.com/sync",
		"replicator.v1.mittwald.de/replicate-to", "replicator.v1.mittwald.de/replicate-to-matching",
	}
	copiedToHere = []string{"reflector.v1.k8s.emberstack.com/reflects", "replicator.v1.mittwald.de/replicate-from"}
)

func hasAnnotation(o *resource.Object, names []string) bool {
	return slices.ContainsFunc(names, func(name string) bool { _, has := o.Annotations[name]; return has })
}

// SecretHas reports whether an object is a Secret that has, or may come to have, all of the keys.
func SecretHas(o *resource.Object, keys ...string) bool {
	secret := resource.Spec[*corev1.Secret](o)
	if secret == nil {
		return false
	}
	return o.Incomplete || hasAnnotation(o, copiedToHere) || lists.All(keys, func(key string) bool { _, ok := secret.Data[key]; return ok })
}

func hasCA(o *resource.Object) bool { return SecretHas(o, "ca.crt") || SecretHas(o, "cacert") }
