package rule

import (
	"slices"
	"strconv"
	"strings"

	"telltale/internal/analysis/check/facts"
	"telltale/internal/analysis/check/words"
	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/base/memo"
	"telltale/internal/model/mesh"
)

// Ports reads port numbers. One that cannot be read is 0, which no workload or Service has.
func Ports(written []string) []uint32 {
	return lists.Map(written, func(text string) uint32 {
		port, _ := strconv.ParseUint(strings.TrimSpace(text), 10, 16)
		return uint32(port)
	})
}

// CheckNotServicePort reports a Service's port where the workload's is meant. That does no harm if the workload's is listed too.
func CheckNotServicePort(p *Pass, workloads []*mesh.Workload, port uint32, at finding.Origin, listed ...uint32) bool {
	target, found := servicePortOnly(p.Ctx, workloads, port)
	if found {
		p.Report(finding.PolicyPort, at, "%d is the Service's port, and policies go by the workload's own, %d", port, target.TargetPort).
			Note("this never applies to any connection").See(target.Port.Origin, "the Service maps %d to %d", port, target.TargetPort).
			Help("use %d", target.TargetPort).AsIf(finding.Info, slices.Contains(listed, target.TargetPort))
	}
	return found
}

// CheckWorkloadPort reports a port that is a Service's and not the workloads' own, or that none of them shows any sign of having.
func CheckWorkloadPort(p *Pass, workloads []*mesh.Workload, port uint32, at finding.Origin, listed ...uint32) {
	lacks := func(w *mesh.Workload) bool {
		declaresPorts := w.Proxy == mesh.Sidecar && len(facts.ContainerPorts(p.Ctx, w)) > 0
		known := slices.Contains(slices.Concat(ownPorts(p.Ctx, w), facts.ProxyPorts), port)
		return declaresPorts && !known && w.Annotations["prometheus.io/port"] != strconv.Itoa(int(port))
	}
	if port != 0 && !CheckNotServicePort(p, workloads, port, at, listed...) && p.HasSelector() && len(workloads) > 0 &&
		lists.All(workloads, lacks) {
		p.Report(finding.PolicyPort, at, "%s declares no port %d, and no Service leads to it", workloads[0].FullName(), port).
			Help("use one of %s, or declare the port", words.List(ownPorts(p.Ctx, workloads[0]))).As(finding.Warning).
			IfSure(facts.HasAll(p.Ctx, workloads[0].Object.Namespace))
	}
}

// ownPorts returns the ports that a workload is known to listen on.
func ownPorts(c *memo.Ctx, w *mesh.Workload) []uint32 {
	ports := append(facts.ContainerPorts(c, w), lists.Map(mesh.TargetsOf(c, w), func(t mesh.Target) uint32 { return t.TargetPort })...)
	for _, ingress := range facts.SidecarOf(c, w).GetIngress() {
		ports = append(ports, ingress.GetPort().GetNumber())
	}
	return lists.Distinct(ports)
}

// servicePortOnly finds the target behind a number that the workloads have as a Service's port and not as their own.
func servicePortOnly(c *memo.Ctx, workloads []*mesh.Workload, port uint32) (target mesh.Target, found bool) {
	for _, w := range workloads {
		if slices.Contains(ownPorts(c, w), port) {
			return target, false
		}
		for _, t := range mesh.TargetsOf(c, w) {
			if t.Port.Number == port && !found {
				target, found = t, true
			}
		}
	}
	return target, found
}
