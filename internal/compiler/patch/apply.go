package patch

import (
	"fmt"
	"slices"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	"google.golang.org/protobuf/proto"
	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/base/memo"
	"telltale/internal/envoy/clustername"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
)

// Apply patches a proxy's clusters, listeners or route tables. What patches add comes in a last layer.
func (plan Plan) Apply(c *memo.Ctx, proxy *mesh.Proxy, t compiled.Type, layers compiled.Layers) (compiled.Layers, *Trail) {
	patches := plan.reaching(t)
	if len(patches) == 0 {
		return layers, nil
	}
	key := setKey{gateway: plan.gateway, patches: listOf(matching(patches, func(p *Patch) bool { return !addsResource(p) }))}
	trail, patched := &Trail{}, make(compiled.Layers, len(layers), len(layers)+1)
	for i := range layers {
		key.set, key.ports = layers[i], factsFor(c, proxy, layers[i])
		result := patchedSet.Get(c, key)
		patched[i], trail.inner = result.set, append(trail.inner, result.trail)
	}
	if added := plan.add(c, trail, t, matching(patches, addsResource), patched); len(added) > 0 {
		patched = append(patched, compiled.NewSet(added))
	}
	return patched, trail
}

// Extensions returns the EXTENSION_CONFIG values that have one of the names.
func (plan Plan) Extensions(c *memo.Ctx, names []string) (*compiled.Set, *Trail) {
	trail := &Trail{}
	var found []*compiled.Resource
	for _, p := range plan.reaching(compiled.Extension) {
		r := sealedValue.Get(c, p)
		s := site{Trail: trail, touch: Touch{Type: r.Type, Resource: r.Name}}
		if s.meets(p, byExtensionUse, r.Name, names...) {
			found = append(found, r)
			s.touched(p, true)
		}
	}
	if len(found) == 0 {
		return nil, trail
	}
	return compiled.NewSet(found), trail
}

func (plan Plan) reaching(t compiled.Type) []*Patch {
	return matching(plan.Patches, func(p *Patch) bool {
		return plan.excluded[p] == nil && slices.Contains(targets[p.applyTo()].types, t)
	})
}

func addsResource(p *Patch) bool {
	return p.operation() == opAdd && (p.applyTo() == networking.EnvoyFilter_CLUSTER || p.applyTo() == networking.EnvoyFilter_LISTENER)
}

var sealedValue = memo.Define("patch.value", func(_ *memo.Ctx, p *Patch) *compiled.Resource {
	return compiled.Seal(proto.Clone(p.Value.Message), p.marks)
}, nil)

// add returns the clusters or listeners that patches add. No other patch applies to them.
func (plan Plan) add(c *memo.Ctx, trail *Trail, t compiled.Type, patches []*Patch, existing compiled.Layers) []*compiled.Resource {
	contexts := []patchContext{outbound, inbound}
	if plan.gateway {
		contexts = []patchContext{gateway}
	}
	var added []*compiled.Resource
	for _, p := range patches {
		r := sealedValue.Get(c, p)
		s := site{Trail: trail, touch: Touch{Type: t, Resource: r.Name}}
		if !slices.ContainsFunc(contexts, func(context patchContext) bool { s.context = context; return s.meetsContext(p) }) {
			continue
		}
		taken := existing.Get(r.Name) != nil || slices.ContainsFunc(added, func(o *compiled.Resource) bool { return o.Name == r.Name })
		if t == compiled.Cluster && taken {
			s.lose(p, Loss{
				Origin: p.valueOrigin("name"), Reason: fmt.Sprintf("there is a cluster %q already, and Istio keeps the first", r.Name),
			})
			s.touched(p, false)
			continue
		}
		added = append(added, r)
		s.touched(p, true)
	}
	return added
}

type setKey struct {
	set     *compiled.Set
	patches patchList
	gateway bool
	ports   portFacts
}

type setResult struct {
	set   *compiled.Set
	trail *Trail
}

var patchedSet = memo.Define("patch.set", func(c *memo.Ctx, key setKey) setResult {
	patches, trail := patchesIn.Get(c, key.patches), &Trail{}
	if len(patches) == 0 {
		return setResult{key.set, nil}
	}
	var patched []*compiled.Resource
	for _, r := range key.set.Resources() {
		one := resourceKey{r, key.patches, contextOf(r, key.gateway), key.ports}
		if r.Type == compiled.Cluster {
			s := site{Trail: trail, context: one.context}
			one.patches = listOf(matching(patches, func(p *Patch) bool { return s.meetsCluster(p, r.Name, key.ports) }))
			one.ports = ""
		}
		if one.patches != "" {
			result := patchedResource.Get(c, one)
			r, trail.inner = result.resource, append(trail.inner, result.trail)
		}
		if r != nil {
			patched = append(patched, r)
		}
	}
	if slices.Equal(patched, key.set.Resources()) {
		return setResult{key.set, trail}
	}
	return setResult{compiled.NewSet(patched), trail}
}, nil)

func contextOf(r *compiled.Resource, onGateway bool) patchContext {
	switch {
	case onGateway:
		return gateway
	case isInbound(r):
		return inbound
	}
	return outbound
}

func isInbound(r *compiled.Resource) bool {
	switch r.Type {
	case compiled.Cluster:
		return strings.HasPrefix(r.Name, "inbound|") || strings.HasPrefix(r.Name, clustername.InboundPassthrough)
	case compiled.Listener:
		return compiled.Unmarshal[*listenerv3.Listener](r.Head).GetTrafficDirection() == corev3.TrafficDirection_INBOUND
	}
	return false
}

type resourceKey struct {
	resource *compiled.Resource
	patches  patchList
	context  patchContext
	ports    portFacts
}

type resourceResult struct {
	resource *compiled.Resource // nil if removed
	trail    *Trail
}

var patchedResource = memo.Define("patch.resource", func(c *memo.Ctx, key resourceKey) resourceResult {
	r, patches := key.resource, patchesIn.Get(c, key.patches)
	s := newSite(r.Type, r.Name, key.context)
	switch r.Type {
	case compiled.Cluster:
		r = edit(s, patches, r, patchCluster)
	case compiled.Listener:
		r = edit(s, patches, r, patchListener)
	default:
		r = patchTable(c, s, patches, r, key.ports)
	}
	return resourceResult{r, s.Trail}
}, nil)

func edit[M proto.Message](s site, patches []*Patch, r *compiled.Resource, patch func(site, []*Patch, *item[M]) bool) *compiled.Resource {
	it := item[M]{Value: compiled.Decode[M](r), Marks: r.Marks()}
	switch {
	case !patch(s, patches, &it):
		return nil
	case !s.changedAnything():
		return r
	}
	return compiled.Seal(it.Value, it.Marks)
}

func (t *Trail) changedAnything() bool {
	for _, e := range t.entries {
		if (Fate{Touched: e.touched}).Changed() {
			return true
		}
	}
	return false
}
