package validate

import (
	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/envoy/envoytype"
)

func envoyFilter(f field, filter *networking.EnvoyFilter) {
	selector(f, filter.WorkloadSelector.GetLabels())
	each(f, "configPatches", filter.ConfigPatches, func(f field, p *networking.EnvoyFilter_EnvoyConfigObjectPatch) {
		f.need(p.ApplyTo != networking.EnvoyFilter_INVALID, "applyTo", "")
		f.need(p.Patch != nil, "patch", "")
		patchMatch(f.at("match"), p.Match, p.ApplyTo)
		if p.Patch == nil {
			return
		}
		f = f.at("patch")
		f.need(p.Patch.Operation != networking.EnvoyFilter_Patch_INVALID, "operation", "")
		f.need(p.Patch.Value != nil || p.Patch.Operation == networking.EnvoyFilter_Patch_REMOVE, "value", " unless the operation is REMOVE")
		if _, err := envoytype.DecodePatch(p.ApplyTo, p.Patch.Value); err != nil {
			f.at("value"+err.Field).refuse("the patch value cannot be read: "+err.Reason, "correct it by Envoy's API reference")
		}
	})
}

func patchMatch(f field, match *networking.EnvoyFilter_EnvoyConfigObjectMatch, applyTo networking.EnvoyFilter_ApplyTo) {
	regex(f.at("proxy.proxyVersion"), match.GetProxy().GetProxyVersion())
	var written, wanted string
	switch match.GetObjectTypes().(type) {
	case *networking.EnvoyFilter_EnvoyConfigObjectMatch_Listener:
		written = "listener"
	case *networking.EnvoyFilter_EnvoyConfigObjectMatch_RouteConfiguration:
		written = "routeConfiguration"
	case *networking.EnvoyFilter_EnvoyConfigObjectMatch_Cluster:
		written = "cluster"
	default:
		return
	}
	switch applyTo {
	case networking.EnvoyFilter_LISTENER, networking.EnvoyFilter_FILTER_CHAIN, networking.EnvoyFilter_NETWORK_FILTER,
		networking.EnvoyFilter_HTTP_FILTER:
		wanted = "listener"
		filterMatch(f.at("listener.filterChain.filter"), match.GetListener().GetFilterChain().GetFilter(), applyTo)
	case networking.EnvoyFilter_ROUTE_CONFIGURATION, networking.EnvoyFilter_VIRTUAL_HOST, networking.EnvoyFilter_HTTP_ROUTE:
		wanted = "routeConfiguration"
	case networking.EnvoyFilter_CLUSTER:
		wanted = "cluster"
	default:
		return
	}
	if written != wanted {
		f.at(written).refuse("a patch to "+applyTo.String()+" cannot match on "+written, "match on "+wanted+", or change applyTo")
	}
}

func filterMatch(f field, filter *networking.EnvoyFilter_ListenerMatch_FilterMatch, applyTo networking.EnvoyFilter_ApplyTo) {
	if filter == nil {
		return
	}
	f.need(filter.Name != "", "name", "")
	if filter.SubFilter == nil {
		return
	}
	const manager = "envoy.filters.network.http_connection_manager"
	f.forbid(applyTo != networking.EnvoyFilter_HTTP_FILTER, "subFilter", " unless applyTo is HTTP_FILTER")
	f.at("subFilter").need(filter.SubFilter.Name != "", "name", "")
	if filter.Name != "" && filter.Name != manager && filter.Name != "envoy.http_connection_manager" {
		cannotBe(f.at("name"), filter.Name, "only "+manager+" has sub-filters")
	}
}
