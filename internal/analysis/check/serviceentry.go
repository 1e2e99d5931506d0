package check

import (
	"slices"
	"strconv"
	"strings"

	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/base/finding"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
	"telltale/internal/protocol/proxyconfig"
)

func serviceEntry(o *resource.Object) *networking.ServiceEntry {
	return resource.Spec[*networking.ServiceEntry](o)
}

// openPorts files a ServiceEntry under each port on which it takes every connection.
var openPorts = mesh.NewIndex("check.openPorts", func(o *resource.Object, _ mesh.Options) []uint32 {
	return each(where(serviceEntry(o).GetPorts(), func(port *networking.ServicePort) bool { return takesAll(serviceEntry(o), port) }), (*networking.ServicePort).GetNumber)
}, resource.ServiceEntry)

func takesAll(entry *networking.ServiceEntry, port *networking.ServicePort) bool {
	protocol := mesh.ParseProtocol(port.GetProtocol())
	return len(entry.GetAddresses()) == 0 && !protocol.IsHTTP() && !protocol.IsTLS() && protocol != mesh.UDP
}

// entryAddresses asks whether a proxy can tell a ServiceEntry's connections from those of other services.
func entryAddresses(p *pass) {
	entry := serviceEntry(p.o)
	p.sharedAddresses()
	const dnsCapture = "ISTIO_META_DNS_CAPTURE"
	if capture, _ := strconv.ParseBool(mesh.Config(p.c).GetDefaultConfig().GetProxyMetadata()[dnsCapture]); capture ||
		slices.ContainsFunc(mesh.Selected(p.c, p.o.Namespace, nil), func(w *mesh.Workload) bool {
			return strings.Contains(w.Annotations[proxyconfig.Annotation], dnsCapture)
		}) {
		return
	}
	for i, port := range entry.GetPorts() {
		if !takesAll(entry, port) {
			continue
		}
		at, number := p.o.At("spec.ports[%d]", i), port.GetNumber()
		const fix = "give each an address, use TLS as the protocol if it is, or turn on DNS capture"
		chooses := func(e *networking.ServiceEntry) bool { return e.GetResolution() != networking.ServiceEntry_NONE }
		rivals := where(openPorts.Objects(p.c, number), func(other *resource.Object) bool {
			return resource.CompareAge(other, p.o) < 0 && !slices.Equal(serviceEntry(other).GetHosts(), entry.GetHosts()) &&
				(chooses(entry) || chooses(serviceEntry(other))) && p.exportedTogether(other)
		})
		switch sniffed := port.GetProtocol() == ""; {
		case len(rivals) > 0 && !sniffed:
			p.report(finding.ServiceEntryConflict, at, "%s also takes every connection to port %d", rivals[0].Ref, number).istio("IST0134").
				so("connections meant for one host go to the other").see(rivals[0].At("spec.hosts"), "the other entry").fix(fix).when(true, finding.Error)
		case len(entry.GetHosts()) > 1 && mesh.ResolvesByDNS(entry.GetResolution()) && len(entry.GetEndpoints()) == 0 && !sniffed:
			p.report(finding.ServiceEntryConflict, at, "TCP carries no host name, so only one of the %d hosts can have port %d", len(entry.GetHosts()), number).istio("IST0134").
				so("connections meant for one host go to another").fix(fix).when(true, finding.Error)
		default:
			p.report(finding.ServiceEntryWithoutAddress, at, "with no address, this entry takes every TCP connection to port %d", number).fix("add addresses, use TLS as the protocol if it is, or turn on DNS capture").
				when(!sniffed && whole(p.c, p.o.Namespace) && len(openPorts.Refs(p.c, number)) == 1 && (chooses(entry) || registryOnly(p.c, mesh.Scope{Namespace: p.o.Namespace})), finding.Warning)
		}
	}
}

var entriesByAddress = mesh.NewIndex("check.entriesByAddress", func(o *resource.Object, _ mesh.Options) []string { return serviceEntry(o).GetAddresses() }, resource.ServiceEntry)

// sharedAddresses reports an address and TCP port that an older entry has for another host.
func (p *pass) sharedAddresses() {
	entry := serviceEntry(p.o)
	for i, address := range entry.GetAddresses() {
		for _, other := range entriesByAddress.Objects(p.c, address) {
			theirs := serviceEntry(other)
			shared := slices.ContainsFunc(entry.GetPorts(), func(own *networking.ServicePort) bool {
				return mesh.ParseProtocol(own.GetProtocol()) == mesh.TCP && slices.ContainsFunc(theirs.GetPorts(), func(port *networking.ServicePort) bool { return port.GetNumber() == own.GetNumber() })
			})
			if shared && entry.GetResolution() != networking.ServiceEntry_NONE && resource.CompareAge(other, p.o) < 0 && !slices.Equal(theirs.GetHosts(), entry.GetHosts()) && p.exportedTogether(other) {
				p.report(finding.ServiceEntryConflict, p.o.At("spec.addresses[%d]", i), "%s has this address and port too", other.Ref).so("connections meant for one host go to the other").
					see(other.At("spec.addresses"), "the other entry").fix("give each an address of its own").when(true, finding.Error)
			}
		}
	}
}

func (p *pass) exportedTogether(other *resource.Object) bool {
	visible := func(o *resource.Object, to string) bool {
		return mesh.Exported(serviceEntry(o).GetExportTo(), mesh.Config(p.c).GetDefaultServiceExportTo(), o.Namespace, to)
	}
	return visible(other, p.o.Namespace) && visible(p.o, p.o.Namespace) || visible(p.o, other.Namespace) && visible(other, other.Namespace)
}

// entryHosts asks whether a ServiceEntry is what defines its hosts, and whether it finds addresses for them.
func entryHosts(p *pass) {
	entry := serviceEntry(p.o)
	for i, host := range entry.GetHosts() {
		at := p.o.At("spec.hosts[%d]", i)
		for _, s := range mesh.ServicesNamed(p.c, host) {
			first := mesh.Object(p.c, s.Object)
			switch {
			case first == p.o:
			case s.Kubernetes() && s.Namespace != p.o.Namespace:
				p.report(finding.ServiceEntryConflict, at, "%s is the host of %s", host, s.Object).
					so("proxies in namespace %s use this entry, and all others the Service", p.o.Namespace).see(nameOf(s.Object), "the Service").fix("use another host")
			case s.Kubernetes():
			case s.Namespace == p.o.Namespace || resource.CompareAge(first, p.o) < 0 && p.exportedTogether(first):
				p.entryClash(first, s, at)
			}
		}
	}
	if entry.GetResolution() == networking.ServiceEntry_STATIC && len(entry.GetEndpoints()) == 0 && entry.GetWorkloadSelector() == nil {
		p.report(finding.NoEndpoints, p.o.At("spec.resolution"), "resolution is STATIC, and there are no endpoints and no workloadSelector").
			so("calls fail with 503").fix("list endpoints, or use DNS or NONE").when(len(routesByHost.Refs(p.c, strings.Join(entry.GetHosts(), ""))) > 0, finding.Info)
	}
	for i, endpoint := range entry.GetEndpoints() {
		p.portMap(endpoint.GetPorts(), portNames(p.o), p.o.At("spec.endpoints[%d].ports", i))
	}
	if entry.GetResolution() == networking.ServiceEntry_NONE {
		p.unresolved()
	}
}

func (p *pass) entryClash(first *resource.Object, s *mesh.Service, at finding.Origin) {
	entry := serviceEntry(p.o)
	clash := func(format string, args ...any) *draft {
		return p.report(finding.ServiceEntryConflict, at, format, args...).so("the entry created first wins").see(first.At("spec.hosts"), "the other entry").
			fix("define the host once, or export each entry to its own namespace only")
	}
	for _, port := range entry.GetPorts() {
		theirs, shared := s.Port(port.GetNumber())
		if shared && theirs.Protocol != mesh.ParseProtocol(port.GetProtocol()) {
			clash("%s declares port %d of %s as %s", first.Ref, theirs.Number, s.Host, protocolName(theirs.Protocol)).istio("IST0177")
		} else if !shared && s.Namespace != p.o.Namespace && len(entry.GetExportTo()) == 0 {
			clash("%s defines %s too, without port %d, and entries of different namespaces do not merge", first.Ref, s.Host, port.GetNumber())
		}
	}
	if entry.GetResolution() != s.Resolution && (s.Namespace == p.o.Namespace || len(entry.GetExportTo()) == 0) {
		clash("%s defines %s with resolution %s", first.Ref, s.Host, s.Resolution)
	}
}

// unresolved finds the routes that need an address for a host whose entry only passes traffic on.
func (p *pass) unresolved() {
	if entry := serviceEntry(p.o); entry.GetWorkloadSelector() != nil {
		p.report(finding.NoEndpoints, p.o.At("spec.workloadSelector"), "resolution is NONE, which is the default, so traffic keeps the address that the application dialled").
			so("it never reaches the workloads selected").fix("set resolution: STATIC").when(len(entry.GetAddresses()) == 0, finding.Warning)
	}
	for _, s := range p.services() {
		for _, in := range callsTo(p.c, s.Host) {
			if in.from.server != nil {
				p.report(finding.NoEndpoints, p.o.At("spec.resolution"), "a gateway routes to %s, and with resolution NONE it has no address to send to", s.Host).
					so("requests fail with 503").see(in.at, "the route").fix("use resolution: DNS")
			}
		}
	}
}
