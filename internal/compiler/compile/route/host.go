package route

import (
	"slices"
	"unique"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"

	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
)

// Style is what a proxy's own settings change in every route.
type Style struct {
	grpc           bool
	noAttemptCount bool
	forwardHost    bool
}

// StyleOf returns a proxy's Style.
func StyleOf(c *memo.Ctx, p *mesh.Proxy) Style {
	config := p.Config
	if config == nil {
		config = mesh.Config(c).GetDefaultConfig()
	}
	headers := config.GetProxyHeaders()
	return Style{
		grpc:           p.Type == mesh.Proxyless,
		noAttemptCount: headers.GetAttemptCount().GetDisabled().GetValue(),
		forwardHost:    headers.GetXForwardedHost().GetEnabled().GetValue(),
	}
}

// Host is all that one virtual host is made from. It holds nothing of a proxy
// or a namespace that would not change the bytes, so that they are shared.
type Host struct {
	Name    string
	Domains Names
	Style   Style
	// Sources give the routes. Those that match every request go last.
	Sources memo.List[Source]
	// Origin is the service or Gateway server behind the host, if there is one.
	Origin finding.Origin
	// Redirect is the field that sends plain HTTP to HTTPS, if any does.
	Redirect finding.Origin

	// service gets every request of a host that no VirtualService claims.
	service target
}

// Planned stands for a Host, and is as cheap to keep and compare as a pointer.
type Planned struct{ host unique.Handle[Host] }

// Plan returns the handle of h.
func (h Host) Plan() Planned { return Planned{unique.Make(h)} }

// Piece returns the compiled virtual host.
func (p Planned) Piece(c *memo.Ctx) *compiled.Piece { return virtualHosts.Get(c, p) }

var virtualHosts = memo.Define("route.virtualHost", func(c *memo.Ctx, planned Planned) *compiled.Piece {
	h := planned.host.Value()
	out := &routev3.VirtualHost{Name: h.Name, Domains: h.Domains.List(), IncludeRequestAttemptCount: !h.Style.noAttemptCount}
	var marks compiled.Marks
	var specific, catchAlls []markedRoute
	for source := range h.Sources.All() {
		marks.Add("", source.route.At("spec.hosts"))
		for _, r := range source.routes(c, h.Style) {
			if matchesAll(r.Value.Match) {
				catchAlls = append(catchAlls, r)
			} else {
				specific = append(specific, r)
			}
		}
	}
	marks.Add("", h.Origin)
	if h.service != (target{}) {
		catchAlls = append(catchAlls, serviceRoute(c, h.service, h.Style))
	}
	for i, r := range slices.Concat(specific, catchAlls) {
		out.Routes = append(out.Routes, r.Value)
		marks.Nest(compiled.Index("routes", i), r.Marks)
	}
	if h.Redirect != (finding.Origin{}) {
		out.RequireTls = routev3.VirtualHost_ALL
		marks.Add("require_tls", h.Redirect)
	}
	return compiled.SealVirtualHost(out, marks)
}, (*compiled.Piece).Equal)

type markedRoute = compiled.Marked[*routev3.Route]

// serviceRoute is what a service gets with no VirtualService.
func serviceRoute(c *memo.Ctx, to target, style Style) markedRoute {
	action := Style{}.forward(nil) // even for a proxyless client, as in Istio; it ignores the timeout fields
	action.ClusterSpecifier = &routev3.RouteAction_Cluster{Cluster: to.cluster("")}
	action.RetryPolicy = retryPolicy(defaultRetries.Get(c, struct{}{}), false)
	r := markedRoute{Value: defaultRoute(to.host, to.port, action)}
	if policy, origin := hashPolicy(to.rule, "", to.port); policy != nil {
		action.HashPolicy = append(action.HashPolicy, policy)
		r.Marks.Add("route.hash_policy[0]", origin)
	}
	return r
}
