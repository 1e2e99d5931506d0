package kube

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"slices"

	"k8s.io/client-go/util/cert"

	"telltale/internal/base/finding"
	"telltale/internal/control/incluster/identity"
	"telltale/internal/protocol/spiffe"
	"telltale/test/testbed"
)

const twoSites = `apiVersion: networking.istio.io/v1
kind: Gateway
metadata: {name: door, namespace: shop}
spec:
  selector: {istio: telltale-ingress}
  servers:
  - {port: {name: granted, number: 8443, protocol: HTTPS}, hosts: [granted.test], tls: {mode: SIMPLE, credentialName: granted}}
  - {port: {name: private, number: 9443, protocol: HTTPS}, hosts: [private.test], tls: {mode: SIMPLE, credentialName: private}}
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: sites, namespace: shop}
spec:
  hosts: [granted.test, private.test]
  gateways: [door]
  http: [{route: [{destination: {host: web}}]}]`

const privateRole = `apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: private, namespace: shop}
rules: [{apiGroups: [""], resources: [secrets], resourceNames: [private], verbs: [get]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: private, namespace: shop}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: private}
subjects: [{kind: ServiceAccount, name: telltale-ingress, namespace: shop}]`

func (in *installation) testCredentials(c *cluster) {
	granted, private := in.site(c, "granted", 8443), in.site(c, "private", 9443)
	c.apply(twoSites)
	testbed.Eventually(c.t, granted)
	testbed.Eventually(c.t, func() error {
		if !slices.ContainsFunc(in.replicas, func(p *pod) bool {
			return holds(p.main.Log(), "a proxy is refused a credential", "name=private") == nil
		}) {
			return errors.New("no replica has logged the refusal")
		}
		return nil
	})
	page, err := testbed.Fetch(in.gateway.Client(), "http://127.0.0.1:15000/config_dump?resource=dynamic_active_secrets")
	c.must(errors.Join(err, holds(page, "kubernetes://granted")))
	if holds(page, "kubernetes://private") == nil {
		c.t.Fatal("the gateway has a Secret that its service account may not read")
	}
	c.apply(privateRole)
	testbed.Eventually(c.t, private)
}

// site makes a TLS Secret, and returns a check that the gateway serves NAME.test with it.
func (in *installation) site(c *cluster, name string, port int) func() error {
	chain, key, err := cert.GenerateSelfSignedCertKey(name+".test", nil, nil)
	c.must(err)
	c.apply(fmt.Sprintf(`{apiVersion: v1, kind: Secret, type: kubernetes.io/tls, metadata: {name: %s, namespace: shop}, `+
		`stringData: {tls.crt: %q, tls.key: %q}}`, name, chain, key))
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(chain)
	client := &http.Client{Timeout: testbed.Patience, Transport: &http.Transport{
		DisableKeepAlives: true, TLSClientConfig: &tls.Config{RootCAs: roots},
		DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return in.DialContext(ctx, network, in.gateway.addr(port))
		},
	}}
	return func() error {
		_, err := testbed.Fetch(client, "https://"+name+".test")
		return err
	}
}

func testAbsentCredentials(c *cluster) {
	var log bytes.Buffer
	there := finding.Ref{Kind: "Secret", Namespace: "nobody", Name: "there"}
	access := identity.NewAccess(c.client, func(ref finding.Ref) bool { return ref == there }, slog.New(slog.NewTextHandler(&log, nil)))
	for _, name := range []string{
		"kubernetes://made-up", "kubernetes://shop/there", "configmap://there", "other://there", "kubernetes://there",
	} {
		if access.Allows(c.t.Context(), spiffe.Identity{Namespace: "nobody", ServiceAccount: "gateway"}, name) {
			c.t.Errorf("an account with no Role may have %s", name)
		}
		// Each review ends in a refusal, which is logged.
		if reviewed := log.Len() > 0; reviewed != (name == "kubernetes://there") {
			c.t.Errorf("after %s the log is %q", name, &log)
		}
	}
}
