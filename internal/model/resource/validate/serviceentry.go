package validate

import (
	"fmt"
	"slices"
	"strings"

	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/base/hostname"
)

func serviceEntry(f field, entry *networking.ServiceEntry, namespace string) {
	selector(f, entry.WorkloadSelector.GetLabels())
	exportTo(f, entry.ExportTo, namespace, true)
	each(f, "hosts", entry.Hosts, wildcardHost)
	each(f, "addresses", entry.Addresses, ipOrRange)
	sharedByHosts := len(entry.Hosts) > 1 && entry.Resolution != networking.ServiceEntry_NONE
	each(f, "ports", entry.Ports, func(f field, p *networking.ServicePort) {
		label(f.at("name"), p.Name)
		if p.Protocol != "" {
			protocol(f.at("protocol"), p.Protocol)
		}
		if sharedByHosts && !isHTTP(p.Protocol) && !isTLS(p.Protocol) {
			f.at("protocol").refuse("several hosts cannot share a port that is neither HTTP nor TLS, since nothing tells them apart",
				"give each host its own ServiceEntry")
		}
	})
	each(f, "endpoints", entry.Endpoints, func(f field, endpoint *networking.WorkloadEntry) { entryEndpoint(f, endpoint, entry) })
	switch entry.Resolution {
	case networking.ServiceEntry_DNS, networking.ServiceEntry_DNS_ROUND_ROBIN:
		each(f, "hosts", entry.Hosts, func(f field, host string) {
			if len(entry.Endpoints) == 0 && hostname.IsWildcard(host) {
				f.refuse(fmt.Sprintf("wildcard host %q cannot be looked up in DNS", host), "use resolution NONE, or list endpoints")
			}
		})
	case networking.ServiceEntry_DYNAMIC_DNS:
		dynamicDNS(f, entry)
	}
}

func entryEndpoint(f field, endpoint *networking.WorkloadEntry, entry *networking.ServiceEntry) {
	labels(f.at("labels"), endpoint.Labels)
	for name := range sorted(endpoint.Ports) {
		if !slices.ContainsFunc(entry.Ports, func(p *networking.ServicePort) bool { return p.Name == name }) {
			f.at("ports").key(name).refuse(fmt.Sprintf("the ServiceEntry has no port named %q", name), "use a name from spec.ports")
		}
	}
	switch address := endpoint.Address; {
	case entry.Resolution != networking.ServiceEntry_STATIC:
		hostOrIP(f.at("address"), address)
	case isSocket(address):
		if len(entry.Ports) != 1 {
			f.at("address").refuse("a Unix socket can serve only a ServiceEntry with exactly one port", "give each port its own ServiceEntry")
		}
	case !hostname.IsIP(address) && (address != "" || endpoint.Network == ""):
		cannotBe(f.at("address"), address, "use an IP address, or resolution DNS")
	}
}

func dynamicDNS(f field, entry *networking.ServiceEntry) {
	const when = " with resolution DYNAMIC_DNS"
	f.forbid(len(entry.Endpoints) > 0, "endpoints", when)
	f.forbid(len(entry.Addresses) > 0, "addresses", when)
	f.forbid(entry.Location != networking.ServiceEntry_MESH_EXTERNAL, "location", " to MESH_INTERNAL"+when)
	each(f, "hosts", entry.Hosts, func(f field, host string) {
		if !hostname.IsWildcard(host) {
			cannotBe(f, host, "use a wildcard host"+when+", or resolution DNS")
		}
	})
	each(f, "ports", entry.Ports, func(f field, p *networking.ServicePort) {
		oneOf(f.at("protocol"), strings.ToUpper(p.Protocol), "HTTP", "TLS")
	})
}

func workloadEntry(f field, entry *networking.WorkloadEntry) {
	labels(f.at("labels"), entry.Labels)
	f.need(entry.Address != "" || entry.Network != "", "address", " unless network is set")
	if entry.Address != "" && !isSocket(entry.Address) {
		hostOrIP(f.at("address"), entry.Address)
	}
}

func workloadGroup(f field, group *networking.WorkloadGroup) {
	labels(f.at("metadata.labels"), group.Metadata.GetLabels())
	probe := group.Probe
	if probe == nil {
		return
	}
	f = f.at("probe")
	f.need(probe.HealthCheckMethod != nil, "httpGet", ", or tcpSocket or exec")
	f.forbid(probe.GetGrpc() != nil, "grpc", ": Istio's schema has it, but its webhook refuses it")
	f.at("exec").need(probe.GetExec() == nil || len(probe.GetExec().Command) > 0, "command", "")
	each(f.at("httpGet"), "httpHeaders", probe.GetHttpGet().GetHttpHeaders(), func(f field, header *networking.HTTPHeader) {
		f.need(header.Name != "", "name", "")
	})
}
