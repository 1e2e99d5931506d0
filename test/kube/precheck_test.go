package kube

import (
	"strings"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"telltale/test/testbed"
)

// revisionOfIstio is installed under a revision alone, as Istio recommends, and reads a second cluster.
const revisionOfIstio = `{apiVersion: v1, kind: Namespace, metadata: {name: depot, labels: {istio.io/rev: stable}}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: istio-stable, namespace: depot, labels: {istio.io/rev: stable}},
  data: {mesh: 'proxyHttpPort: 15002'}}
---
{apiVersion: v1, kind: Secret, metadata: {name: remote-east, namespace: depot, labels: {istio/multiCluster: "true"}},
  stringData: {east: hunter2}}`

// It has an API server of its own, since what it adds counts for the whole cluster.
func TestPrecheckReadsWhatOnlyIstiodDoes(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	c.apply(revisionOfIstio)
	output, code := testbed.Run(t, "precheck", "--kubeconfig", c.Kubeconfig)
	c.must(holds(output, "the mesh config is ConfigMap depot/istio-stable", "proxyHttpPort",
		"istiod reads another cluster", "no pod of istiod"))
	if code != 1 || strings.Contains(output, "hunter2") {
		t.Errorf("it exited with %d:\n%s", code, output)
	}

	c.apply(c.fixture("reader.yaml"))
	reader := c.kubeconfig(func(k *clientcmdapi.Config) {
		k.AuthInfos["admin"].Token = c.token("depot", "reader", authenticationv1.TokenRequestSpec{})
	})
	testbed.Eventually(t, func() error { // the API server reads roles from a cache
		output, _ := testbed.Run(t, "precheck", "-c", reader, "-n", "depot")
		return holds(output, "which may hold what blocks a move: Ingress, NetworkPolicy, Secret")
	})
}
