package patch

import (
	"fmt"
	"slices"

	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/envoy/compiled"
)

type (
	operation    = networking.EnvoyFilter_Patch_Operation
	patchContext = networking.EnvoyFilter_PatchContext
)

const (
	opMerge        = networking.EnvoyFilter_Patch_MERGE
	opMergeLists   = networking.EnvoyFilter_Patch_MERGE_AND_REPLACE_LIST
	opAdd          = networking.EnvoyFilter_Patch_ADD
	opRemove       = networking.EnvoyFilter_Patch_REMOVE
	opInsertBefore = networking.EnvoyFilter_Patch_INSERT_BEFORE
	opInsertAfter  = networking.EnvoyFilter_Patch_INSERT_AFTER
	opInsertFirst  = networking.EnvoyFilter_Patch_INSERT_FIRST
	opReplace      = networking.EnvoyFilter_Patch_REPLACE

	inbound  = networking.EnvoyFilter_SIDECAR_INBOUND
	outbound = networking.EnvoyFilter_SIDECAR_OUTBOUND
	gateway  = networking.EnvoyFilter_GATEWAY
)

var (
	routesAndListeners = []compiled.Type{compiled.Route, compiled.Listener}

	unorderedOperations = []operation{opMerge, opMergeLists, opAdd, opRemove}
	orderedOperations   = slices.Concat(unorderedOperations, []operation{opInsertBefore, opInsertAfter, opInsertFirst})
	filterOperations    = slices.Concat(orderedOperations, []operation{opReplace})
)

// targets says, for each applyTo, which resources it reaches and which operations Istio carries out.
// Route patches reach listeners too, since a sidecar's inbound routes are inline.
var targets = map[networking.EnvoyFilter_ApplyTo]struct {
	types      []compiled.Type
	operations []operation
}{
	networking.EnvoyFilter_LISTENER:            {[]compiled.Type{compiled.Listener}, unorderedOperations},
	networking.EnvoyFilter_LISTENER_FILTER:     {[]compiled.Type{compiled.Listener}, filterOperations},
	networking.EnvoyFilter_FILTER_CHAIN:        {[]compiled.Type{compiled.Listener}, unorderedOperations},
	networking.EnvoyFilter_NETWORK_FILTER:      {[]compiled.Type{compiled.Listener}, filterOperations},
	networking.EnvoyFilter_HTTP_FILTER:         {[]compiled.Type{compiled.Listener}, filterOperations},
	networking.EnvoyFilter_ROUTE_CONFIGURATION: {routesAndListeners, []operation{opMerge, opMergeLists}},
	networking.EnvoyFilter_VIRTUAL_HOST:        {routesAndListeners, append([]operation{opReplace}, unorderedOperations...)},
	networking.EnvoyFilter_HTTP_ROUTE:          {routesAndListeners, orderedOperations},
	networking.EnvoyFilter_CLUSTER:             {[]compiled.Type{compiled.Cluster}, unorderedOperations},
	networking.EnvoyFilter_EXTENSION_CONFIG:    {[]compiled.Type{compiled.Extension}, []operation{opAdd}},
}

func (p *Patch) merges() bool { return p.operation() == opMerge || p.operation() == opMergeLists }

func unsupported(p *Patch) *Miss {
	target, ok := targets[p.applyTo()]
	switch {
	case !ok:
		return &Miss{Field: "applyTo", Reason: fmt.Sprintf("Istio ignores %s patches", p.applyTo())}
	case !slices.Contains(target.operations, p.operation()):
		return &Miss{Field: "patch.operation", Reason: fmt.Sprintf("Istio ignores %s on a %s", p.operation(), p.applyTo())}
	case p.Value.Message == nil && p.operation() != opRemove:
		return &Miss{Field: "patch", Reason: fmt.Sprintf("%s needs a value", p.operation())}
	case p.Spec.GetMatch().GetWaypoint() != nil:
		return &Miss{Field: "match.waypoint", Reason: "telltale serves no waypoints"}
	}
	return nil
}
