package route

import (
	"net/http"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/envoy/clustername"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
)

type fallback struct {
	cluster string // empty to refuse
	style   Style
	origin  finding.Origin
}

// fallbackHost takes the requests whose Host header names nothing in the table.
func fallbackHost(c *memo.Ctx, v view) *compiled.Piece {
	scope := v.client.Scope
	key := fallback{style: v.style}
	if mesh.SidecarOf(c, scope).GetOutboundTrafficPolicy() != nil {
		key.origin = scope.Sidecar.At("spec.outboundTrafficPolicy")
	} else if mesh.OutboundPolicy(c, scope).GetMode() == networking.OutboundTrafficPolicy_REGISTRY_ONLY {
		key.origin = mesh.ConfigOrigin(c).At(".outboundTrafficPolicy")
	}
	switch policy := mesh.OutboundPolicy(c, scope); {
	case policy.GetMode() == networking.OutboundTrafficPolicy_REGISTRY_ONLY:
	case policy.GetEgressProxy() != nil:
		proxy := policy.GetEgressProxy()
		key.cluster = target{host: proxy.GetHost(), port: proxy.GetPort().GetNumber()}.cluster(proxy.GetSubset())
	default:
		key.cluster = clustername.Passthrough
	}
	return fallbackHosts.Get(c, key)
}

var fallbackHosts = memo.Define("route.fallbackHost", func(_ *memo.Ctx, key fallback) *compiled.Piece {
	r := &routev3.Route{Name: "block_all", Match: matchAll()}
	if key.cluster == "" {
		r.Action = &routev3.Route_DirectResponse{DirectResponse: &routev3.DirectResponseAction{Status: http.StatusBadGateway}}
	} else {
		action := key.style.forward(nil)
		action.ClusterSpecifier = &routev3.RouteAction_Cluster{Cluster: key.cluster}
		action.AppendXForwardedHost = key.style.forwardHost
		r.Name, r.Action = "allow_any", &routev3.Route_Route{Route: action}
	}
	var marks compiled.Marks
	marks.Add("", key.origin)
	return compiled.SealVirtualHost(&routev3.VirtualHost{
		Name: r.Name, Domains: []string{"*"}, Routes: []*routev3.Route{r}, IncludeRequestAttemptCount: !key.style.noAttemptCount,
	}, marks)
}, nil)
