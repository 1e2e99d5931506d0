package kube

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"time"

	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"

	"telltale/internal/control/debugapi"
	"telltale/internal/control/health"
	"telltale/test/testbed"
)

// servers returns the replica that each proxy is connected to.
func (in *installation) servers(c *cluster) map[string]string {
	c.t.Helper()
	output, err := in.exec(c, "proxy-status", "-o", "json")
	var status health.Status
	c.must(errors.Join(err, json.Unmarshal([]byte(output), &status)))
	servers := map[string]string{}
	for _, p := range status.Proxies {
		servers[p.Name] = p.Server
	}
	return servers
}

func (in *installation) testAllReplicas(c *cluster) {
	in.sync(c)
	if servers := in.servers(c); len(servers) != 3 || servers[in.web.Name] == servers[in.till.Name] {
		c.t.Errorf("want three proxies, with web and till on different replicas; got %v", servers)
	}
	for _, p := range []*pod{in.web, in.till} {
		output, err := in.exec(c, "proxy-config", "clusters", p.Name+".shop")
		c.must(errors.Join(err, holds(output, "web.shop.svc.cluster.local")))
	}
}

func (in *installation) startLoad(c *cluster) *testbed.Load {
	load := testbed.StartLoad(c.t, 2, 10*time.Millisecond, in.till.Expect(http.StatusOK, webURL, webHost))
	in.waitForRequests(c, load)
	return load
}

func (in *installation) waitForRequests(c *cluster, load *testbed.Load) {
	enough := load.Sent() + 50
	testbed.Eventually(c.t, func() error {
		if load.Sent() < enough {
			return errors.New("too few requests have been sent")
		}
		return nil
	})
}

// edit retries while the API server finds that a replica has gone.
func (in *installation) edit(c *cluster, manifest string) {
	testbed.Eventually(c.t, func() error {
		_, err := c.Kubectl(manifest, "apply", "--validate=false", "-f", "-")
		return err
	})
}

func (in *installation) testKill(c *cluster) {
	c.apply(webRoute("before"))
	testbed.Eventually(c.t, in.marked("before"))
	before, load := in.servers(c), in.startLoad(c)
	in.replicas[1].main.Kill() // the till is on this one, by its address
	in.edit(c, webRoute("after"))
	testbed.Eventually(c.t, in.marked("after"))
	in.sync(c)
	load.StopClean(c.t)
	if after := in.servers(c); after[in.till.Name] == before[in.till.Name] || after[in.till.Name] != after[in.web.Name] {
		c.t.Errorf("the till did not move over: from %v to %v", before, after)
	}
}

const closedToAdmin = `apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata: {name: closed, namespace: shop}
spec:
  action: DENY
  rules: [{to: [{operation: {paths: [/admin], ports: ["8080"]}}]}]`

func (in *installation) testCut(c *cluster) {
	in.edit(c, webRoute("old")+"\n---\n"+closedToAdmin)
	closed := in.till.Expect(http.StatusForbidden, webURL+"/admin", webHost)
	testbed.Eventually(c.t, func() error { return errors.Join(in.marked("old")(), closed()) })
	load, survivor := in.startLoad(c), in.replicas[0]

	in.toAPIServer.cut()
	survivor.main.WaitForLog("cannot watch the API server")
	c.apply(webRoute("new"))
	c.delete(closedToAdmin)

	// Proxies that connect anew are still let in and answered.
	cutAt := time.Now()
	in.toReplicas.cut()
	in.toReplicas.restore()
	testbed.Eventually(c.t, func() error { return in.connectedSince(survivor, cutAt) })
	in.waitForRequests(c, load)
	c.must(errors.Join(in.marked("old")(), closed(), in.Expect(http.StatusOK, "http://"+survivor.addr(15014)+"/ready")()))

	testbed.Eventually(c.t, func() error {
		output, _ := in.exec(c, "proxy-status")
		return holds(output, "warning: cannot renew this replica's Lease")
	})

	in.toAPIServer.restore()
	testbed.Eventually(c.t, in.marked("new"))
	testbed.Eventually(c.t, in.till.Expect(http.StatusOK, webURL+"/admin", webHost))
	survivor.main.WaitForLog("watching the API server again")
	load.StopClean(c.t)
}

func (in *installation) connectedSince(replica *pod, since time.Time) error {
	var status health.Status
	err := testbed.Admin{Addr: "127.0.0.1:15014", Client: replica.Client()}.GetJSON(debugapi.StatusPath, &status)
	back := 0
	for _, p := range status.Proxies {
		if p.Connected.After(since) && p.Settled && p.Types["LDS"].State == "SYNCED" {
			back++
		}
	}
	if err == nil && back != 3 {
		err = fmt.Errorf("%d of 3 proxies are back", back)
	}
	return err
}

// testAudit reads what the API server has recorded of the chart's service account through all the steps before.
func (in *installation) testAudit(c *cluster) {
	untouched := `{apiVersion: security.istio.io/v1, kind: PeerAuthentication, metadata: {name: default, namespace: shop}}`
	c.waitForCondition(untouched, "telltale/Accepted", "True Accepted")
	log, err := os.ReadFile(c.AuditLog)
	c.must(err)
	statusWrites := 0
	for line := range strings.Lines(string(log)) {
		var e auditv1.Event
		if json.Unmarshal([]byte(line), &e) != nil || e.User.Username != "system:serviceaccount:telltale-system:telltale" {
			continue
		}
		if e.Annotations["authorization.k8s.io/decision"] == "forbid" {
			c.t.Errorf("it may not %s %s", e.Verb, e.RequestURI)
		}
		switch o := e.ObjectRef; {
		case e.Verb == "get" || e.Verb == "list" || e.Verb == "watch" || strings.HasSuffix(o.Resource, "reviews"):
		case o.Subresource == "status" && (o.Namespace == "shop" || o.Namespace == "istio-system"):
			if o.Resource == "peerauthentications" && e.ResponseStatus.Code == http.StatusOK {
				statusWrites++
			}
		case !strings.HasPrefix(o.Name, "telltale"):
			c.t.Errorf("it touched what is not its own: %s %s", e.Verb, e.RequestURI)
		}
	}
	if statusWrites != 1 {
		c.t.Errorf("the status of an object that never changed was written %d times", statusWrites)
	}
}
