package mesh

import (
	"cmp"
	"slices"
	"strings"

	networking "istio.io/api/networking/v1alpha3"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"telltale/internal/base/finding"
	"telltale/internal/base/hostname"
	"telltale/internal/base/memo"
	"telltale/internal/model/resource"
)

// Endpoint is one address behind a service port.
type Endpoint struct {
	Address string // an IP; in a ServiceEntry also a host name, or the path of a socket if Port is 0
	Port    uint32
	// SecondAddress is a pod's IP in the other family, if the service has both.
	SecondAddress string
	Placement
	Healthy  bool
	Draining bool // going away, but still serving
	Workload finding.Ref
	Origin   finding.Origin // where the address is written

	Weight         uint32 // at least 1
	Repeats        int    // Istio lists an endpoint again for each address of its ServiceEntry after the first
	MutualTLS      bool   // a proxy there accepts Istio's mutual TLS
	ServiceAccount string
	WorkloadName   string
	Hostname       string // the pod's own DNS label under a headless Service
}

// Endpoints returns the endpoints of a service port: those of a ServiceEntry as written, others sorted.
// A Service's pods are there even while unready; any other workload only while healthy.
func Endpoints(c *memo.Ctx, id ServiceID, port uint32) []Endpoint {
	return endpoints.Get(c, servicePort{id, port})
}

type servicePort struct {
	ServiceID
	port uint32
}

var endpoints = memo.Define("mesh.endpoints", func(c *memo.Ctx, key servicePort) []Endpoint {
	s := ServiceOf(c, key.ServiceID)
	if s == nil {
		return nil
	}
	port, ok := s.Port(key.port)
	if !ok {
		return nil
	}
	var all []Endpoint
	for _, o := range Definitions(c, key.ServiceID) {
		switch spec := o.Spec.(type) {
		case *corev1.Service:
			all = append(all, serviceEndpoints(c, o.Ref, spec, key.port)...)
		case *networking.ServiceEntry:
			// A Service's endpoints are sent over EDS, where Envoy refuses a host name.
			if !s.Kubernetes() || !ResolvesByDNS(spec.GetResolution()) {
				all = append(all, entryEndpoints(c, o.Ref, spec, s, port)...)
			}
		}
		if s.Resolution == networking.ServiceEntry_DNS_ROUND_ROBIN && len(all) > 0 {
			break // Envoy refuses such a cluster with a second endpoint
		}
	}
	return slices.Clip(all)
}, slices.Equal)

// ServicesOfEndpoints returns the services that take endpoints from an EndpointSlice, or that select a Pod or WorkloadEntry.
func ServicesOfEndpoints(c *memo.Ctx, ref finding.Ref) (ids []ServiceID) {
	var owners []*resource.Object
	if w := WorkloadOf(c, ref); w != nil {
		owners = slices.Concat(Selecting(c, resource.Service, ref.Namespace, w.Labels), Selecting(c, resource.ServiceEntry, ref.Namespace, w.Labels))
	} else if o := Object(c, ref); o != nil && ref.Kind == resource.EndpointSlice {
		owners = append(owners, Object(c, ownerOfSlice(o)))
	}
	for _, owner := range owners {
		if owner != nil {
			for _, host := range hostsOf(owner, OptionsOf(c)) {
				ids = append(ids, ServiceID{host, ref.Namespace})
			}
		}
	}
	return ids
}

// IndexEndpoints builds the indexes that questions about endpoints need, so that the first such question is as quick as any.
func (s *Store) IndexEndpoints() {
	for _, index := range []indexer{byNamespace, byIndexLabel, byHost, byExternalName, slicesByService, entriesByLabel, workloadsAt} {
		index.prepare(s)
	}
}

func ownerOfSlice(o *resource.Object) finding.Ref {
	return finding.Ref{Kind: resource.Service, Namespace: o.Namespace, Name: o.Labels[discoveryv1.LabelServiceName]}
}

func (w *Workload) endpoint(address string, port uint32, origin finding.Origin) Endpoint {
	if path, ok := strings.CutPrefix(address, "unix://"); ok {
		address, port = path, 0
	}
	return Endpoint{
		Address: address, Port: port, Placement: w.Placement, Healthy: w.Healthy, Workload: w.Object, Origin: origin,
		Weight: max(w.Weight, 1), MutualTLS: w.MutualTLS(), ServiceAccount: w.ServiceAccount, WorkloadName: w.Name,
	}
}

var slicesByService = NewIndex("mesh.slicesByService", func(o *resource.Object, _ Options) []finding.Ref {
	return []finding.Ref{ownerOfSlice(o)}
}, resource.EndpointSlice)

func serviceEndpoints(c *memo.Ctx, ref finding.Ref, service *corev1.Service, number uint32) []Endpoint {
	i := slices.IndexFunc(service.Spec.Ports, func(p corev1.ServicePort) bool {
		return uint32(p.Port) == number && p.Protocol != corev1.ProtocolUDP
	})
	if i < 0 || externalName(service) != "" {
		return nil
	}
	return portEndpoints(c, ref, service, service.Spec.Ports[i])
}

func portEndpoints(c *memo.Ctx, ref finding.Ref, service *corev1.Service, port corev1.ServicePort) []Endpoint {
	var found []Endpoint
	family, familyKnown := serviceFamily(service)
	written := slicesByService.Objects(c, ref)
	for _, o := range written {
		found = append(found, sliceEndpoints(c, o, port.Name, family == DualStack && !headless(service))...)
	}
	if selector := service.Spec.Selector; len(selector) > 0 {
		var members []*Workload
		if !headless(service) {
			members = selected(c, entriesByLabel, ref.Namespace, selector)
		}
		if len(written) == 0 { // no Kubernetes is there to write the slices
			members = append(members, selected(c, podsByLabel, ref.Namespace, selector)...)
		}
		for _, w := range members {
			if w.Object.Kind == resource.WorkloadEntry && !w.Healthy {
				continue
			}
			if target := w.serviceTarget(port); target != 0 && len(w.Addresses) > 0 && hostname.IsIP(w.Addresses[0]) {
				e := w.endpoint(w.Addresses[0], target, finding.Origin{Object: w.Object})
				if familyKnown {
					e.setAddress(w.address().For(family))
				}
				e.Healthy = e.Healthy || service.Spec.PublishNotReadyAddresses
				found = append(found, e)
			}
		}
	}
	slices.SortStableFunc(found, func(a, b Endpoint) int { return cmp.Or(cmp.Compare(a.Address, b.Address), cmp.Compare(a.Port, b.Port)) })
	// An endpoint on its way from one slice to another is in both.
	return slices.CompactFunc(found, func(a, b Endpoint) bool { return a.Address == b.Address && a.Port == b.Port })
}

// serviceFamily returns the IP versions of a Service, if it says which they are.
func serviceFamily(service *corev1.Service) (_ Family, known bool) {
	spec := &service.Spec
	policy := valueOr(spec.IPFamilyPolicy, corev1.IPFamilyPolicySingleStack)
	switch {
	case len(spec.ClusterIPs) > 0 && !headless(service):
		return FamilyOf(spec.ClusterIPs...), true
	case len(spec.IPFamilies) > 1 || policy != corev1.IPFamilyPolicySingleStack:
		return DualStack, true
	case hostname.IsIP(spec.ClusterIP):
		return FamilyOf(spec.ClusterIP), true
	case slices.Contains(spec.IPFamilies, corev1.IPv6Protocol):
		return IPv6, true
	}
	return IPv4, len(spec.IPFamilies) > 0
}

// address takes a workload that has at least one.
func (w *Workload) address() Address {
	if len(w.Addresses) > 1 {
		return Address{w.Addresses[0], w.Addresses[1]}
	}
	return Address{First: w.Addresses[0]}
}

func (e *Endpoint) setAddress(a Address) { e.Address, e.SecondAddress = a.First, a.Second }

// serviceTarget is the workload's port behind a Service's port, or 0 if it has none of that name.
func (w *Workload) serviceTarget(port corev1.ServicePort) uint32 {
	if port.TargetPort.Type == intstr.String {
		return w.Ports[port.TargetPort.StrVal]
	}
	target := uint32(cmp.Or(port.TargetPort.IntVal, port.Port))
	if w.Object.Kind == resource.WorkloadEntry {
		return cmp.Or(w.Ports[port.Name], target)
	}
	return target
}

// entryTarget is the workload's port behind a ServiceEntry's port.
func (w *Workload) entryTarget(port *networking.ServicePort) uint32 {
	return cmp.Or(w.Ports[port.GetName()], port.GetTargetPort(), port.GetNumber())
}

func slicePort(slice *discoveryv1.EndpointSlice, name string) uint32 {
	for _, p := range slice.Ports {
		if valueOr(p.Name, "") == name {
			return uint32(valueOr(p.Port, 0))
		}
	}
	return 0
}

func valueOr[T any](p *T, unset T) T {
	if p == nil {
		return unset
	}
	return *p
}

// sliceEndpoints gives a pod both of its addresses if dualStack is set. It is then the same endpoint in the slices of both families.
func sliceEndpoints(c *memo.Ctx, o *resource.Object, portName string, dualStack bool) []Endpoint {
	slice := resource.Spec[*discoveryv1.EndpointSlice](o)
	if slice == nil || slice.AddressType == discoveryv1.AddressTypeFQDN {
		return nil
	}
	port := slicePort(slice, portName)
	if port == 0 {
		return nil
	}
	var found []Endpoint
	for _, member := range slice.Endpoints {
		for _, address := range member.Addresses {
			w := sliceWorkload(c, o.Namespace, member.TargetRef, address)
			if w == nil {
				continue
			}
			e := w.endpoint(address, port, finding.Origin{Object: o.Ref, Field: "endpoints"})
			if dualStack && slices.Contains(w.Addresses, address) {
				e.setAddress(w.address())
			}
			e.Healthy = valueOr(member.Conditions.Ready, true)
			e.Draining = !e.Healthy && valueOr(member.Conditions.Serving, true) && valueOr(member.Conditions.Terminating, false)
			e.Hostname = valueOr(member.Hostname, "")
			found = append(found, e)
		}
	}
	return found
}

// sliceWorkload is nil until the pod that a slice names has been seen: without its labels, clients would send it plain text.
func sliceWorkload(c *memo.Ctx, namespace string, target *corev1.ObjectReference, address string) *Workload {
	if target != nil && target.Kind == resource.Pod {
		w := WorkloadOf(c, finding.Ref{Kind: resource.Pod, Namespace: cmp.Or(target.Namespace, namespace), Name: target.Name})
		if w != nil || !OptionsOf(c).Offline {
			return w
		}
	}
	for _, w := range matching(c, workloadsAt.Refs(c, addressIn{namespace, address}), nil) {
		if w.Object.Kind == resource.Pod {
			return w
		}
	}
	return &Workload{}
}

// ResolvesByDNS reports whether the proxy looks up the service's endpoints in DNS.
func ResolvesByDNS(r networking.ServiceEntry_Resolution) bool {
	return r == networking.ServiceEntry_DNS || r == networking.ServiceEntry_DNS_ROUND_ROBIN
}

func entryEndpoints(c *memo.Ctx, ref finding.Ref, spec *networking.ServiceEntry, s *Service, wanted Port) []Endpoint {
	// As in Istio, entries for one host pool their endpoints by the port's number under DNS, and else by its name.
	i := slices.IndexFunc(spec.GetPorts(), func(p *networking.ServicePort) bool {
		if ResolvesByDNS(s.Resolution) {
			return p.GetNumber() == wanted.Number
		}
		return p.GetName() == wanted.Name
	})
	if i < 0 {
		return nil
	}
	port, byDNS := spec.GetPorts()[i], ResolvesByDNS(spec.GetResolution())
	var found []Endpoint
	add := func(w *Workload, origin finding.Origin) {
		if len(w.Addresses) == 0 || !w.Healthy {
			return
		}
		e := w.endpoint(w.Addresses[0], w.entryTarget(port), origin)
		if !ResolvesByDNS(s.Resolution) { // Envoy gives an endpoint of a DNS cluster one address only.
			e.SecondAddress = w.address().Second
		}
		if isSocket := e.Port == 0; byDNS || isSocket || hostname.IsIP(e.Address) {
			if s.Resolution != networking.ServiceEntry_DNS_ROUND_ROBIN {
				e.Repeats = max(len(spec.GetAddresses()), 1) - 1
			}
			found = append(found, e)
		}
	}
	switch {
	case spec.GetWorkloadSelector() != nil:
		for _, w := range Selected(c, ref.Namespace, spec.GetWorkloadSelector().GetLabels()) {
			add(w, finding.Origin{Object: w.Object})
		}
	case len(spec.GetEndpoints()) > 0:
		for i, entry := range spec.GetEndpoints() {
			add(inlineWorkload(ref, entry, entry.GetLabels()), ref.At("spec.endpoints[%d]", i))
		}
	case byDNS:
		add(&Workload{Object: ref, Addresses: []string{s.Host}, Healthy: true},
			ref.At("spec.hosts[%d]", slices.Index(spec.GetHosts(), s.Host)))
	}
	return found
}

// Identities returns the SPIFFE names that a client accepts from a service, sorted.
// Most changes of endpoints leave them the same, and so rebuild none of the service's clusters.
func Identities(c *memo.Ctx, id ServiceID) []string { return identities.Get(c, id) }

var identities = memo.Define("mesh.identities", func(c *memo.Ctx, id ServiceID) []string {
	s := ServiceOf(c, id)
	if s == nil {
		return nil
	}
	config := Config(c)
	spiffe := func(namespace, account string) string {
		return "spiffe://" + config.GetTrustDomain() + "/ns/" + namespace + "/sa/" + account
	}
	var names []string
	for _, port := range s.Ports {
		for _, e := range Endpoints(c, id, port.Number) {
			if e.ServiceAccount != "" {
				names = append(names, spiffe(e.Workload.Namespace, e.ServiceAccount))
			}
		}
	}
	o := Object(c, s.Object)
	names = append(names, resource.Spec[*networking.ServiceEntry](o).GetSubjectAltNames()...)
	names = append(names, splitList(o.Annotations["alpha.istio.io/canonical-serviceaccounts"])...)
	for _, account := range splitList(o.Annotations["alpha.istio.io/kubernetes-serviceaccounts"]) {
		names = append(names, spiffe(id.Namespace, account))
	}
	names = TrustDomainChangeOf(c).SPIFFEIDs(names)
	for _, name := range names {
		rest, isSPIFFE := strings.CutPrefix(name, "spiffe://")
		if _, path, ok := strings.Cut(rest, "/ns/"); ok && isSPIFFE {
			for _, domain := range config.GetTrustDomainAliases() {
				names = append(names, "spiffe://"+domain+"/ns/"+path)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}, slices.Equal)
