package mesh_test

import (
	"fmt"
	"strings"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/encoding/protojson"
	corev1 "k8s.io/api/core/v1"

	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
	"telltale/test/meshtest"
)

const cartService = "Service shop/cart | spec: {selector: {app: cart}, ports: [{name: http, port: 80, targetPort: web}]}"

var cartID = mesh.ServiceID{Host: "cart.shop.svc.cluster.local", Namespace: "shop"}

func wantText(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func listed[T any](list []T, text func(T) string) string {
	var texts []string
	for _, entry := range list {
		texts = append(texts, text(entry))
	}
	return strings.Join(texts, " ")
}

func cartPod(name, ip string) string {
	return "Pod shop/" + name + " labels: {app: cart} | status: {podIP: " + ip + "}, " +
		"spec: {containers: [{name: app, image: app, ports: [{name: web, containerPort: 8080}]}]}"
}

func TestEndpointsOfAService(t *testing.T) {
	slice := func(endpoints string) string {
		return "EndpointSlice shop/cart-1 labels: {kubernetes.io/service-name: cart} | addressType: IPv4, " +
			"ports: [{name: http, port: 9}], endpoints: " + endpoints
	}
	vm := func(status string) string {
		return "WorkloadEntry shop/vm annotations: {proxy.istio.io/health-checks-enabled: 'true'} | " +
			"spec: {address: 192.0.2.1, labels: {app: cart}, ports: {web: 7}}, status: {conditions: [{type: Healthy, " +
			"status: '" + status + "'}]}"
	}
	for name, test := range map[string]struct {
		objects []string
		want    string
	}{
		"with no slice, the pods that it selects": {[]string{cartPod("b", "10.0.0.2"), cartPod("a", "10.0.0.1")},
			"10.0.0.1:8080/true 10.0.0.2:8080/true"},
		"a slice overrules the selector": {[]string{cartPod("a", "10.0.0.1"),
			slice("[{addresses: [10.0.0.5], conditions: {ready: false}}]")}, "10.0.0.5:9/false"},
		"an endpoint waits for its pod":     {[]string{slice("[{addresses: [10.0.0.5], targetRef: {kind: Pod, name: late}}]")}, ""},
		"a healthy WorkloadEntry":           {[]string{vm("True")}, "192.0.2.1:7/true"},
		"a WorkloadEntry whose probe fails": {[]string{vm("False")}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			m := meshtest.New(t, mesh.Options{}, append(test.objects, cartService)...)
			wantText(t, listed(mesh.Endpoints(m.Ctx, cartID, 80), func(e mesh.Endpoint) string {
				return fmt.Sprintf("%s:%d/%v", e.Address, e.Port, e.Healthy)
			}), test.want)
		})
	}
}

func TestOfflineTemplatesStandForPods(t *testing.T) {
	const app, enabled = "{name: app, image: app}", "labels: {istio-injection: enabled}"
	for name, test := range map[string]struct{ namespace, labels, annotations, container, want string }{
		"an injected namespace": {enabled, "", "", app, "sidecar 1.29.6"},
		"a revision label":      {"labels: {istio.io/rev: canary}", "", "", app, "sidecar 1.29.6"},
		"a plain namespace":     {"", "", "", app, ""},
		"a pod that opts in":    {"", "sidecar.istio.io/inject: 'true'", "", app, "sidecar 1.29.6"},
		"a pod that opts out":   {enabled, "sidecar.istio.io/inject: 'false'", "", app, ""},
		"a disabled namespace":  {"labels: {istio-injection: disabled}", "sidecar.istio.io/inject: 'true'", "", app, ""},
		"an injected gateway":   {enabled, "", "inject.istio.io/templates: gateway", "{name: istio-proxy, image: auto}", "router 1.29.6"},
		"a gateway written out": {"", "", "", "{name: istio-proxy, image: 'host:5000/proxyv2:1.27.3-distroless', args: [proxy, router]}",
			"router 1.27.3"},
		"a proxyless gRPC client": {enabled, "", "inject.istio.io/templates: grpc-agent", app, "grpc 1.29.6"},
	} {
		t.Run(name, func(t *testing.T) {
			m := meshtest.New(t, mesh.Options{Offline: true}, "Namespace /shop "+test.namespace, fmt.Sprintf(
				"Deployment shop/cart | spec: {selector: {matchLabels: {app: cart}}, "+
					"template: {metadata: {labels: {app: cart, %s}, annotations: {%s}}, spec: {containers: [%s]}}}",
				test.labels, test.annotations, test.container))
			wantText(t, listed(mesh.Proxies(m.Ctx), func(p *mesh.Proxy) string { return string(p.Type) + " " + p.IstioVersion }), test.want)
		})
	}
}

func TestOfflineFillInEndsOnceThereArePods(t *testing.T) {
	m := meshtest.New(t, mesh.Options{Offline: true}, cartService,
		"Deployment shop/cart | spec: {selector: {matchLabels: {app: cart}}, template: "+
			"{metadata: {labels: {app: cart}}, spec: {containers: [{name: app, image: app, ports: [{name: web, containerPort: 8080}]}]}}}")
	endpoints := func() string {
		return listed(mesh.Endpoints(m.Ctx, cartID, 80), func(e mesh.Endpoint) string {
			return fmt.Sprint(e.Address, " mutual=", e.MutualTLS)
		})
	}
	wantText(t, endpoints(), mesh.ProxyNamed(m.Ctx, "cart", "shop").IPs[0]+" mutual=true")
	if addresses := mesh.ServiceOf(m.Ctx, cartID).Addresses; len(addresses) != 1 {
		t.Errorf("the Service has the addresses %v, want a made-up one", addresses)
	}
	m.Put(cartPod("cart-5d9", "10.0.0.1"))
	wantText(t, endpoints(), "10.0.0.1 mutual=false")
	wantText(t, mesh.ProxyNamed(m.Ctx, "cart", "shop").Name, "cart-5d9")
}

func TestScopes(t *testing.T) {
	entry := func(namespace string) string {
		return "ServiceEntry " + namespace + "/api | spec: {hosts: [api.example.com], resolution: DNS, ports: [{name: tls, number: 443}]}"
	}
	const ports = "spec: {ports: [{name: tcp, port: 1}, {name: http, port: 2}]}"
	registry := []string{
		"Service shop/cart | " + ports, "Service data/db | " + ports, entry("ops"), entry("shop"),
		"Service data/private annotations: {networking.istio.io/exportTo: .} | " + ports,
		"Service shop/store | spec: {type: ExternalName, externalName: db.data.svc.cluster.local}",
		"VirtualService ops/legacy | spec: {hosts: [legacy.example.com], " +
			"http: [{route: [{destination: {host: db.data.svc.cluster.local, port: {number: 2}}}]}]}",
	}
	for name, test := range map[string]struct {
		extra []string
		want  string
	}{
		"all that is exported; a contested host is the own namespace's": {nil, "shop/api.example.com[443] shop/cart[1 2] data/db[1 2]"},
		"the root namespace's default": {[]string{"Sidecar istio-system/default | spec: " +
			"{egress: [{hosts: [./*]}]}"}, "shop/api.example.com[443] shop/cart[1 2]"},
		"a selector beats a default": {[]string{
			"Sidecar shop/a | spec: {egress: [{hosts: [./*]}]}",
			"Sidecar shop/b | spec: {workloadSelector: {labels: {app: web}}, egress: [{hosts: [data/*]}]}",
		}, "data/db[1 2]"},
		"a listener takes only its port": {[]string{"Sidecar shop/a | spec: {egress: [{port: {name: a, number: 1, " +
			"protocol: TCP}, hosts: ['*/*']}]}"}, "shop/cart[1] data/db[1]"},
		"a route brings in its destination": {[]string{"Sidecar shop/a | spec: {egress: [{hosts: [ops/*]}]}"},
			"ops/api.example.com[443] data/db[2]"},
		"but not if it is for another namespace's callers": {[]string{
			"Sidecar shop/a | spec: {egress: [{hosts: [edge/*]}]}",
			`VirtualService edge/split | spec: {hosts: [a.example.com], http: [
				{match: [{sourceNamespace: ops}], route: [{destination: {host: db.data.svc.cluster.local}}]},
				{match: [{sourceNamespace: ops}, {sourceNamespace: shop}], route: [{destination: {host: cart.shop.svc.cluster.local}}]}]}`,
		}, "shop/cart[1 2]"},
		"a host that is exported by name beats an older one": {[]string{
			"ServiceEntry a/pay | spec: {hosts: [pay.example.com], resolution: DNS, ports: [{name: tls, number: 1}]}",
			"ServiceEntry b/pay | spec: {hosts: [pay.example.com], resolution: DNS, ports: [{name: tls, number: 2}], exportTo: [shop]}",
		}, "b/pay.example.com[2] shop/api.example.com[443] shop/cart[1 2] data/db[1 2]"},
		"a default exportTo names no namespaces": {[]string{"ConfigMap istio-system/istio | data: {mesh: " +
			"'defaultServiceExportTo: [., shop]'}"}, "shop/api.example.com[443] shop/cart[1 2]"},
		"discovery selectors": {[]string{
			"ConfigMap istio-system/istio | data: {mesh: 'discoverySelectors: [{matchLabels: {mesh: in}}]'}", "Namespace /data",
			"Namespace /shop labels: {mesh: in}",
		}, "shop/api.example.com[443] shop/cart[1 2]"},
	} {
		t.Run(name, func(t *testing.T) {
			m := meshtest.New(t, mesh.Options{}, append(test.extra, registry...)...)
			scope := mesh.ScopeOf(m.Ctx, meshtest.Sidecar("shop", "app", "web").Class)
			wantText(t, listed(mesh.Services(m.Ctx, scope), func(s *mesh.Service) string {
				return s.Namespace + "/" + s.Name + "[" + listed(s.Ports, func(p mesh.Port) string { return fmt.Sprint(p.Number) }) + "]"
			}), test.want)
		})
	}
}

func TestServiceEntriesForOneHost(t *testing.T) {
	entry := func(name, resolution, fields string, port int) string {
		return fmt.Sprintf("ServiceEntry ops/%s | spec: {hosts: [api.example.com], resolution: %s, ports: [{name: tcp, number: %d}], %s}",
			name, resolution, port, fields)
	}
	for name, test := range map[string]struct {
		entries []string
		want    string // each port that shop sees, its addresses, and its endpoints' ports
	}{
		"each exports its own ports": {[]string{entry("a", "DNS", "exportTo: [.]", 1), entry("b", "DNS", "exportTo: [shop]", 2)},
			"2[]:2"},
		"a port has all its addresses": {[]string{entry("a", "NONE", "addresses: [192.0.2.1]", 1),
			entry("b", "NONE", "addresses: [192.0.2.2]", 1)}, "1[192.0.2.1 192.0.2.2]:"},
		"ports of one name stay apart": {[]string{entry("a", "DNS", "", 1), entry("b", "DNS", "", 2)}, "1[]:1 2[]:2"},
		"a logical cluster has one endpoint": {[]string{entry("a", "DNS_ROUND_ROBIN", "", 1), entry("b", "DNS_ROUND_ROBIN", "", 1)},
			"1[]:1"},
		"another resolution adds no port": {[]string{entry("a", "DNS", "", 1), entry("b", "NONE", "", 2)}, "1[]:1"},
	} {
		t.Run(name, func(t *testing.T) {
			m := meshtest.New(t, mesh.Options{}, test.entries...)
			wantText(t, listed(mesh.Services(m.Ctx, mesh.Scope{Namespace: "shop"}), func(s *mesh.Service) string {
				return listed(s.Ports, func(p mesh.Port) string {
					targets := listed(mesh.Endpoints(m.Ctx, s.ServiceID, p.Number), func(e mesh.Endpoint) string {
						return fmt.Sprint(e.Port)
					})
					return fmt.Sprintf("%d%v:%s", p.Number, s.AddressesOf(p.Number), targets)
				})
			}), test.want)
		})
	}
}

func TestKubernetesOwnAppProtocols(t *testing.T) {
	for written, want := range map[string]mesh.Protocol{"kubernetes.io/h2c": mesh.HTTP2, "kubernetes.io/ws": mesh.HTTP,
		"kubernetes.io/wss": mesh.HTTPS} {
		wantText(t, string(mesh.PortProtocol(corev1.ServicePort{AppProtocol: &written})), string(want))
	}
}

func TestExternalNamesResolveThroughChainsAndStopAtLoops(t *testing.T) {
	alias := func(name, target string) string {
		return "Service shop/" + name + " | spec: {type: ExternalName, externalName: " + target + ".shop.svc.cluster.local}"
	}
	m := meshtest.New(t, mesh.Options{}, cartService, alias("a", "b"), alias("b", "cart"), alias("p", "q"), alias("q", "p"))
	scope := mesh.Scope{Namespace: "shop"}
	s := mesh.ServiceFor(m.Ctx, scope, "a.shop.svc.cluster.local")
	wantText(t, s.Name+" "+listed(s.Aliases, func(id mesh.ServiceID) string { return id.Host[:1] }), "cart a b")
	if s := mesh.ServiceFor(m.Ctx, scope, "p.shop.svc.cluster.local"); s != nil {
		t.Errorf("a loop resolves to %s", s.Host)
	}
}

func TestRuleLookup(t *testing.T) {
	rule := func(name, host, rest string) string {
		return "DestinationRule " + name + " | spec: {host: '" + host + "', " + rest + "}"
	}
	const selects = "workloadSelector: {matchLabels: {app: %s}}"
	host := cartID.Host
	for name, test := range map[string]struct {
		rules []string
		want  string
	}{
		"the client's namespace first, even by wildcard": {[]string{rule("web/a", "*.local", ""), rule("shop/b", "cart", "")}, "web/a"},
		"then the service's": {[]string{rule("shop/b", "cart", ""), rule("istio-system/c", host, "")},
			"shop/b"},
		"then the root's longest wildcard": {[]string{rule("shop/b", "cart", "exportTo: [.]"),
			rule("istio-system/c", "*.local", ""), rule("istio-system/d", "*.cluster.local", "")}, "istio-system/d"},
		"never a third namespace":  {[]string{rule("ops/a", host, "")}, ""},
		"rules for one host merge": {[]string{rule("shop/b", "cart", ""), rule("shop/a", host, "")}, "shop/a shop/b"},
		"but not across exportTo": {[]string{rule("shop/a", "cart", ""), rule("shop/b", "cart", "exportTo: [web]")},
			"shop/b"},
		"a selector beats a rule for all": {[]string{rule("web/a", host, ""),
			rule("web/b", host, fmt.Sprintf(selects, "web"))}, "web/b"},
		"a rule for others ends the search": {[]string{rule("web/a", host, fmt.Sprintf(selects, "other")),
			rule("shop/b", "cart", "")}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			m := meshtest.New(t, mesh.Options{}, test.rules...)
			var got []string
			if r := mesh.DestinationRuleFor(m.Ctx, mesh.ClientOf(m.Ctx, meshtest.Sidecar("web", "app", "web").Class), cartID); r != nil {
				for _, ref := range r.Merged {
					got = append(got, ref.Namespace+"/"+ref.Name)
				}
			}
			wantText(t, strings.Join(got, " "), test.want)
		})
	}
}

func TestMeshConfigGoesOverTheDefaults(t *testing.T) {
	m := meshtest.New(t, mesh.Options{}, `ConfigMap istio-system/istio | data: {mesh: "{connectTimeout: 250ms, enableTracing: false, `+
		`defaultConfig: {statusPort: 1}, extensionProviders: [{name: envoy, envoyFileAccessLog: {path: /log}}]}"}`)
	config := mesh.Config(m.Ctx)
	wantText(t, fmt.Sprint(config.GetConnectTimeout().AsDuration(), config.GetEnableTracing(), config.GetDefaultConfig().GetStatusPort(),
		config.GetDefaultConfig().GetProxyAdminPort(), len(config.GetExtensionProviders()),
		" "+config.GetExtensionProviders()[0].GetEnvoyFileAccessLog().GetPath()), "250ms false 1 15000 3 /log")
	if !resource.ParseMeshConfig("mesh.yaml", []byte("connectTimeout: soon")).Invalid {
		t.Error("a bad duration is accepted")
	}
}

func TestParseNode(t *testing.T) {
	const id = `"id": "sidecar~10.0.0.1~cart.v2.shop~shop.svc.cluster.local"`
	for node, want := range map[string]string{
		id: "sidecar cart.v2 shop istio",
		id + `, "metadata": {"GENERATOR": "grpc"}`:                   "grpc cart.v2 shop istio",
		id + `, "extensions": [{"name": "envoy.filters.http.cors"}]`: "sidecar cart.v2 shop upstream",
		id + `, "extensions": [{"name": "istio.alpn"}]`:              "sidecar cart.v2 shop istio",
		`"id": "cart"`:               `node id "cart" is not TYPE~IP~NAME.NAMESPACE~DOMAIN`,
		`"id": "router~here~a.b~b."`: `node id "router~here~a.b~b.": "here" is not an IP address`,
	} {
		decoded := &corev3.Node{}
		if err := protojson.Unmarshal([]byte("{"+node+"}"), decoded); err != nil {
			t.Fatal(err)
		}
		if p, err := mesh.ParseNode(decoded, mesh.Options{}); err != nil {
			wantText(t, err.Error(), want)
		} else {
			wantText(t, fmt.Sprintf("%s %s %s %s", p.Type, p.Name, p.Namespace, p.Build), want)
		}
	}
}
