package check_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"telltale/internal/analysis/check"
	"telltale/internal/analysis/trace"
	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/compiler/engine"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// breaksTraffic are the codes whose errors say that some requests fail.
var breaksTraffic = []finding.Code{
	finding.CallFails, finding.CallerBlocked, finding.ControlPlaneBlocked,
	finding.CallerDenied, finding.EmptySubset, finding.HiddenByScope, finding.MTLSMismatch, finding.NoEndpoints,
	finding.TLSOrigination, finding.UndefinedHost, finding.UndefinedPort, finding.UndefinedSubset,
}

// TestCheckAndTraceAgree generates meshes in which every caller is known, traces every call, and compares with check both ways.
func TestCheckAndTraceAgree(t *testing.T) {
	const meshes = 200
	broken := 0
	for seed := range uint64(meshes) {
		g := generate(seed)
		problem, fails := disagreement(t, g)
		if problem != "" {
			t.Errorf("seed %d: %s\n%s", seed, problem, g.text.String())
		}
		if fails {
			broken++
		}
	}
	if broken < meshes/4 || broken > meshes*3/4 {
		t.Errorf("a call fails in %d of %d meshes, so one of the two directions is hardly tested", broken, meshes)
	}
}

func disagreement(t *testing.T, g *generated) (problem string, fails bool) {
	objects, unreadable := resource.Parse("mesh.yaml", []byte(g.text.String()), resource.Options{})
	if len(unreadable) > 0 || slices.ContainsFunc(objects, func(o *resource.Object) bool { return o.Invalid }) {
		t.Fatalf("the generator wrote an invalid object:\n%s", g.text.String())
	}
	findings := check.Run(objects, check.Options{Complete: true}).Findings
	engine.Load(objects, check.MeshOptions(mesh.Options{})).Read(func(c *memo.Ctx) {
		tracer := trace.New(c)
		for _, request := range g.calls {
			result, err := tracer.Trace(request)
			if err != nil {
				t.Fatal(err)
			}
			if !slices.ContainsFunc(result.Outcomes, trace.Outcome.Failed) {
				continue
			}
			fails = true
			tracer.NameErrors(&result, check.Run(objects, check.Options{Complete: true, Only: result.Workloads()}).Findings)
			reported := func(named finding.Finding) bool {
				return slices.ContainsFunc(findings, func(f finding.Finding) bool {
					return f.Code == named.Code && f.Origin == named.Origin && f.Severity == finding.Error
				})
			}
			if !slices.ContainsFunc(result.Errors, reported) {
				var shown strings.Builder
				_ = trace.WriteText(&shown, result) // A Builder never fails.
				problem = fmt.Sprintf("check has no error on the path of this call:\n%s\nIt has %v", shown.String(), findings)
			}
		}
	})
	for _, f := range findings {
		switch {
		case f.Severity == finding.Error && slices.Contains(breaksTraffic, f.Code) && !fails:
			problem = fmt.Sprintf("trace shows no call failing, and check says: %s", f)
		case f.Code == finding.CallFails && !g.wrongAddress:
			// check finds this one by tracing, so without this case a rule could disagree with the compiler unseen.
			problem = fmt.Sprintf("no rule explains this failure: %s", f)
		}
	}
	return problem, fails
}

// generated is a mesh in which some clients and a gateway call the two versions of shop/web.
type generated struct {
	*rand.Rand
	text  strings.Builder
	calls []trace.Request
	// wrongAddress is set if a client calls a port that the Service lacks, or speaks another protocol than the port declares.
	wrongAddress bool
}

func (g *generated) chance(percent int) bool { return g.IntN(100) < percent }

func (g *generated) pick(options ...string) string { return options[g.IntN(len(options))] }

// maybe is one of the options with that chance, and else empty.
func (g *generated) maybe(percent int, options ...string) string {
	if g.chance(percent) {
		return g.pick(options...)
	}
	return ""
}

// object adds a manifest, with that chance. name is NAMESPACE/NAME.
func (g *generated) object(percent int, kind, name, spec string) {
	versions := map[string]string{"Service": "v1", "Deployment": "apps/v1", "NetworkPolicy": "networking.k8s.io/v1"}
	versions["PeerAuthentication"], versions["AuthorizationPolicy"] = "security.istio.io/v1", "security.istio.io/v1"
	if namespace, name, _ := strings.Cut(name, "/"); g.chance(percent) {
		fmt.Fprintf(&g.text, "---\n{apiVersion: %s, kind: %s, metadata: {name: %s, namespace: %s}, spec: {%s}}\n",
			cmp.Or(versions[kind], "networking.istio.io/v1"), kind, name, namespace, spec)
	}
}

func (g *generated) deployment(name, labels, annotations, container string) {
	_, account, _ := strings.Cut(name, "/")
	g.object(100, "Deployment", name, fmt.Sprintf("selector: {matchLabels: {name: %s}}, template: {metadata: {labels: {name: %[1]s, %s}, "+
		"annotations: {%s}}, spec: {serviceAccountName: %[1]s, containers: [{%[4]s}]}}", account, labels, annotations, container))
}

const noSidecar, traffic = "sidecar.istio.io/inject: 'false'", "traffic.sidecar.istio.io/"

func generate(seed uint64) *generated {
	g := &generated{Rand: rand.New(rand.NewPCG(seed, 0))}
	for _, name := range []string{"shop", "front", "edge"} {
		fmt.Fprintf(&g.text, "---\n{apiVersion: v1, kind: Namespace, metadata: {name: %s, labels: {istio-injection: enabled}}}\n", name)
	}
	fmt.Fprintf(&g.text, "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: istio, namespace: istio-system}, data: {mesh: '{%s}'}}\n",
		g.maybe(25, "enableAutoMtls: false", "outboundTrafficPolicy: {mode: REGISTRY_ONLY}", "trustDomain: td.example"))
	port, headless := g.pick("http", "http", "http", "http", "tcp", "sniffed", "https"), g.chance(25)
	g.servers(port, headless)
	g.clients(port)
	g.routing(port, headless)
	g.policies()
	return g
}

func (g *generated) servers(port string, headless bool) {
	clusterIP := map[bool]string{true: ", clusterIP: None"}[headless]
	g.object(100, "Service", "shop/web", "selector: {app: web}, ports: [{name: "+port+", port: 8080}]"+clusterIP)
	for _, version := range []string{"v1", "v2"} {
		uncaptured := g.maybe(6, traffic+"excludeInboundPorts: '8080'", traffic+"includeInboundPorts: '9090'",
			"sidecar.istio.io/interceptionMode: NONE")
		g.deployment("shop/web-"+version, "app: web, version: "+version+", "+g.maybe(12, noSidecar), uncaptured, "name: web, image: web")
	}
}

// clients gives each namespace an ordinary sidecar, since check also speaks of what any client would send, and adds an odd one.
func (g *generated) clients(port string) {
	scheme := cmp.Or(map[string]string{"tcp": "tcp", "https": "https"}[port], "http")
	client := func(name, url, labels, annotations, security string) {
		container := fmt.Sprintf("name: app, image: app, env: [{name: WEB_URL, value: '%s'}], securityContext: {%s}", url, security)
		g.deployment(name, labels, annotations, container)
		namespace, name, _ := strings.Cut(name, "/")
		g.calls = append(g.calls, trace.Request{From: name + "." + namespace, URL: url})
	}
	client("shop/peer", scheme+"://web:8080", "", "", "")
	client("front/page", scheme+"://"+g.pick("web.shop", "web.shop.svc", "web.shop.svc.cluster.local")+":8080", "", "", "")

	url := scheme + "://web.shop:8080"
	if g.wrongAddress = g.chance(10); g.wrongAddress && port == "https" {
		url = "http://web.shop:8080"
	} else if g.wrongAddress {
		url = scheme + "://web.shop:8081"
	}
	uncaptured := g.maybe(15, traffic+"excludeOutboundPorts: '8080'", traffic+"includeOutboundIPRanges: ''",
		traffic+"excludeOutboundIPRanges: 0.0.0.0/0", traffic+"includeOutboundIPRanges: 10.0.0.0/8")
	client("front/odd", url, g.maybe(10, noSidecar), uncaptured, g.maybe(12, "runAsUser: 1337", "runAsGroup: 1337", "runAsUser: 1000"))
	g.object(12, "Sidecar", "front/default", "egress: [{hosts: ["+g.pick("./*", "shop/*", "'*/*'")+"]}]")
}

func (g *generated) routing(port string, headless bool) {
	tls := func(percent int) string {
		return g.maybe(percent, "trafficPolicy: {tls: {mode: ISTIO_MUTUAL}}", "trafficPolicy: {tls: {mode: DISABLE}}")
	}
	// Every subset is in use, since check also speaks of the subsets that no route uses yet.
	destination := "[{destination: {host: web.shop.svc.cluster.local}}]"
	if port != "https" && port != "tcp" && !headless && g.chance(40) {
		g.object(90, "DestinationRule", "shop/web",
			"host: web, subsets: [{name: v1, labels: {version: "+g.pick("v1", "v1", "v1", "v3")+"}, "+tls(20)+"}], "+tls(20))
		destination = "[{destination: {host: web.shop.svc.cluster.local, subset: v1}, weight: 50}, " +
			"{destination: {host: web.shop.svc.cluster.local}, weight: 50}]"
		g.object(100, "VirtualService", "shop/web", "hosts: [web], http: [{route: "+destination+"}]")
	} else {
		g.object(30, "DestinationRule", "shop/web", "host: web, "+tls(80))
	}
	if g.chance(50) {
		g.deployment("edge/gate", "istio: gate", "", "name: istio-proxy, image: proxyv2, args: [proxy, router]")
		g.object(100, "Gateway", "edge/gate",
			"selector: {istio: gate}, servers: [{port: {number: 80, name: a, protocol: HTTP}, hosts: ['*']}]")
		g.object(100, "VirtualService", "shop/public", "hosts: [shop.example], gateways: [edge/gate], http: [{route: "+destination+"}]")
		g.calls = append(g.calls, trace.Request{From: "gate.edge", URL: "http://shop.example/"})
	}
}

func (g *generated) policies() {
	mode := func() string { return "{mode: " + g.pick("STRICT", "STRICT", "PERMISSIVE", "DISABLE") + "}" }
	g.object(15, "NetworkPolicy", "shop/in", "podSelector: {"+g.maybe(50, "matchLabels: {version: v1}")+"}, ingress: [{"+g.pick(
		"from: [{podSelector: {}}]", "from: [{namespaceSelector: {}}]", "ports: [{port: 80}]", "ports: [{port: 8000, endPort: 9999}]",
		"from: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: front}}}]")+"}]")
	g.object(15, "PeerAuthentication", "istio-system/default", "mtls: "+mode())
	g.object(40, "PeerAuthentication", "shop/default", "mtls: "+mode())
	g.object(20, "PeerAuthentication", "shop/one",
		"selector: {matchLabels: {version: v1}}, "+g.pick("mtls: "+mode(), "portLevelMtls: {8080: "+mode()+"}"))
	rule := func() string {
		source := g.pick("namespaces: [shop, front, edge]", "namespaces: [front]", "notNamespaces: [edge]", "namespaces: ['*o*', edge]",
			"principals: ['*']", "principals: [cluster.local/ns/front/sa/odd]", "notPrincipals: ['*/sa/odd']", "serviceAccounts: [peer]",
			"notServiceAccounts: [front/page]", "trustDomains: [cluster.local]", "notTrustDomains: [td.example]")
		return "{from: [{source: {" + source + "}}]" + g.maybe(25,
			", to: [{operation: {ports: ['8080']}}]", ", to: [{operation: {notPorts: ['8080']}}]") + "}"
	}
	g.object(20, "AuthorizationPolicy", "shop/allow", "selector: {matchLabels: {app: web}}, rules: ["+rule()+", "+rule()+"]")
	g.object(10, "AuthorizationPolicy", "shop/deny", "selector: {matchLabels: {app: web}}, action: DENY, rules: ["+rule()+"]")
}
