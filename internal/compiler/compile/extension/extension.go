// Package extension compiles WasmPlugins: the filters that name them in a chain, and the ECDS resources behind those.
//
// It also fixes the order of plugins and security filters, since a plugin's phase is a place
// among those. Modules are named by URL and never fetched here; the agent does that.
package extension

import (
	"cmp"
	"math"
	"slices"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	api "istio.io/api/extensions/v1alpha1"
	typeapi "istio.io/api/type/v1beta1"

	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/compiler/compile/security"
	"telltale/internal/envoy/compiled"
	"telltale/internal/envoy/wasmconfig"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

const namePrefix = wasmconfig.PluginPrefix

// Plugins are the WasmPlugins that select a workload, highest priority first.
type Plugins struct {
	// Invalid are those that Istio would refuse. They are in no filter chain.
	Invalid []finding.Ref

	placed []placement
}

// placement is as much of a plugin as shows in a listener, so that a new module or config drains nothing.
type placement struct {
	object  finding.Ref
	phase   api.PluginPhase
	network bool
	match   []*api.WasmPlugin_TrafficSelector
}

// PluginsOf returns a workload's plugins. Workloads under the same ones get the same pointer.
func PluginsOf(c *memo.Ctx, class mesh.Class) *Plugins {
	return plugins.Get(c, mesh.AudienceOf(c, resource.WasmPlugin, class.Namespace, class.Labels))
}

var plugins = memo.Define("extension.plugins", func(c *memo.Ctx, audience mesh.Audience) *Plugins {
	objects := slices.Clone(audience.Policies(c))
	slices.SortStableFunc(objects, func(a, b *resource.Object) int { return cmp.Compare(priority(b), priority(a)) })
	p := &Plugins{}
	for _, o := range objects {
		if spec := resource.Spec[*api.WasmPlugin](o); o.Invalid {
			p.Invalid = append(p.Invalid, o.Ref)
		} else if spec != nil {
			p.placed = append(p.placed, placement{o.Ref, spec.GetPhase(), spec.GetType() == api.PluginType_NETWORK, spec.GetMatch()})
		}
	}
	return p
}, func(a, b *Plugins) bool {
	return slices.Equal(a.Invalid, b.Invalid) && slices.EqualFunc(a.placed, b.placed, placement.equal)
})

func (p placement) equal(o placement) bool {
	return p.object == o.object && p.phase == o.phase && p.network == o.network &&
		slices.EqualFunc(p.match, o.match, func(a, b *api.WasmPlugin_TrafficSelector) bool { return proto.Equal(a, b) })
}

// A plugin with no priority comes after all that have one, even a negative one.
func priority(o *resource.Object) int32 {
	if p := resource.Spec[*api.WasmPlugin](o).GetPriority(); p != nil {
		return p.GetValue()
	}
	return math.MinInt32
}

// HTTP returns the plugins and the security filters of an HTTP chain, in order. Port is 0 for a catch-all chain.
func (p *Plugins) HTTP(side mesh.Side, port uint32, guards *security.Filters) []security.HTTPFilter {
	in := func(phase api.PluginPhase) (filters []security.HTTPFilter) {
		for _, ref := range p.matching(phase, false, side, port) {
			source := &hcmv3.HttpFilter_ConfigDiscovery{ConfigDiscovery: discovery("http")}
			filters = append(filters, compiled.Part(&hcmv3.HttpFilter{Name: ResourceName(ref), ConfigType: source}, ref.At("spec")))
		}
		return filters
	}
	return interleave(in, guards.CustomHTTP, guards.AuthnHTTP, guards.AuthzHTTP)
}

// Network is HTTP for network filters. Ahead of a connection manager, guards is security.None.
func (p *Plugins) Network(side mesh.Side, port uint32, guards *security.Filters) []security.NetworkFilter {
	in := func(phase api.PluginPhase) (filters []security.NetworkFilter) {
		for _, ref := range p.matching(phase, true, side, port) {
			source := &listenerv3.Filter_ConfigDiscovery{ConfigDiscovery: discovery("network")}
			filters = append(filters, compiled.Part(&listenerv3.Filter{Name: ResourceName(ref), ConfigType: source}, ref.At("spec")))
		}
		return filters
	}
	return interleave(in, guards.CustomTCP, nil, guards.AuthzTCP)
}

func interleave[F any](in func(api.PluginPhase) []F, custom, authn, authz []F) []F {
	return slices.Concat(
		custom,
		in(api.PluginPhase_AUTHN), authn,
		in(api.PluginPhase_AUTHZ), authz,
		in(api.PluginPhase_STATS),
		in(api.PluginPhase_UNSPECIFIED_PHASE),
	)
}

func (p *Plugins) matching(phase api.PluginPhase, network bool, side mesh.Side, port uint32) []finding.Ref {
	var refs []finding.Ref
	for _, plugin := range p.placed {
		selects := func(s *api.WasmPlugin_TrafficSelector) bool { return selectsSide(s, side) && selectsPort(s, port) }
		if plugin.phase != phase || plugin.network != network {
			continue
		}
		if len(plugin.match) == 0 || slices.ContainsFunc(plugin.match, selects) {
			refs = append(refs, plugin.object)
		}
	}
	return refs
}

func selectsSide(s *api.WasmPlugin_TrafficSelector, side mesh.Side) bool {
	if side == mesh.SideInbound {
		return s.GetMode() != typeapi.WorkloadMode_CLIENT
	}
	return s.GetMode() != typeapi.WorkloadMode_SERVER
}

func selectsPort(s *api.WasmPlugin_TrafficSelector, port uint32) bool {
	return len(s.GetPorts()) == 0 || slices.ContainsFunc(s.GetPorts(), func(p *typeapi.PortSelector) bool { return p.GetNumber() == port })
}

// ResourceName is the name of a plugin's filter, and of its config.
func ResourceName(plugin finding.Ref) string {
	return namePrefix + plugin.Namespace + "." + plugin.Name
}

// discovery also allows RBAC, which the agent puts in the place of a module that it could not fetch.
func discovery(layer string) *corev3.ExtensionConfigSource {
	filters := "type.googleapis.com/envoy.extensions.filters." + layer
	return &corev3.ExtensionConfigSource{
		TypeUrls: []string{filters + ".wasm.v3.Wasm", filters + ".rbac.v3.RBAC"},
		ConfigSource: &corev3.ConfigSource{
			ResourceApiVersion:    corev3.ApiVersion_V3,
			InitialFetchTimeout:   &durationpb.Duration{},
			ConfigSourceSpecifier: &corev3.ConfigSource_Ads{Ads: &corev3.AggregatedConfigSource{}},
		},
	}
}
