package mesh

import (
	"maps"
	"slices"

	security "istio.io/api/security/v1beta1"

	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/model/resource"
)

// MTLS is what a server accepts.
type MTLS = security.PeerAuthentication_MutualTLS_Mode

// The modes that a PeerMode can have.
const (
	Permissive = security.PeerAuthentication_MutualTLS_PERMISSIVE // mutual TLS or plain text
	Strict     = security.PeerAuthentication_MutualTLS_STRICT     // mutual TLS only
	Disable    = security.PeerAuthentication_MutualTLS_DISABLE    // plain text only
)

// PeerMode is a mode and the field that chose it. With no policy it is Permissive, and Origin is zero.
type PeerMode struct {
	Mode   MTLS
	Origin finding.Origin
}

// PortMode is the mode of one of a workload's own ports.
type PortMode struct {
	Port uint32
	PeerMode
}

// PeerPolicy is what all PeerAuthentications together say of a workload.
type PeerPolicy struct {
	Default PeerMode
	Ports   []PortMode // every port that portLevelMtls names, sorted
}

// Mode returns the mode of a workload port.
func (p *PeerPolicy) Mode(port uint32) PeerMode {
	for _, override := range p.Ports {
		if override.Port == port {
			return override.PeerMode
		}
	}
	return p.Default
}

// PeerPolicyOf returns a workload's policy. Workloads under the same objects get the same pointer.
func PeerPolicyOf(c *memo.Ctx, namespace string, labels Labels) *PeerPolicy {
	// Most namespaces select no workload, and then no memo is kept for each set of labels.
	if !selectsPeers.Get(c, namespace) {
		labels = Labels{}
	}
	return peerPolicies.Get(c, AudienceOf(c, resource.PeerAuthentication, namespace, labels))
}

// PeerModeOf returns what a workload accepts on one of its own ports.
func PeerModeOf(c *memo.Ctx, namespace string, labels Labels, port uint32) PeerMode {
	return PeerPolicyOf(c, namespace, labels).Mode(port)
}

// NamespacePeerMode returns the mode of a namespace's workloads, leaving aside policies with a selector.
func NamespacePeerMode(c *memo.Ctx, namespace string) PeerMode {
	return PeerPolicyOf(c, namespace, Labels{}).Default
}

var selectsPeers = memo.Define("mesh.selectsPeers", func(c *memo.Ctx, namespace string) bool {
	return slices.ContainsFunc(InNamespace(c, resource.PeerAuthentication, namespace), func(o *resource.Object) bool {
		return len(Selector(o)) > 0
	})
}, memo.Same)

var peerPolicies = memo.Define("mesh.peerPolicy", peerPolicy, func(a, b *PeerPolicy) bool {
	return a.Default == b.Default && slices.Equal(a.Ports, b.Ports)
})

func peerPolicy(c *memo.Ctx, audience Audience) *PeerPolicy {
	return ResolvePeerPolicy(audience.Policies(c), Config(c).GetRootNamespace())
}

// ResolvePeerPolicy combines the PeerAuthentications that select one workload, given oldest first. root is the root namespace.
func ResolvePeerPolicy(policies []*resource.Object, root string) *PeerPolicy {
	meshWide, namespaceWide, own := peerLevels(policies, root)
	policy := &PeerPolicy{Default: PeerMode{Mode: Permissive}}
	for _, o := range []*resource.Object{meshWide, namespaceWide, own} {
		switch {
		case o == nil:
		case o.Invalid:
			policy.Default = PeerMode{Strict, o.At("spec")}
		default:
			policy.Default = policy.Default.overriddenBy(resource.Spec[*security.PeerAuthentication](o).GetMtls(), o.At("spec.mtls.mode"))
		}
	}
	if own == nil || own.Invalid {
		return policy
	}
	ports := resource.Spec[*security.PeerAuthentication](own).GetPortLevelMtls()
	for _, port := range slices.Sorted(maps.Keys(ports)) {
		mode := policy.Default.overriddenBy(ports[port], own.At("spec.portLevelMtls.%d.mode", port))
		policy.Ports = append(policy.Ports, PortMode{port, mode})
	}
	return policy
}

// overriddenBy returns the mode of a narrower setting, or m if that is UNSET.
func (m PeerMode) overriddenBy(setting *security.PeerAuthentication_MutualTLS, at finding.Origin) PeerMode {
	if setting.GetMode() == security.PeerAuthentication_MutualTLS_UNSET {
		return m
	}
	return PeerMode{setting.GetMode(), at}
}

// peerLevels picks the oldest policy of each level, except that an invalid one wins, since
// it may have been meant to be stricter. Istio ignores a selector policy in the root namespace.
func peerLevels(policies []*resource.Object, root string) (meshWide, namespaceWide, own *resource.Object) {
	for _, o := range policies {
		var level **resource.Object
		switch selects := len(Selector(o)) > 0; {
		case o.Namespace == root && selects:
			continue
		case o.Namespace == root:
			level = &meshWide
		case selects:
			level = &own
		default:
			level = &namespaceWide
		}
		if *level == nil || o.Invalid && !(*level).Invalid {
			*level = o
		}
	}
	return meshWide, namespaceWide, own
}
