package mesh

import (
	"cmp"
	"slices"
	"strings"
	"time"

	networking "istio.io/api/networking/v1alpha3"
	corev1 "k8s.io/api/core/v1"

	"telltale/internal/base/finding"
	"telltale/internal/base/hostname"
	"telltale/internal/base/memo"
	"telltale/internal/model/resource"
)

// ServiceID names a service. Only ServiceEntries can give one host to several namespaces.
type ServiceID struct{ Host, Namespace string }

// Service is a Kubernetes Service or one host of a ServiceEntry. It has no
// endpoints in it, so that pods coming and going do not disturb its readers.
type Service struct {
	ServiceID
	Object     finding.Ref
	Name       string // a Service's own name; for a ServiceEntry, the host
	Created    time.Time
	Addresses  []string // IPs or CIDRs; none if headless or a ServiceEntry without any
	SecondIP   string   // the cluster IP of a dual-stack Service's other family
	Ports      []Port
	Resolution networking.ServiceEntry_Resolution // STATIC for a Service with a cluster IP, NONE for a headless one
	External   bool                               // MESH_EXTERNAL
	Aliases    []ServiceID                        // the ExternalName Services that point here
	Labels     Labels
	ExportTo   []string // with the mesh's default filled in
	// ExternalName is set on an ExternalName Service, which is only another name and so is in no scope's list.
	ExternalName string
	// NodeLocal is set if clients reach only the endpoints on their own node.
	NodeLocal bool
	// Prefer is Kubernetes' traffic distribution, such as PreferClose, or empty.
	Prefer string

	mergedPorts map[uint32]mergedPort // only if several ServiceEntries have the host
}

// mergedPort is what the ServiceEntries that have a port say of it together.
type mergedPort struct{ addresses, exportTo []string }

// Port is a port of a service.
type Port struct {
	Name     string
	Number   uint32
	Protocol Protocol
	Origin   finding.Origin
}

// Port finds a port by number. Where TCP and UDP share one, it is the TCP port.
func (s *Service) Port(number uint32) (Port, bool) {
	i := slices.IndexFunc(s.Ports, func(p Port) bool { return p.Number == number && p.Protocol != UDP })
	if i < 0 {
		return Port{}, false
	}
	return s.Ports[i], true
}

// AddressesOf returns the addresses at which a port is served. They differ from Addresses only
// where several ServiceEntries give ports to one host.
func (s *Service) AddressesOf(port uint32) []string {
	if p, ok := s.mergedPorts[port]; ok {
		return p.addresses
	}
	return s.Addresses
}

// Kubernetes reports whether the service is a Kubernetes Service.
func (s *Service) Kubernetes() bool { return s.Object.Kind == resource.Service }

// VisibleIn reports whether the service is exported to a namespace.
func (s *Service) VisibleIn(namespace string) bool {
	return Exported(s.ExportTo, nil, s.Namespace, namespace)
}

// exportsPort reports whether a namespace that sees the service also sees this port of it.
func (s *Service) exportsPort(port uint32, namespace string) bool {
	return Exported(s.mergedPorts[port].exportTo, nil, s.Namespace, namespace)
}

func compareServices(a, b *Service) int {
	if byAge := a.Created.Compare(b.Created); byAge != 0 {
		return byAge
	}
	return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Host, b.Host))
}

// hostsOf returns the hosts that a Service or ServiceEntry defines.
func hostsOf(o *resource.Object, options Options) []string {
	if o.Kind == resource.Service {
		return []string{hostname.OfService(o.Name, o.Namespace, options.Domain)}
	}
	return resource.Spec[*networking.ServiceEntry](o).GetHosts()
}

var (
	byHost = NewIndex("mesh.byHost", hostsOf, resource.Service, resource.ServiceEntry)

	byExternalName = NewIndex("mesh.byExternalName", func(o *resource.Object, _ Options) []string {
		if name := externalName(resource.Spec[*corev1.Service](o)); name != "" {
			return []string{name}
		}
		return nil
	}, resource.Service)
)

func externalName(service *corev1.Service) string {
	if service == nil || service.Spec.Type != corev1.ServiceTypeExternalName {
		return ""
	}
	return strings.TrimSuffix(service.Spec.ExternalName, ".")
}

// Definitions returns the objects that define a service: the Kubernetes Service, then ServiceEntries, oldest first.
func Definitions(c *memo.Ctx, id ServiceID) []*resource.Object {
	if !Discovered(c, id.Namespace) {
		return nil
	}
	var found []*resource.Object
	for _, ref := range byHost.Refs(c, id.Host) {
		if ref.Namespace == id.Namespace {
			if o := Object(c, ref); o.Spec != nil {
				found = append(found, o)
			}
		}
	}
	slices.SortFunc(found, func(a, b *resource.Object) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), resource.CompareAge(a, b))
	})
	return found
}

// ServiceOf returns a service, or nil. The pointer stays the same until the service changes.
func ServiceOf(c *memo.Ctx, id ServiceID) *Service { return services.Get(c, id) }

var services = memo.Define("mesh.service", func(c *memo.Ctx, id ServiceID) *Service {
	definitions := Definitions(c, id)
	if len(definitions) == 0 {
		return nil
	}
	first := definitions[0]
	s := &Service{ServiceID: id, Object: first.Ref, Created: first.Created, Labels: LabelsOf(first.Labels)}
	s.Prefer = first.Annotations["networking.istio.io/traffic-distribution"]
	if spec := resource.Spec[*corev1.Service](first); spec != nil {
		s.readService(first, spec, OptionsOf(c))
	} else {
		s.readEntries(definitions, Config(c).GetDefaultServiceExportTo())
	}
	if len(s.ExportTo) == 0 {
		s.ExportTo = Config(c).GetDefaultServiceExportTo()
	}
	if s.ExternalName == "" {
		s.Aliases = aliasesOf(c, id.Host)
	}
	return s
}, deepEqual)

func (s *Service) readService(o *resource.Object, service *corev1.Service, options Options) {
	spec := &service.Spec
	s.Name, s.Resolution, s.ExternalName = o.Name, networking.ServiceEntry_STATIC, externalName(service)
	s.NodeLocal = spec.InternalTrafficPolicy != nil && *spec.InternalTrafficPolicy == corev1.ServiceInternalTrafficPolicyLocal
	if spec.TrafficDistribution != nil {
		s.Prefer = *spec.TrafficDistribution
	}
	switch {
	case s.ExternalName != "":
	case headless(service):
		s.Resolution = networking.ServiceEntry_NONE
	case len(spec.ClusterIPs) > 0:
		s.Addresses = spec.ClusterIPs[:1]
		if len(spec.ClusterIPs) > 1 {
			s.SecondIP = spec.ClusterIPs[1]
		}
	case spec.ClusterIP != "":
		s.Addresses = []string{spec.ClusterIP}
	case options.Offline:
		s.Addresses = []string{syntheticAddress(o.Ref)}
	}
	for i, port := range spec.Ports {
		s.Ports = append(s.Ports, Port{port.Name, uint32(port.Port), PortProtocol(port), o.At("spec.ports[%d]", i)})
	}
	s.ExportTo = splitList(o.Annotations["networking.istio.io/exportTo"])
}

func headless(service *corev1.Service) bool {
	return service.Spec.ClusterIP == corev1.ClusterIPNone || slices.Contains(service.Spec.ClusterIPs, corev1.ClusterIPNone)
}

func splitList(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == ',' || r == ' ' })
}

// readEntries lets the oldest ServiceEntry define the service. Later ones with the same resolution add their ports, addresses and exportTo.
func (s *Service) readEntries(entries []*resource.Object, defaultExport []string) {
	first := resource.Spec[*networking.ServiceEntry](entries[0])
	s.Name, s.Addresses = s.Host, entryAddresses(first)
	s.Resolution, s.External = first.GetResolution(), first.GetLocation() == networking.ServiceEntry_MESH_EXTERNAL
	if len(entries) > 1 {
		s.mergedPorts = map[uint32]mergedPort{}
	}
	for _, o := range entries {
		spec := resource.Spec[*networking.ServiceEntry](o)
		if spec.GetResolution() != s.Resolution {
			continue
		}
		exportTo := spec.GetExportTo()
		if len(exportTo) == 0 {
			exportTo = defaultExport
		}
		s.ExportTo = appendNew(s.ExportTo, exportTo)
		for i, port := range spec.GetPorts() {
			number := port.GetNumber()
			if _, taken := s.Port(number); !taken {
				s.Ports = append(s.Ports, Port{port.GetName(), number, ParseProtocol(port.GetProtocol()), o.At("spec.ports[%d]", i)})
			}
			if s.mergedPorts != nil {
				before := s.mergedPorts[number]
				s.mergedPorts[number] = mergedPort{appendNew(before.addresses, entryAddresses(spec)), appendNew(before.exportTo, exportTo)}
			}
		}
	}
}

func appendNew(list, more []string) []string {
	for _, entry := range more {
		if !slices.Contains(list, entry) {
			list = append(list, entry)
		}
	}
	return list
}

// entryAddresses writes a range of one address as that address.
func entryAddresses(spec *networking.ServiceEntry) []string {
	var addresses []string
	for _, address := range spec.GetAddresses() {
		whole := "/32"
		if strings.Contains(address, ":") {
			whole = "/128"
		}
		addresses = append(addresses, strings.TrimSuffix(address, whole))
	}
	return addresses
}

// aliasesOf follows chains of ExternalName Services back from a host.
func aliasesOf(c *memo.Ctx, host string) []ServiceID {
	var aliases []ServiceID
	for pending := []string{host}; len(pending) > 0; pending = pending[1:] {
		for _, ref := range byExternalName.Refs(c, pending[0]) {
			alias := ServiceID{hostsOf(Object(c, ref), OptionsOf(c))[0], ref.Namespace}
			if alias.Host != host && Discovered(c, ref.Namespace) { // a loop can only close at the start
				aliases, pending = append(aliases, alias), append(pending, alias.Host)
			}
		}
	}
	slices.SortFunc(aliases, func(a, b ServiceID) int { return cmp.Compare(a.Host, b.Host) })
	return aliases
}

// ServicesNamed returns the services that have exactly this host, in any namespace, oldest first.
func ServicesNamed(c *memo.Ctx, host string) []*Service { return servicesNamed.Get(c, host) }

var servicesNamed = memo.Define("mesh.servicesNamed", func(c *memo.Ctx, host string) []*Service {
	var found []*Service
	for _, ref := range byHost.Refs(c, host) {
		if s := ServiceOf(c, ServiceID{host, ref.Namespace}); s != nil {
			found = append(found, s)
		}
	}
	return inAgeOrder(found)
}, slices.Equal)

// ServicesIn returns the services that a namespace defines, ExternalName ones too, oldest first.
func ServicesIn(c *memo.Ctx, namespace string) []*Service { return servicesIn.Get(c, namespace) }

var servicesIn = memo.Define("mesh.servicesIn", func(c *memo.Ctx, namespace string) []*Service {
	return servicesDefinedBy(c, slices.Concat(
		byNamespace.Refs(c, kindIn{resource.Service, namespace}), byNamespace.Refs(c, kindIn{resource.ServiceEntry, namespace})))
}, slices.Equal)

// AllServices returns every service of the mesh, ExternalName ones too, oldest first.
func AllServices(c *memo.Ctx) []*Service { return allServices.Get(c, struct{}{}) }

var allServices = memo.Define("mesh.allServices", func(c *memo.Ctx, _ struct{}) []*Service {
	return servicesDefinedBy(c, slices.Concat(RefsOfKind(c, resource.Service), RefsOfKind(c, resource.ServiceEntry)))
}, slices.Equal)

func servicesDefinedBy(c *memo.Ctx, refs []finding.Ref) []*Service {
	found := make([]*Service, 0, len(refs))
	for _, ref := range refs {
		for _, host := range hostsOf(Object(c, ref), OptionsOf(c)) {
			if s := ServiceOf(c, ServiceID{host, ref.Namespace}); s != nil {
				found = append(found, s)
			}
		}
	}
	return inAgeOrder(found)
}

func inAgeOrder(list []*Service) []*Service {
	slices.SortFunc(list, compareServices)
	return slices.Compact(list)
}
