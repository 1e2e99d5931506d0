package mesh

import (
	"cmp"
	"net"
	"strconv"
	"strings"

	"telltale/internal/base/hostname"
	"telltale/internal/base/memo"
)

// DNSPassage says whether a workload can ask the cluster's DNS, where Kubernetes runs that or where OpenShift does.
func DNSPassage(c *memo.Ctx, w *Workload) Passage {
	usual := Connection{From: PeerOf(w), To: Peer{Namespace: "kube-system"}, Port: 53, UDP: true}.Passage(c)
	openShift := Connection{From: PeerOf(w), To: Peer{Namespace: "openshift-dns"}, Port: 5353, UDP: true}.Passage(c)
	if usual.Egress && openShift.Allowed > usual.Allowed {
		return openShift
	}
	return usual
}

// CutOff is what keeps a proxy from the control plane. It has no Origins if nothing does.
type CutOff struct {
	Passage
	DNS    bool   // it cannot even look the control plane up
	Target string // what it cannot reach, fit to show
}

// CutOffFromControlPlane applies the NetworkPolicies to what a workload's proxy must reach in order to start.
func CutOffFromControlPlane(c *memo.Ctx, w *Workload) CutOff {
	address := cmp.Or(ProxyOf(c, w).Config.GetDiscoveryAddress(), Config(c).GetDefaultConfig().GetDiscoveryAddress())
	host, portText, _ := net.SplitHostPort(address)
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil || PeerOf(w).podNamespace(c) == "" {
		return CutOff{}
	}
	if dns := DNSPassage(c, w); dns.Allowed == No && !hostname.IsIP(host) {
		return CutOff{dns, true, "the cluster's DNS"}
	}
	conn := Connection{From: PeerOf(w), Port: uint32(port)}
	if parts := strings.Split(host, "."); len(parts) >= 3 && parts[2] == "svc" {
		conn.To.Namespace = parts[1]
	}
	if service := Resolve(c, host, w.Object.Namespace).Service; service != nil {
		for _, endpoint := range Endpoints(c, service.ServiceID, uint32(port)) {
			if server := WorkloadOf(c, endpoint.Workload); server != nil {
				conn.To, conn.Port = PeerOf(server), endpoint.Port
			}
		}
	}
	if passage := conn.Passage(c); passage.Allowed == No {
		return CutOff{passage, false, "the control plane at " + address}
	}
	return CutOff{}
}
