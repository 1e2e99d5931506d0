package ui_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	"telltale/test/testbed"
)

// connect attaches a proxy that ACKs everything, or with a reason NACKs everything.
func connect(t *testing.T, s *testbed.Serve, role, name, address, reason string) {
	t.Helper()
	node := &corev3.Node{Id: fmt.Sprintf("%s~%s~%s.shop~shop.svc.cluster.local", role, address, name)}
	client := testbed.DialXDS(t, s.XDSAddr, true, node)
	go func() { _ = client.Follow(reason) }() // it ends with the test
}

func TestTheLivePageFollowsTheServer(t *testing.T) {
	s := testbed.NewServe(t, "--grace", "0")
	s.Write("shop.yaml", shop(t))
	s.Start()
	connect(t, s, "router", "ingress", "10.0.0.1", "")
	connect(t, s, "sidecar", "web", "10.0.0.2", "")
	connect(t, s, "sidecar", "reviews-v1", "10.0.0.4", "")
	connect(t, s, "sidecar", "reviews-v2", "10.0.0.5", "")
	home := "http://" + s.HTTPAddr + "/"
	b := open(t, home, home)
	b.counts(".wire.broken", 1)
	b.shows(`[data-node="workload:shop/web"]`, "synced")
	b.shows(`[data-node="gateway:shop/public"]`, "synced")
	b.shows(`[data-node="workload:shop/orders"]`, "not connected")
	b.shoot("live")

	t.Log("a NACK shows with its reason, as text")
	connect(t, s, "sidecar", "orders", "10.0.0.3", hostile)
	b.shows(`[data-node="workload:shop/orders"]`, "rejected")
	b.click("[data-view=proxies]")
	b.shows("tbody tr:first-child", "orders.shop", "rejected")
	b.click(".faults summary")
	b.shows(".faults .finding", hostile)
	b.click(".faults summary")
	b.counts("img", 0)

	t.Log("an invalid edit shows as held, and does not break the link that stays in force")
	s.Write("shop.yaml", strings.Replace(shop(t), "{host: orders}", "{host: orders, port: {number: 99999}}", 1))
	b.shows("#notices", "VirtualService shop/storefront", "is held")
	b.click("#notices [data-key^=held]")
	b.shows("#notices .finding", "shop.yaml:24")
	b.shoot("proxies")
	b.click("#notices [data-key^=held]")
	b.click("[data-view=graph]")
	b.shows(`[data-node="virtual-service:shop/storefront"]`, "! 1", "held")
	b.shows(".chain:last-of-type h2", "shop.example")
	b.counts(".chain h2 .tag.error", 1)

	t.Log("the form traces a request, and says what is wrong with a bad one")
	b.click(`[data-node="workload:shop/web"]`)
	b.shoot("inspector")
	b.click("[data-key=trace-from]")
	b.press("http://reviews/" + kb.Enter)
	b.shows("#outcomes .finding.error", "undefined-subset")
	b.shows(".outcome.warning h2", "90%", "200", "reviews-v1.shop")
	b.shows(".outcome.error", "10%", "503 NC", "shop.yaml:37")
	b.shoot("trace")
	b.do(chromedp.SendKeys(chromedp.CSS("[name=headers]"), "end-user: ada"))
	b.click(".primary")
	b.shows(".outcome h2", "100%", "reviews-v2.shop")
	b.click("form summary")
	b.do(chromedp.SendKeys(chromedp.CSS("[name=address]"), "nowhere"))
	b.click(".primary")
	b.shows("#outcomes .finding", "no trace", `"nowhere" is not an IP address`)
	b.expect(`document.querySelector("[name=address]").value = ""`, "")
	b.do(chromedp.SendKeys(chromedp.CSS("[name=claims]"), "{"))
	b.click(".primary")
	b.shows("#outcomes .finding", "no trace", "claims")

	t.Log("a fix clears the picture with no reload")
	b.click("[data-view=graph]")
	s.Write("shop.yaml", strings.Replace(shop(t), "subset: v3", "subset: v2", 1))
	b.counts(".node.missing, .wire.broken, #notices [data-key^=held]", 0)
	b.shows(".share", "10%")

	t.Log("a hidden tab asks for nothing")
	b.expect(`(() => {
		const turns = [], ask = fetch;
		let asked = 0;
		window.fetch = (...args) => (asked++, ask(...args));
		Object.defineProperty(document, "hidden", { get: () => turns.push(asked) < 3 });
		return window.turns = turns;
	})()`, "")
	b.expect("turns.length > 2 && turns[2] - turns[0]", "0")

	s.Stop()
	b.shows("#connection", "disconnected")
}
