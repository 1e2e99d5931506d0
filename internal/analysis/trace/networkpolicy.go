package trace

import (
	"fmt"

	"telltale/internal/base/finding"
	"telltale/internal/base/hostname"
	"telltale/internal/model/mesh"
)

// peer is the party at hand as a NetworkPolicy sees it.
func (f flow) peer(p *Party) mesh.Peer {
	if p.Workload != nil {
		return mesh.PeerOf(p.Workload)
	}
	return mesh.Peer{Address: f.target.source}
}

// unknownServer is the destination of a connection to no workload of the input. It may be a pod, of a service that the input lacks.
func (f flow) unknownServer() (server mesh.Peer) {
	if address := f.conn.destination.Addr(); address != mesh.UnknownServer {
		server.Address = address
	}
	if _, namespace, inCluster := hostname.SplitService(f.target.host, mesh.OptionsOf(f.c).Domain); inCluster {
		server.Namespace = namespace
	}
	return server
}

// blockedTo ends the branch if a NetworkPolicy blocks the connection from the party at hand to a server, which is called name.
func (f *flow) blockedTo(server mesh.Peer, name string) bool {
	if !mesh.HasNetworkPolicies(f.c) {
		return false
	}
	port := uint32(f.conn.destination.Port())
	from := func(p *Party) mesh.Connection { return mesh.Connection{From: f.peer(p), To: server, Port: port} }
	if f.hops == 0 && f.at.Workload != nil {
		c := f.c
		f.noteCaller("network policy", fmt.Sprint(name, " ", port), func(p *Party) bool { return from(p).Passage(c).Allowed == mesh.No })
	}
	for _, passage := range from(f.at).Passages(f.c) {
		what := fmt.Sprintf("ingress to %s on port %d from %s", name, port, f.at.Name)
		if passage.Egress {
			what = fmt.Sprintf("egress to %s on port %d", name, port)
		}
		if f.blocked(passage, what) {
			return true
		}
	}
	return false
}

// blocked records a passage as a step, and ends the branch if it is not allowed.
func (f *flow) blocked(passage mesh.Passage, what string) bool {
	switch {
	case passage.Origins == nil:
	case passage.Allowed == mesh.Yes:
		f.step(StageNetworkPolicy, passage.Origins, "a NetworkPolicy allows %s", what)
	case passage.Allowed == mesh.Maybe:
		f.assume(StageNetworkPolicy, passage.Origins, "the input does not tell whether a NetworkPolicy allows %s; assumed so", what)
	default:
		f.step(StageNetworkPolicy, passage.Origins, "no NetworkPolicy allows %s", what)
		f.failConnection("UF", true)
		return true
	}
	return false
}

// blockedFromDNS ends the branch if the party at hand cannot look up a name.
func (f *flow) blockedFromDNS() bool {
	if f.at.Workload == nil || !mesh.HasNetworkPolicies(f.c) {
		return false
	}
	c := f.c
	if f.hops == 0 {
		f.noteCaller("network policy", "DNS", func(p *Party) bool { return mesh.DNSPassage(c, p.Workload).Allowed == mesh.No })
	}
	passage := mesh.DNSPassage(c, f.at.Workload)
	return passage.Allowed == mesh.No && f.blocked(passage, "queries to the cluster's DNS, on UDP port 53")
}

// cutOffFromControlPlane ends the branch if the proxy at hand could never get its config.
func (f *flow) cutOffFromControlPlane() bool {
	if !mesh.HasNetworkPolicies(f.c) {
		return false
	}
	t := f.Tracer
	if f.hops == 0 {
		f.noteCaller("network policy", "control plane", func(p *Party) bool { return t.cutOff(p) != nil })
	}
	if origins := t.cutOff(f.at); origins != nil {
		f.step(StageNetworkPolicy, origins, "no NetworkPolicy lets the proxy look up and reach the control plane, so it never gets ready")
		f.last.OfProxy = true
		f.failConnection("UF", true)
		return true
	}
	return false
}

// cutOff returns the policies that keep a proxy from its control plane. A sidecar that is only assumed may not be there.
func (t *Tracer) cutOff(p *Party) []finding.Origin {
	if !p.HasEnvoy() || p.Workload.Assumed {
		return nil
	}
	if p.cutOff == nil {
		p.cutOff = new(mesh.CutOffFromControlPlane(t.c, p.Workload))
	}
	return p.cutOff.Origins
}
