package gateway

import (
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	corev1 "k8s.io/api/core/v1"

	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// Secrets returns the SDS resources of those names that the proxy's own namespace can supply; the others are left out.
// They hold private keys, so the caller must have proved that the proxy belongs to its namespace.
func Secrets(c *memo.Ctx, p *mesh.Proxy, names []string) compiled.Layers {
	var found []*compiled.Resource
	for _, name := range names {
		if r := secrets.Get(c, secretKey{p.Namespace, name}); r != nil {
			found = append(found, r)
		}
	}
	return compiled.Layers{compiled.NewSet(found)}
}

type secretKey struct{ namespace, name string }

const caSuffix = "-cacert"

var credentialKinds = map[string]string{"kubernetes": resource.Secret, "configmap": resource.ConfigMap}

// A name is kubernetes://[NAMESPACE/]SECRET or configmap://[NAMESPACE/]NAME. It stands for
// a CA bundle if it ends in -cacert or the object has no key pair, and else for the key pair.
var secrets = memo.Define("gateway.secret", func(c *memo.Ctx, key secretKey) *compiled.Resource {
	scheme, name, _ := strings.Cut(key.name, "://")
	name = strings.TrimPrefix(name, key.namespace+"/")
	if strings.Contains(name, "/") {
		return nil
	}
	base, wantsCA := strings.CutSuffix(name, caSuffix)
	found := readKeys(c, credentialKinds[scheme], key.namespace, name, base)
	if pair := keyPair(key.name, found); pair != nil && !wantsCA && scheme == "kubernetes" {
		return pair
	}
	return caBundle(key.name, found)
}, (*compiled.Resource).Equal)

// keys is the data of a Secret or a ConfigMap.
type keys struct {
	object finding.Ref
	data   map[string][]byte
}

// readKeys reads the first of the named objects that exists.
func readKeys(c *memo.Ctx, kind, namespace string, names ...string) keys {
	for _, name := range names {
		o := mesh.Object(c, finding.Ref{Kind: kind, Namespace: namespace, Name: name})
		if secret := resource.Spec[*corev1.Secret](o); secret != nil {
			return keys{o.Ref, secret.Data}
		}
		if configMap := resource.Spec[*corev1.ConfigMap](o); configMap != nil {
			data := map[string][]byte{}
			for key, text := range configMap.Data {
				data[key] = []byte(text)
			}
			return keys{o.Ref, data}
		}
	}
	return keys{}
}

// source is nil for a key that is missing or empty.
func (k keys) source(key string) *corev3.DataSource {
	if len(k.data[key]) == 0 {
		return nil
	}
	return &corev3.DataSource{Specifier: &corev3.DataSource_InlineBytes{InlineBytes: k.data[key]}}
}

// seal blames the object's name and never its data, because a diagnostic quotes the line that it blames.
func (k keys) seal(secret *tlsv3.Secret) *compiled.Resource {
	return compiled.Seal(secret, compiled.Marks{{Origin: k.object.At("metadata.name")}})
}

func keyPair(name string, k keys) *compiled.Resource {
	for _, layout := range []struct{ chain, key string }{{"cert", "key"}, {"tls.crt", "tls.key"}} {
		pair := &tlsv3.TlsCertificate{
			CertificateChain: k.source(layout.chain), PrivateKey: k.source(layout.key), OcspStaple: k.source("tls.ocsp-staple"),
		}
		if pair.CertificateChain != nil && pair.PrivateKey != nil {
			return k.seal(&tlsv3.Secret{Name: name, Type: &tlsv3.Secret_TlsCertificate{TlsCertificate: pair}})
		}
	}
	return nil
}

func caBundle(name string, k keys) *compiled.Resource {
	for _, layout := range []struct{ roots, revoked string }{{"cacert", "crl"}, {"ca.crt", "ca.crl"}} {
		bundle := &tlsv3.CertificateValidationContext{TrustedCa: k.source(layout.roots), Crl: k.source(layout.revoked)}
		if bundle.TrustedCa != nil {
			return k.seal(&tlsv3.Secret{Name: name, Type: &tlsv3.Secret_ValidationContext{ValidationContext: bundle}})
		}
	}
	return nil
}
