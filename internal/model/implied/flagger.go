package implied

import (
	"fmt"
	"slices"
	"strings"

	"telltale/internal/base/finding"
	"telltale/internal/model/resource"
)

// canary is a Flagger Canary between rollouts: all requests go to the primary copy of its target.
type canary struct {
	*resource.Object
	spec *value
	// target is the Deployment, DaemonSet or Service that it names, or nil if the input lacks that.
	target *resource.Object
	// apex is the name of the Service that callers use.
	apex *value
}

const (
	primarySuffix = "-primary"
	canarySuffix  = "-canary"
)

func suffixed(name *value, suffix string) *value { return name.becomes(name.text() + suffix) }

func (s *set) addCanaries() {
	for _, o := range s.ofKind("flagger.app", "Canary") {
		spec := read(o).get("spec")
		ref := spec.get("targetRef")
		c := canary{Object: o, spec: spec, apex: spec.get("service", "name").or(ref.get("name"))}
		c.target = s.get(ref.get("kind").or("Deployment").text(), o.Namespace, ref.get("name").text())
		if c.apex.text() == "" || spec.get("service", "port") == nil {
			continue
		}
		s.addCanaryBackends(c)
		if spec.get("provider").or("istio").text() == "istio" {
			s.addCanaryRoutes(c)
		}
	}
}

// selectors returns the labels of the target's pods and of its primary copy's. Both are nil if they are not known.
func (c canary) selectors() (target, primary *value) {
	selector := read(c.target).get("spec", "selector")
	if c.target != nil && c.target.Kind == resource.Service {
		return selector, selector
	}
	for _, key := range []string{"app", "name", "app.kubernetes.io/name"} {
		if label := selector.get("matchLabels", key); label != nil {
			return of(fields{key: label}), of(fields{key: suffixed(label, primarySuffix)})
		}
	}
	return nil, nil
}

func (s *set) addCanaryBackends(c canary) {
	target, primary := c.selectors()
	isWorkload := resource.Spec[*resource.PodTemplate](c.target) != nil
	if primary != nil && isWorkload && !c.target.Invalid {
		relabelled := fields{"selector": fields{"matchLabels": primary}, "template": fields{"metadata": fields{"labels": primary}}}
		s.add(blueprint{
			apiVersion: c.target.APIVersion, kind: c.target.Kind, namespace: c.Namespace,
			name: suffixed(read(c.target).get("metadata", "name"), primarySuffix),
			body: fields{"spec": merge(read(c.target).get("spec").only("selector", "template"), of(relabelled))},
		}.madeBy(c.Object))
	}
	backend := func(name, selector *value) *resource.Object {
		spec := fields{"selector": selector, "ports": c.ports()}
		if c.spec.get("service", "headless").text() == "true" {
			spec["clusterIP"] = "None"
		}
		return service(c.Namespace, name, spec).madeBy(c.Object)
	}
	s.add(backend(suffixed(c.apex, primarySuffix), primary))
	s.add(backend(suffixed(c.apex, canarySuffix), target))
	if primary != nil && isWorkload {
		s.put(backend(c.apex, primary)) // Flagger takes over a Service of this name.
	} else {
		s.add(backend(c.apex, primary))
	}
}

func (c canary) discoversPorts() bool { return c.spec.get("service", "portDiscovery").text() == "true" }

func (c canary) ports() list {
	written := c.spec.get("service")
	number, target := written.get("port"), written.get("targetPort").or(written.get("port"))
	ports := list{number.becomes(fields{
		"name": written.get("portName").or("http"), "port": number, "targetPort": target, "appProtocol": written.get("appProtocol"),
	})}
	if !c.discoversPorts() {
		return ports
	}
	taken := []string{number.text(), target.text(), written.get("portName").or("http").text()} // numbers and names
	for _, container := range read(c.target).get("spec", "template", "spec", "containers").list() {
		for i, p := range container.get("ports").list() {
			own, name := p.get("containerPort"), p.get("name").or(fmt.Sprintf("tcp-%s-%d", container.get("name").text(), i))
			if !slices.Contains(taken, own.text()) && !slices.Contains(taken, name.text()) && container.get("name").text() != "istio-proxy" {
				ports = append(ports, p.becomes(fields{"name": name, "port": own, "targetPort": own}))
				taken = append(taken, own.text(), name.text())
			}
		}
	}
	return ports
}

func (s *set) addCanaryRoutes(c canary) {
	istioObject := func(kind string, name *value, spec fields) *resource.Object {
		b := blueprint{apiVersion: "networking.istio.io/v1", kind: kind, namespace: c.Namespace, name: name, body: fields{"spec": spec}}
		return b.madeBy(c.Object)
	}
	for _, suffix := range []string{primarySuffix, canarySuffix} {
		name := suffixed(c.apex, suffix)
		s.add(istioObject(resource.DestinationRule, name, fields{"host": name, "trafficPolicy": c.spec.get("service", "trafficPolicy")}))
	}
	routes := istioObject(resource.VirtualService, c.apex, c.routes())
	// A dump of a cluster has the VirtualService that Flagger made, which is the better account.
	switch written := s.get(resource.VirtualService, c.Namespace, c.apex.text()); {
	case written == nil:
		s.put(routes)
	case routes != nil && !isOwnedByCanary(written):
		message := fmt.Sprintf("Flagger overwrites this VirtualService with the routes of %s", c.Ref)
		fix := "rename it, or move its settings into the Canary's spec.service"
		s.put(noted(routes, written, finding.New(finding.CanaryConflict, written.At("metadata.name"), message, fix)))
	}
}

func isOwnedByCanary(o *resource.Object) bool {
	owners := read(o).get("metadata", "ownerReferences").list()
	return slices.ContainsFunc(owners, func(owner *value) bool { return owner.get("kind").text() == "Canary" })
}

// routes is the spec of the Canary's VirtualService.
func (c canary) routes() fields {
	written := c.spec.get("service")
	spec := fields{}
	if written.get("delegation").text() != "true" {
		var hosts list
		for _, host := range written.get("hosts").list() {
			hosts = append(hosts, host)
		}
		// Flagger always adds the Service's name, but that host is of use only to sidecars.
		forSidecars := len(written.get("gateways").list()) == 0 || written.get("gateways").has("mesh")
		listed := written.get("hosts").has("*") || written.get("hosts").has(c.apex.text())
		if len(hosts) == 0 || forSidecars && !listed {
			hosts = append(hosts, c.apex)
		}
		spec["hosts"], spec["gateways"] = written.get("hosts").becomes(hosts), written.get("gateways")
	}
	destination := func(suffix string, weight int) fields {
		to := fields{"host": suffixed(c.apex, suffix)}
		if c.discoversPorts() && (len(written.get("gateways").list()) > 0 || spec["hosts"] == nil) {
			to["port"] = fields{"number": written.get("port")}
		}
		return fields{"destination": to, "weight": weight}
	}
	split := of(fields{"route": list{destination(primarySuffix, 100), destination(canarySuffix, 0)}})
	if strings.EqualFold(written.get("appProtocol").text(), "tcp") {
		spec["tcp"] = list{split}
	} else {
		spec["http"] = list{merge(written.only("match", "rewrite", "timeout", "retries", "corsPolicy", "headers"), split)}
	}
	return spec
}
