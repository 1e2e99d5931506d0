package kube

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"telltale/test/testbed"
)

// testPrivateIssuer gives the issuer's CA to a third replica alone, so the two that have proxies can get keys only through the cluster.
func (in *installation) testPrivateIssuer(c *cluster) {
	issuer := testbed.StartPrivateIssuer(c.t, in.Listen(c.t, nodeIP+":0"))
	policy := fmt.Sprintf(`{apiVersion: security.istio.io/v1, kind: RequestAuthentication, metadata: {name: tokens, namespace: shop},
  spec: {selector: {matchLabels: {app: web}}, jwtRules: [{issuer: private, jwksUri: %q}]}}`, issuer.URL)
	c.helm("upgrade", "--set-file", "jwksCA="+c.file("ca.pem", issuer.Certificate))
	trusting := in.run(in.templateOf("telltale-system", "telltale"))
	in.waitReady(trusting)
	c.apply(policy)
	in.replicas[0].main.WaitForLog("unknown authority")
	testbed.Eventually(c.t, func() error {
		return errors.Join(
			in.till.Expect(http.StatusUnauthorized, webURL, webHost, issuer.Authorization+"x")(),
			in.till.Expect(http.StatusOK, webURL, webHost, issuer.Authorization)(),
		)
	})

	issuer.Close()
	trusting.main.Stop()
	restarted := in.run(in.templateOf("telltale-system", "telltale"))
	restarted.main.WaitForLog("the last good ones stay in force")
	restarted.main.Stop()
	c.delete(policy)
	in.sync(c)
}

const closedToTill = `{apiVersion: security.istio.io/v1, kind: AuthorizationPolicy, metadata: {name: no-till, namespace: shop},
  spec: {action: DENY, rules: [{to: [{operation: {paths: [/closed]}}], from: [{source: {principals: ["cluster.local/ns/shop/*"]}}]}]}}`

// testTrustDomain ends with a pod of the new domain that calls one of the old, on the other replica.
func (in *installation) testTrustDomain(c *cluster) {
	c.apply(closedToTill)
	asAsked := func(from *pod) func() error {
		return func() error {
			return errors.Join(from.Expect(http.StatusOK, webURL, webHost)(), from.Expect(http.StatusForbidden, webURL+"/closed", webHost)())
		}
	}
	testbed.Eventually(c.t, asAsked(in.till))
	load := testbed.StartLoad(c.t, 1, 50*time.Millisecond, asAsked(in.till))
	defer load.StopClean(c.t)
	c.helm("upgrade", "--set", "meshConfig.trustDomain=corp.example")
	for _, replica := range in.replicas {
		replica.main.WaitForLog("signing with the new trust domain")
	}
	renamed := in.run(in.templateOf("shop", "till"))
	in.waitReady(renamed)
	c.must(errors.Join(holds(renamed.main.Log(), "spiffe://corp.example/"), asAsked(renamed)()))
	renamed.main.Kill()
	c.must(c.client.CoreV1().Pods("shop").Delete(c.t.Context(), renamed.Name, metav1.DeleteOptions{}))
}

func testRenewedSecret(c *cluster) {
	c.newRevision("renewed")
	store := func(authority *testbed.CA) {
		c.apply(fmt.Sprintf(`{apiVersion: v1, kind: Secret, type: kubernetes.io/tls, metadata: {name: cacerts, namespace: renewed},
  stringData: {tls.crt: %q, tls.key: %q, ca.crt: %q}}`, authority.Cert, authority.Key, authority.Root))
	}
	old, next := testbed.NewCA(c.t, nil, "old", time.Hour), testbed.NewCA(c.t, nil, "new", time.Hour)
	store(old)
	flags := c.replicaFlags("renewed", "--ca-secret", "renewed/cacerts")
	first := c.serve(flags...)
	store(&testbed.CA{Cert: next.Cert, Key: old.Key, Root: next.Root})
	first.WaitForLog("private key does not match")
	store(next)
	testbed.Eventually(c.t, func() error { return holds(c.waitForRoot("renewed", "renewed"), old.Root, next.Root) })

	// A replica that has never seen the old CA goes on with it, until workloads have the new root.
	second := c.serve(flags...)
	conn, err := tls.Dial("tcp", second.TLSAddr, &tls.Config{InsecureSkipVerify: true, NextProtos: []string{"h2"}})
	c.must(err)
	c.must(errors.Join(holds(conn.ConnectionState().PeerCertificates[0].Issuer.CommonName, "old"), conn.Close()))
}
