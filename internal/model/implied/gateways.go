package implied

import (
	"maps"
	"slices"
	"strings"

	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// gateway is a gateway's workload and Service, in whichever way they are installed.
type gateway struct {
	namespace      string
	name           *value
	serviceAccount string
	// selector has the labels that the Service selects. The pods have those and labels.
	selector, labels *value
	annotations      *value
	image            string
	env              *value // by name

	serviceType, ports *value
	// patched is set if overlays may change the Service's ports.
	patched bool
}

func (s *set) addGateway(g gateway, by *resource.Object) {
	var env list
	for _, name := range slices.Sorted(maps.Keys(g.env.entries())) {
		if strings.HasPrefix(name, "ISTIO_META_") { // No other variable bears on a proxy's config.
			env = append(env, fields{"name": name, "value": g.env.quoted().get(name)})
		}
	}
	proxy := fields{"name": "istio-proxy", "image": g.image, "args": list{"proxy", "router"}, "env": env}
	pod := fields{"serviceAccountName": g.serviceAccount, "containers": list{proxy}}
	if s.get("DaemonSet", g.namespace, g.name.text()) == nil {
		s.add(deployment(g.namespace, g.name, merge(g.labels, g.selector).quoted(), g.annotations.quoted(), pod).madeBy(by))
	}
	if g.serviceType.text() == "None" {
		return
	}
	var ports list
	for _, p := range g.ports.list() {
		ports = append(ports, p.only("name", "port", "targetPort", "protocol", "appProtocol"))
	}
	b := service(g.namespace, g.name, fields{"type": g.serviceType, "selector": g.selector.quoted(), "ports": g.ports.becomes(ports)})
	b.incomplete = g.patched
	s.add(b.madeBy(by))
}

// addReleaseGateway adds the gateway of a release of one of Istio's gateway charts. If some of the release's values are
// not known then nor are the gateway's labels, and it adds none.
func (s *set) addReleaseGateway(r release, all []release) {
	besideIstiod := func(other release) bool { return other.isIstiod() && other.Repository == r.Repository }
	// Other projects have a chart called gateway too.
	istios := strings.Contains(r.Repository+" "+r.Chart, "istio") || slices.ContainsFunc(all, besideIstiod)
	switch {
	case r.Incomplete:
	case r.chartName() == "gateway" && istios:
		s.addGateway(chartGateway(r), r.by)
	case r.chartName() == "istio-ingress" && istios:
		s.addGateway(classicGateway("ingress", r.Namespace, r.values), r.by)
	case r.chartName() == "istio-egress" && istios:
		s.addGateway(classicGateway("egress", r.Namespace, r.values), r.by)
	}
}

// chartGateway is what the chart called gateway installs. Its pods get their proxy by injection.
func chartGateway(r release) gateway {
	name := r.values.get("name").or(r.Name)
	labels, account := r.values.get("labels"), r.values.get("serviceAccount")
	byName := fields{"app": name, "istio": name.becomes(strings.TrimPrefix(name.text(), "istio-"))}
	g := gateway{
		namespace: r.Namespace, name: name, image: "auto", env: r.values.get("env"),
		serviceAccount: account.get("name").or(name).text(),
		selector:       merge(of(byName), labels.only("app", "istio")),
		labels:         merge(of(fields{mesh.InjectLabel: "true", mesh.RevisionLabel: r.values.get("revision").or(nil)}), labels),
		annotations:    merge(of(fields{"inject.istio.io/templates": "gateway"}), r.values.get("podAnnotations")),
		serviceType:    r.values.get("service", "type").or("LoadBalancer"),
		ports:          r.values.get("service", "ports").or(list{statusPort(), port("http2", 80, 80), port("https", 443, 443)}),
	}
	if account.get("create").text() == "false" {
		g.serviceAccount = account.get("name").or("default").text()
	}
	if network := r.values.get("networkGateway"); network.text() != "" {
		g.labels = merge(g.labels, of(fields{"topology.istio.io/network": network}))
		g.ports = network.becomes(list{
			statusPort(), port("tls", 15443, 15443), port("tls-istiod", 15012, 15012), port("tls-webhook", 15017, 15017),
		})
	}
	return g
}

func statusPort() fields { return port("status-port", 15021, 15021) }

// classicGateway is what the charts istio-ingress and istio-egress install, and so an IstioOperator, which uses them.
// The direction is ingress or egress.
func classicGateway(direction, namespace string, values *value) gateway {
	standardName := "istio-" + direction + "gateway"
	settings := values.get("gateways", standardName)
	serviceType, ports := "ClusterIP", list{port("http2", 80, 8080), port("https", 443, 8443)}
	if direction == "ingress" {
		serviceType, ports = "LoadBalancer", append(list{statusPort()}, ports...)
		if values.get("profile").text() == "demo" {
			ports = append(ports, port("tcp", 31400, 31400), port("tls", 15443, 15443))
		}
	}
	name := settings.get("name").or(standardName)
	g := gateway{
		namespace: namespace, name: name, serviceAccount: name.text() + "-service-account",
		image:       strings.TrimSuffix("proxyv2:"+values.get("global", "tag").text(), ":"),
		selector:    merge(of(fields{"app": standardName, "istio": direction + "gateway"}), settings.get("labels")),
		labels:      of(fields{mesh.InjectLabel: "false"}),
		annotations: settings.get("podAnnotations"), env: settings.get("env"),
		serviceType: settings.get("type").or(serviceType), ports: settings.get("ports").or(ports),
	}
	if settings.get("runAsRoot").text() != "true" {
		g.env = merge(of(fields{"ISTIO_META_UNPRIVILEGED_POD": "true"}), g.env)
	}
	return g
}

// addOperatorGateways adds the gateways that an IstioOperator lists, and if withProfile is set those of its profile too.
func (s *set) addOperatorGateways(o *resource.Object, withProfile bool) {
	spec := read(o).get("spec")
	values := operatorValues(spec)
	profilesWith := map[string][]string{"ingress": {"", "default", "demo", "preview", "stable", "openshift"}, "egress": {"demo"}}
	for _, direction := range []string{"ingress", "egress"} {
		standardName := "istio-" + direction + "gateway"
		components := slices.Clone(spec.get("components", direction+"Gateways").list())
		listed := slices.ContainsFunc(components, func(c *value) bool { return c.get("name").text() == standardName })
		if withProfile && !listed && slices.Contains(profilesWith[direction], spec.get("profile").text()) {
			components = append(components, of(fields{"enabled": values.get("gateways", standardName, "enabled")}))
		}
		for _, component := range components {
			if component.get("enabled").text() == "false" {
				continue
			}
			namespace := component.get("namespace").or(istioNamespace(values)).text()
			g := classicGateway(direction, namespace, merge(values, of(fields{"gateways": fields{standardName: componentValues(component)}})))
			overlays := component.get("k8s", "overlays").json()
			g.patched = strings.Contains(overlays, "spec.ports") || strings.Contains(overlays, "hostNetwork")
			s.addGateway(g, o)
		}
	}
}

// componentValues returns the chart values that an entry of ingressGateways or egressGateways stands for.
func componentValues(component *value) fields {
	k8s, env := component.get("k8s"), fields{}
	for _, variable := range k8s.get("env").list() {
		env[variable.get("name").text()] = variable.get("value")
	}
	return fields{
		"name": component.get("name"), "labels": component.get("label"), "env": env, "podAnnotations": k8s.get("podAnnotations"),
		"type": k8s.get("service", "type"), "ports": k8s.get("service", "ports"),
	}
}
