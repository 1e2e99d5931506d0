package mesh

import (
	"cmp"
	"strings"

	"google.golang.org/protobuf/proto"
	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/envoy/compiled"
)

// MeshGateway is the name under which a VirtualService binds to sidecars.
const MeshGateway = "mesh"

// VirtualService has full host names, gateways as namespace/name, and its delegates merged in.
type VirtualService struct {
	finding.Ref
	Hosts    []string
	Gateways []string // never empty
	HTTP     []HTTPRule
	TLS      []*networking.TLSRoute // at the same indexes as in spec.tls
	TCP      []*networking.TCPRoute // at the same indexes as in spec.tcp
}

// HTTPRule is an entry of spec.http, or a delegate's entry merged with the one that delegates to it.
type HTTPRule struct {
	*networking.HTTPRoute
	Origin finding.Origin
	// moved has the parts that were written elsewhere than their path says.
	moved map[string]finding.Origin
}

// At returns where a part of the rule, such as match[0].uri, was written.
func (r HTTPRule) At(path string) finding.Origin {
	origin, depth := r.Origin.At(".%s", path), 0
	for part, home := range r.moved {
		if len(part) > depth && compiled.Within(path, part) {
			origin, depth = home.At("%s", path[len(part):]), len(part)
		}
	}
	return origin
}

// VirtualServiceOf returns a resolved VirtualService, or nil if it is missing, invalid or outside the mesh.
func VirtualServiceOf(c *memo.Ctx, ref finding.Ref) *VirtualService {
	return virtualServiceOf.Get(c, ref)
}

var virtualServiceOf = memo.Define("mesh.virtualService", func(c *memo.Ctx, ref finding.Ref) *VirtualService {
	spec := qualifiedVirtualService(c, ref)
	if spec == nil {
		return nil
	}
	vs := &VirtualService{Ref: ref, Hosts: spec.Hosts, Gateways: spec.Gateways, TLS: spec.Tls, TCP: spec.Tcp}
	for i, route := range spec.Http {
		rule := HTTPRule{HTTPRoute: route, Origin: ref.At("spec.http[%d]", i)}
		if route.GetDelegate() == nil {
			vs.HTTP = append(vs.HTTP, rule)
		} else {
			vs.HTTP = append(vs.HTTP, delegatedRules(c, rule)...)
		}
	}
	return vs
}, nil)

// qualifiedVirtualService returns a private copy of the spec with every name in full.
func qualifiedVirtualService(c *memo.Ctx, ref finding.Ref) *networking.VirtualService {
	spec := validVirtualService(Object(c, ref))
	if spec == nil || !Discovered(c, ref.Namespace) {
		return nil
	}
	spec = proto.CloneOf(spec)
	for i, host := range spec.Hosts {
		spec.Hosts[i] = Qualify(c, host, ref.Namespace)
	}
	spec.Gateways = boundGateways(spec, ref.Namespace)
	qualifyGateways := func(names []string) {
		for i, name := range names {
			names[i] = GatewayName(name, ref.Namespace)
		}
	}
	qualify := func(d *networking.Destination) { d.Host = Qualify(c, d.Host, ref.Namespace) }
	for _, route := range spec.Http {
		for _, match := range route.GetMatch() {
			qualifyGateways(match.GetGateways())
		}
		eachHTTPDestination(route, qualify)
	}
	for _, route := range spec.Tls {
		for _, match := range route.GetMatch() {
			qualifyGateways(match.GetGateways())
		}
		eachDestination(route.GetRoute(), qualify)
	}
	for _, route := range spec.Tcp {
		for _, match := range route.GetMatch() {
			qualifyGateways(match.GetGateways())
		}
		eachDestination(route.GetRoute(), qualify)
	}
	return spec
}

func boundGateways(spec *networking.VirtualService, namespace string) []string {
	if len(spec.GetGateways()) == 0 {
		return []string{MeshGateway}
	}
	names := make([]string, len(spec.GetGateways()))
	for i, name := range spec.GetGateways() {
		names[i] = GatewayName(name, namespace)
	}
	return names
}

// GatewayName turns a gateway as written in that namespace into "mesh" or namespace/name.
func GatewayName(written, namespace string) string {
	if written == MeshGateway {
		return written
	}
	if home, name, ok := strings.Cut(written, "/"); ok {
		if home == "." {
			home = namespace
		}
		return home + "/" + name
	}
	// The old form is name.namespace.svc.cluster.local.
	name, rest, _ := strings.Cut(written, ".")
	home, _, _ := strings.Cut(rest, ".")
	return cmp.Or(home, namespace) + "/" + name
}

func eachDestination[T interface {
	GetDestination() *networking.Destination
}](entries []T, visit func(*networking.Destination)) {
	for _, entry := range entries {
		if d := entry.GetDestination(); d != nil {
			visit(d)
		}
	}
}

func eachHTTPDestination(route *networking.HTTPRoute, visit func(*networking.Destination)) {
	eachDestination(route.GetRoute(), visit)
	if d := route.GetMirror(); d != nil {
		visit(d)
	}
	eachDestination(route.GetMirrors(), visit)
}
