package graph

import (
	"fmt"
	"slices"
	"strings"

	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/base/finding"
	"telltale/internal/model/mesh"
)

// destination returns the box that a client reaches by a route, and why it leads nowhere if it does.
func (b *builder) destination(client mesh.Client, to mesh.Backend) (n *Node, problem string) {
	s := mesh.ServiceFor(b.c, client.Scope, to.Host)
	if s == nil {
		n, _ = b.add(&Node{ID: nodeID(Service, "", to.Host), Kind: Service, Name: to.Host, Host: to.Host, Missing: true})
		return n, fmt.Sprintf("no service that the caller can see has the host %s", to.Host)
	}
	n = b.pool(s, mesh.DestinationRuleFor(b.c, client, s.ServiceID), to.Subset)
	if n.Missing {
		return n, fmt.Sprintf("no DestinationRule defines the subset %q of %s", to.Subset, s.Host)
	}
	if _, ok := s.Port(to.Port); !ok && to.Port != 0 {
		return n, fmt.Sprintf("%s has no port %d", s.Host, to.Port)
	}
	return n, ""
}

// pool returns the box of a whole service or of a subset, linked to its workloads. The rule may be nil.
func (b *builder) pool(s *mesh.Service, rule *mesh.DestinationRule, subset string) *Node {
	n := &Node{Kind: Service, Name: s.Name, Namespace: s.Namespace, Host: s.Host}
	key := []string{s.Namespace, s.Host}
	if subset != "" {
		n.Kind, n.Name, key = Subset, subset, append(key, subset)
	}
	if n.ID = nodeID(n.Kind, key...); rule != nil {
		n.ID += "@" + rule.Object.Namespace + "/" + rule.Object.Name
	}
	n, added := b.add(n)
	if !added {
		return n
	}
	i := slices.IndexFunc(rule.Subsets(), func(s *networking.Subset) bool { return s.GetName() == subset })
	var labels map[string]string
	switch {
	case subset == "":
		n.Written, n.Details = b.written(finding.Origin{Object: s.Object}), []string{describePorts(s)}
	case i < 0:
		n.Missing = true
		return n
	default:
		labels = rule.Subsets()[i].GetLabels()
		n.Written, n.otherOrigins = b.written(rule.SubsetOrigins[i]), []finding.Origin{{Object: s.Object}}
		if len(labels) > 0 {
			n.Details = []string{pairs(labels)}
		}
	}
	if rule != nil {
		for _, ref := range rule.Merged {
			n.addChip(b.plainChip(mesh.Object(b.c, ref)))
			n.otherOrigins = append(n.otherOrigins, finding.Origin{Object: ref})
		}
	}
	b.linkEndpoints(n, s, labels)
	return n
}

func describePorts(s *mesh.Service) string {
	var ports []string
	for _, port := range s.Ports {
		ports = append(ports, strings.TrimSpace(fmt.Sprintf("%s %d", port.Protocol, port.Number)))
	}
	return firstFew(ports)
}

func (b *builder) linkEndpoints(pool *Node, s *mesh.Service, labels map[string]string) {
	var workloads []*Node
	var addresses []string
	ready := map[*Node]bool{}
	for _, port := range s.Ports {
		for _, e := range mesh.Endpoints(b.c, s.ServiceID, port.Number) {
			if !e.Match(labels) {
				continue
			}
			if w := mesh.WorkloadOf(b.c, e.Workload); w != nil {
				n := b.workload(w)
				workloads, ready[n] = appendNew(workloads, n), ready[n] || e.Healthy
				if w.Proxy == mesh.Sidecar && !mesh.SidecarReceives(b.c, w, e.Port) {
					n.Details = appendNew(n.Details, fmt.Sprintf("port %d skips the proxy and its policies", e.Port))
				}
			} else {
				addresses = append(addresses, e.Address)
			}
		}
	}
	slices.SortFunc(workloads, func(a, b *Node) int { return strings.Compare(a.ID, b.ID) })
	for _, w := range workloads {
		var edge Edge
		if !ready[w] {
			edge.Problem = fmt.Sprintf("no replica of %s is ready", w.Name)
		}
		b.link(pool, w, edge)
	}
	end := &Node{ID: nodeID(Addresses, pool.ID), Kind: Addresses}
	var edge Edge
	switch {
	case len(addresses) > 0:
		end.Name = firstFew(slices.Compact(slices.Sorted(slices.Values(addresses))))
	case len(workloads) > 0:
		return
	case s.Resolution == networking.ServiceEntry_NONE && !s.Kubernetes():
		end.Name = "the address that the caller dialled"
	default:
		end.Name, end.Missing = "no endpoints", true
		edge = Edge{Problem: "nothing is behind it", Written: pool.Written, codes: []finding.Code{finding.NoEndpoints, finding.EmptySubset}}
	}
	end, _ = b.add(end)
	b.link(pool, end, edge)
}

// addServices draws the services and subsets that no route leads to, as a caller in the service's own namespace sees them.
func (b *builder) addServices() {
	for _, s := range mesh.AllServices(b.c) {
		client := mesh.Client{Scope: mesh.Scope{Namespace: s.Namespace}}
		claimed := b.claims.Winner(s.Host) != nil
		if s.ExternalName != "" {
			if !claimed {
				b.addAlias(client, s)
			}
			continue
		}
		rule := mesh.DestinationRuleFor(b.c, client, s.ServiceID)
		if !claimed {
			b.link(b.defaultRoute(s), b.pool(s, rule, ""), Edge{})
		} else if len(rule.Subsets()) == 0 {
			b.pool(s, rule, "")
		}
		for _, subset := range rule.Subsets() {
			b.pool(s, rule, subset.GetName())
		}
	}
}

func (b *builder) addAlias(client mesh.Client, alias *mesh.Service) {
	route := b.defaultRoute(alias)
	route.Written = b.written(finding.Origin{Object: alias.Object})
	route.Details = []string{"the ExternalName " + alias.Namespace + "/" + alias.Name}
	if s := mesh.ServiceFor(b.c, client.Scope, alias.Host); s != nil {
		b.link(route, b.pool(s, mesh.DestinationRuleFor(b.c, client, s.ServiceID), ""), Edge{})
		return
	}
	outside, _ := b.add(&Node{
		ID: nodeID("external", alias.ExternalName), Kind: Service, Name: alias.ExternalName, Host: alias.ExternalName,
		Details: []string{"an ExternalName outside the mesh"},
	})
	b.link(route, outside, Edge{})
}

func (b *builder) defaultRoute(s *mesh.Service) *Node {
	id := nodeID(DefaultRoute, s.Namespace, s.Host)
	n, _ := b.add(&Node{ID: id, Kind: DefaultRoute, Name: s.Host, Namespace: s.Namespace, Host: s.Host})
	b.link(b.meshNode(), n, Edge{})
	return n
}
