package ui_test

import (
	"fmt"
	"testing"

	"github.com/chromedp/chromedp"
)

func TestTraces(t *testing.T) {
	t.Parallel()
	s := serveShop(t)
	const toOrders = "view=trace&from=ingress.shop&url=http://shop.example:8080/orders"

	t.Run("a link runs its trace, and the form makes one", func(t *testing.T) {
		b := openServer(t, s, toOrders)
		b.shows(".outcome.good h2", "200", "reaches orders.shop")
		b.expect(`document.querySelector("[name=from]").value`, "ingress.shop")
		b.expect(`document.querySelector("[name=url]").value = "http://shop.example:8080/old"`, "http://shop.example:8080/old")
		b.click(".primary")
		b.shows(".outcome h2", "301")
		b.do(chromedp.Reload())
		b.shows(".outcome h2", "301")
		b.expect("history.back()", "undefined")
		b.shows(".outcome h2", "reaches orders.shop")

		t.Log("a credential is traced, but stays out of the address")
		b.do(chromedp.SendKeys(chromedp.CSS("[name=headers]"), "Authorization: Basic c2VjcmV0"))
		b.click(".primary")
		b.shows(".outcome h2", "reaches orders.shop")
		b.expect(`[/Authorization/, /c2VjcmV0/].map((part) => part.test(location.hash))`, "true,false")
		b.do(chromedp.Reload())
		b.shows("#outcomes", "leaves out the value of a header")
	})

	t.Run("an assumed answer is not green", func(t *testing.T) {
		b := openServer(t, s, "view=trace&from=web.shop&url=http://elsewhere.example/")
		b.shows(".outcome.warning summary", "200 assumed", "may reach", "assumed that it answers")
		b.counts("#outcomes .good", 0)
		b.shoot("assumed")
	})

	t.Run("a result follows the config and the proxies", func(t *testing.T) {
		const deny = "{selector: {matchLabels: {app: orders}}, action: DENY, rules: [{to: [{operation: {paths: [%s]}}]}]}"
		s.Write("deny.yaml", authorizationPolicy("shop", "deny", fmt.Sprintf(deny, "/orders")))
		b := openServer(t, s, toOrders)
		b.shows(".outcome.error h2", "403")

		t.Log("this edit changes nothing in the picture")
		s.Write("deny.yaml", authorizationPolicy("shop", "deny", fmt.Sprintf(deny, "/others")))
		b.shows(".outcome.good h2", "reaches orders.shop")

		connect(t, s, "sidecar", "orders", "10.0.0.3", "no thanks")
		b.shows("#outcomes .finding.warning", "orders.shop does not run the config that was traced: rejected")
		b.counts("#outcomes .good", 0)
		b.shoot("doubted")
	})
}
