package engine

import (
	"fmt"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/types/known/structpb"

	"telltale/internal/model/resource"
)

type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

func parse(t failer, text string) []*resource.Object {
	t.Helper()
	objects, unreadable := resource.Parse("mesh.yaml", []byte(text), resource.Options{})
	for _, o := range objects {
		if o.Invalid {
			unreadable = append(unreadable, o.Findings...)
		}
	}
	if len(unreadable) > 0 {
		t.Fatalf("%v in\n%s", unreadable, text)
	}
	return objects
}

// app is the i-th service of a generated mesh, with one pod.
type app struct{ i, namespaces int }

func (a app) ip() string { return fmt.Sprintf("10.244.%d.%d", a.i/250, a.i%250+1) }

// manifest fills in $name, $ns, $host, $ip and $vip.
func (a app) manifest(apiVersion, kind, rest string) string {
	name, namespace := fmt.Sprintf("app%d", a.i), fmt.Sprintf("team%d", a.i%a.namespaces)
	return strings.NewReplacer(
		"$name", name, "$ns", namespace, "$host", name+"."+namespace+".svc.cluster.local",
		"$ip", a.ip(), "$vip", strings.Replace(a.ip(), "244", "96", 1),
	).Replace(fmt.Sprintf("---\napiVersion: %s\nkind: %s\nmetadata: {name: $name, namespace: $ns, "+
		"labels: {app: $name, version: v1, security.istio.io/tlsMode: istio, kubernetes.io/service-name: $name}}\n%s\n", apiVersion, kind, rest))
}

func (a app) istio(group, kind, spec string) string {
	return a.manifest(group+".istio.io/v1", kind, "spec: "+spec)
}

func (a app) service(portName string) string {
	return a.manifest("v1", "Service",
		"spec: {clusterIP: $vip, selector: {app: $name}, ports: [{name: "+portName+", port: 80, targetPort: 8080}]}")
}

func (a app) pod() string {
	return a.manifest("v1", "Pod", `spec: {containers: [{name: app, image: app}, {name: istio-proxy, image: "proxyv2:1.29.6"}]}
status: {phase: Running, podIP: $ip, conditions: [{type: Ready, status: "True"}]}`)
}

func (a app) endpoints(ready bool) string {
	return a.manifest("discovery.k8s.io/v1", "EndpointSlice", fmt.Sprintf(`addressType: IPv4
ports: [{name: http, port: 8080}]
endpoints: [{addresses: [$ip], conditions: {ready: %v}, targetRef: {kind: Pod, name: $name, namespace: $ns}}]`, ready))
}

func (a app) route(weight int) string {
	return a.istio("networking", "VirtualService", fmt.Sprintf(`{hosts: [$host], http: [{route: [
  {destination: {host: $host, subset: v1}, weight: %d}, {destination: {host: $host, subset: v2}, weight: %d}]}]}`, weight, 100-weight))
}

func (a app) rule(policy string) string {
	return a.istio("networking", "DestinationRule",
		"{host: $host, trafficPolicy: {"+policy+"}, subsets: [{name: v1, labels: {version: v1}}, {name: v2, labels: {version: v2}}]}")
}

func (a app) whole() string {
	return a.service("http") + a.pod() + a.endpoints(true) + a.route(90) + a.rule("loadBalancer: {simple: RANDOM}")
}

func (a app) node(kind string) *corev3.Node {
	name, namespace := fmt.Sprintf("app%d", a.i), fmt.Sprintf("team%d", a.i%a.namespaces)
	text := structpb.NewStringValue
	return &corev3.Node{
		Id: fmt.Sprintf("%s~%s~%s.%s~%[4]s.svc.cluster.local", kind, a.ip(), name, namespace),
		Metadata: &structpb.Struct{Fields: map[string]*structpb.Value{
			"NAME": text(name), "NAMESPACE": text(namespace),
			"LABELS": structpb.NewStructValue(&structpb.Struct{Fields: map[string]*structpb.Value{"app": text(name), "version": text("v1")}}),
		}},
	}
}

func generated(t failer, services, namespaces int) []*resource.Object {
	var text strings.Builder
	for i := range services {
		text.WriteString(app{i, namespaces}.whole())
	}
	return parse(t, text.String())
}

func connect(t failer, e *Engine, node *corev3.Node, notify func()) *Session {
	t.Helper()
	s, err := e.Connect(node, notify)
	if err != nil {
		t.Fatalf("connecting: %v", err)
	}
	return s
}

func configOf(t failer, s *Session) *Config {
	t.Helper()
	config, err := s.Config()
	if err != nil {
		t.Fatalf("%v", err)
	}
	return config
}
