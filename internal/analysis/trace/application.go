package trace

import (
	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/envoy/clustername"
	"telltale/internal/model/mesh"
)

// deliver ends at the application of the workload at hand.
func (f flow) deliver() {
	if f.hops == 0 { // The caller has called itself, and no Service is involved.
		f.deliverTo(nil)
	} else {
		f.deliverTo(f.servicePorts(f.at, f.conn.destination.Port()))
	}
}

// deliverTo ends at an application. It is taken to speak whatever arrives, unless all the ports that declare its protocol say TLS.
func (f flow) deliverTo(declared []mesh.Port) {
	onlyTLS := len(declared) > 0 && lists.All(declared, func(port mesh.Port) bool { return port.Protocol.IsTLS() })
	switch layers := len(f.conn.tlsLayers); {
	case layers > 0 && f.conn.outer().mesh:
		f.step(StageTLS, f.conn.outer().origins, "the client speaks the mesh's mutual TLS, and no proxy ends it here")
		f.drop("")
	case layers > 1:
		f.step(StageTLS, f.conn.outer().origins, "TLS is wrapped in TLS: the proxy starts its own around the caller's")
		f.drop("")
	case layers == 0 && f.message != nil && onlyTLS:
		f.step(StageTLS, []finding.Origin{declared[0].Origin},
			"the port is declared %s, and the server gets plain HTTP", declared[0].Protocol)
		f.drop("")
	default:
		f.reach()
	}
}

// servicePorts returns the service ports that lead to a port of a workload, and so say what its application speaks there.
func (t *Tracer) servicePorts(p *Party, number uint16) []mesh.Port {
	if p.ports == nil && p.Workload != nil {
		p.ports = map[uint16][]mesh.Port{}
		w := p.Workload
		// An ingress listener of a Sidecar may end TLS, or forward to another port.
		if p.HasEnvoy() && len(mesh.SidecarOf(t.c, mesh.ScopeOf(t.c, w.Class())).GetIngress()) > 0 {
			return nil
		}
		for _, target := range mesh.TargetsOf(t.c, w) {
			p.ports[uint16(target.TargetPort)] = append(p.ports[uint16(target.TargetPort)], target.Port)
		}
	}
	return p.ports[number]
}

// clusterPorts returns the service ports that the last outbound cluster is for.
func (f flow) clusterPorts() (ports []mesh.Port) {
	name, _ := clustername.Parse(f.cluster) // Any other cluster has no host, and so no service.
	for _, s := range mesh.ServicesNamed(f.c, name.Host) {
		if port, ok := s.Port(name.Port); ok {
			ports = append(ports, port)
		}
	}
	return ports
}
