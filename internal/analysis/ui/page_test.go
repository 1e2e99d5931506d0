package ui_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/chromedp/kb"

	"telltale/test/testbed"
)

func shop(t *testing.T) string { return fixture(t, "shop.yaml") }

func fixture(t *testing.T, name string) string {
	t.Helper()
	manifests, err := os.ReadFile(filepath.Join("testdata", name))
	testbed.Must(t, err)
	return string(manifests)
}

// openFile opens what telltale graph -o html makes of one manifest file.
func openFile(t *testing.T, name, manifests string) *tab {
	t.Helper()
	cmd := exec.Command(testbed.Binary(t), "graph", "-o", "html", name)
	cmd.Dir = t.TempDir()
	testbed.WriteFile(t, filepath.Join(cmd.Dir, name), manifests)
	html, err := cmd.Output()
	if len(html) == 0 {
		t.Fatal(err)
	}
	path := filepath.Join(cmd.Dir, "mesh.html")
	testbed.WriteFile(t, path, string(html))
	return open(t, "file://"+path, "file://"+path)
}

func TestTheFileShowsTheChainAndItsBrokenLink(t *testing.T) {
	b := openFile(t, "shop.yaml", shop(t))
	b.counts(".wire.broken", 1)
	b.shows(".chain:first-of-type", "reviews.shop.svc.cluster.local", "1 broken link", "end-user: ada", `subset "v3"`, "shop.yaml:37")
	b.shows(".share", "90%", "✕ 10%")
	b.shows(".chain", "public", "runs on ingress", "redirects to /", "mTLS STRICT", "ALLOW from-ingress")
	b.expect(`getComputedStyle(document.querySelector(".wire.broken .curve")).stroke`, "rgb(203, 36, 49)")
	b.counts("nav button:not([hidden])", 2)
	b.shoot("file")

	t.Log("the keyboard alone leads from the search to the missing subset and back")
	b.search("reviews v3")
	b.counts(".chain", 1)
	const focused = "document.activeElement.dataset.node"
	b.press(kb.Tab + kb.Tab + kb.Tab)
	b.expect(focused, "mesh")
	b.press(kb.ArrowRight + kb.ArrowRight + kb.ArrowDown + kb.ArrowDown + kb.Enter)
	b.shows("#inspector", "v3", "undefined-subset", "Fix:")
	b.click("#theme")
	b.expect("getComputedStyle(document.body).backgroundColor", "rgb(14, 17, 23)")
	b.shoot("dark")
	b.press(kb.Escape)
	b.counts("#inspector[hidden]", 1)
	b.expect(focused, "subset:shop/reviews.shop.svc.cluster.local/v3@shop/reviews")

	b.click("[data-view=findings]")
	b.shows("#list", "undefined-subset", "VirtualService shop/reviews")
	b.shoot("findings")
	b.click("#list .link")
	b.expect("location.hash", "#search=reviews&view=graph&namespace=shop")
}

const hostile = `</script><img src=x onerror="window.hacked=1"><!--{{.Script}}`

func TestNamesAndMessagesStayText(t *testing.T) {
	b := openFile(t, "<b>.yaml", shop(t)+fmt.Sprintf(`---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: %[1]q, namespace: shop}
spec: {hosts: [web], http: [{route: [{destination: {host: web}}]}]}
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: orders, namespace: shop}
spec:
  hosts: [orders]
  http:
  - match: [{headers: {x-note: {exact: %[1]q}}}]
    route: [{destination: {host: orders}}]
`, hostile))
	b.shows(".node .name", hostile)
	b.shows(".rule", "x-note: "+hostile)
	b.click(".node.missing.broken:not([data-node^=subset])")
	b.shows("#inspector", hostile, "<b>.yaml:")
	b.counts("img", 0)
	b.click("[data-view=findings]")
	b.shows("#list", hostile)
	b.counts("img", 0)
	b.expect("window.hacked", "undefined")
	b.expect(`(() => { try { document.body.innerHTML = "<p>"; } catch (e) { return e.name; } })()`, "TypeError")
	b.mu.Lock()
	defer b.mu.Unlock()
	b.complaints = nil // the browser may report that last attempt
}

// largeMesh has 1,000 services in 50 namespaces. The route of svc-777 is broken.
func largeMesh() string {
	var manifests strings.Builder
	for i := range 1000 {
		subset := "v1"
		if i == 777 {
			subset = "v9"
		}
		head := func(version, kind string) string {
			return fmt.Sprintf("---\napiVersion: %s\nkind: %s\nmetadata: {name: svc-%d, namespace: ns-%d}\n", version, kind, i, i%50)
		}
		manifests.WriteString(strings.NewReplacer("NAME", fmt.Sprint("svc-", i), "SUBSET", subset).Replace(
			head("v1", "Service") + "spec: {selector: {app: NAME}, ports: [{name: http, port: 80}]}\n" +
				head("apps/v1", "Deployment") + "spec: {selector: {matchLabels: {app: NAME}},\n" +
				"  template: {metadata: {labels: {app: NAME}}, spec: {containers: [{name: app, image: app}]}}}\n" +
				head("networking.istio.io/v1", "DestinationRule") + "spec: {host: NAME, subsets: [{name: v1, labels: {app: NAME}}]}\n" +
				head("networking.istio.io/v1", "VirtualService") +
				"spec: {hosts: [NAME], http: [{route: [{destination: {host: NAME, subset: SUBSET}}]}]}\n"))
	}
	return manifests.String()
}

func TestAThousandServicesAreFoundByFilter(t *testing.T) {
	b := openFile(t, "large.yaml", largeMesh())
	b.shows("#summary", "1,000 chains")
	b.counts(".chain", 25)
	b.shows(".chain:first-of-type h2", "svc-777", "1 broken link")
	b.shoot("large")
	b.click(".more")
	b.counts(".chain", 50)

	b.expect(`((menu) => (menu.value = "ns-7", menu.dispatchEvent(new Event("change"))))(document.querySelector("#namespace"))`, "true")
	b.shows("#summary", "20 of 1,000 chains")
	b.search("svc-7") // the broken svc-777 is in another namespace
	b.counts(".chain", 3)
	b.shows(".chain h2", "svc-7.ns-7", "svc-707.ns-7", "svc-757.ns-7")
	b.click("#problems")
	b.shows("#list", "Nothing passes the filters")

	t.Log("a link carries the filters, and a whole name comes before even a broken chain")
	b.visit("search=svc-77")
	b.shows("#summary", "11 of 1,000 chains")
	b.shows(".chain:first-of-type h2", "svc-77.ns-27")
}

func TestASharedGatewayDoesNotCrowdItsChains(t *testing.T) {
	var servers []string
	var manifests strings.Builder
	for i := range 9 {
		servers = append(servers, fmt.Sprintf("{port: {number: %d, name: p%d, protocol: HTTP}, hosts: ['*']}", 8000+i, i))
		fmt.Fprintf(&manifests, `
{apiVersion: networking.istio.io/v1, kind: VirtualService, metadata: {name: r%d},
  spec: {hosts: [r%[1]d.example], gateways: [door], http: [{directResponse: {status: 200}}]}}
---
{apiVersion: security.istio.io/v1, kind: AuthorizationPolicy, metadata: {name: p%[1]d},
  spec: {rules: [{to: [{operation: {paths: [/p%[1]d]}}]}]}}
---`, i)
	}
	b := openFile(t, "door.yaml", manifests.String()+`
{apiVersion: networking.istio.io/v1, kind: Gateway, metadata: {name: door},
  spec: {selector: {istio: door}, servers: [`+strings.Join(servers, ", ")+`]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: door, labels: {istio: door}},
  spec: {containers: [{name: istio-proxy, image: auto, args: [proxy, router]}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: door}, spec: {selector: {istio: door}, ports: [{name: http, port: 8000}]}}`)
	const door = `[data-node="gateway:default/door"]`
	b.shows(door, "HTTP 8002", "and 6 more", "runs on door", "and 4 more")
	b.shows(".chain .finding", "gateway-port-not-exposed")
	b.click(door)
	b.shows("#inspector", "HTTP 8008", "AuthorizationPolicy default/p8")
	b.click("#problems")
	b.counts(door, 1)
}
