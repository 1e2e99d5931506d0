package facts

import (
	"slices"

	"telltale/internal/base/lists"
	"telltale/internal/base/memo"
	"telltale/internal/model/mesh"
)

// TCPPorts returns the ports of a workload on which its proxy does not read HTTP.
func TCPPorts(c *memo.Ctx, w *mesh.Workload) []mesh.Target {
	if w.Proxy == mesh.Sidecar {
		if SidecarOf(c, w).GetIngress() != nil {
			return nil
		}
		return lists.Filter(mesh.TargetsOf(c, w), func(t mesh.Target) bool { return IsOpaque(t.Port.Protocol) })
	}
	var targets []mesh.Target
	for _, s := range ServersOn(c, w) {
		if s.RouteName == "" {
			targets = append(targets, mesh.Target{TargetPort: s.Port, Port: mesh.Port{Protocol: s.Protocol, Origin: s.Origin}})
		}
	}
	return targets
}

// ProxyPorts are taken by the sidecar for traffic, its admin interface, health and metrics.
var ProxyPorts = []uint32{15000, 15001, 15004, 15006, 15008, 15020, 15021, 15090}

// ContainerPorts returns the ports that a workload's containers declare. Those of a sidecar are not the application's.
func ContainerPorts(c *memo.Ctx, w *mesh.Workload) []uint32 {
	var ports []uint32
	if spec := mesh.PodSpec(mesh.Object(c, w.Object)); spec != nil {
		for _, container := range slices.Concat(spec.InitContainers, spec.Containers) {
			if container.Name == mesh.ProxyContainer && w.Proxy == mesh.Sidecar {
				continue
			}
			for _, port := range container.Ports {
				ports = append(ports, uint32(port.ContainerPort))
			}
		}
	}
	return ports
}

// Bypasses reports whether connections to a port of the application skip the workload's sidecar.
func Bypasses(c *memo.Ctx, w *mesh.Workload, port uint32) bool {
	return w.Proxy == mesh.Sidecar && !mesh.SidecarReceives(c, w, port) && !slices.Contains(ProxyPorts, port)
}
