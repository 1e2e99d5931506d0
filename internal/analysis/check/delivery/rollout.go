package delivery

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/analysis/check/rule"
	"telltale/internal/analysis/check/words"
	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/model/resource"
)

const rolloutStalls = "Argo Rollouts marks the Rollout as invalid, and rolls nothing out"

// rolloutSpec is as much of an Argo Rollout's spec as refers to other objects.
type rolloutSpec struct {
	WorkloadRef struct{ Kind, Name string }
	Strategy    struct {
		BlueGreen struct{ ActiveService, PreviewService string }
		Canary    canaryStrategy
	}
}

type canaryStrategy struct {
	StableService, CanaryService string
	PingPong                     struct{ PingService, PongService string }
	TrafficRouting               struct {
		Istio struct {
			VirtualService  *routesRef
			VirtualServices []routesRef
			DestinationRule subsetsRef
		}
	}
}

// routesRef names the routes of a VirtualService whose weights the Rollout sets.
type routesRef struct {
	// Name may end in .NAMESPACE.
	Name                 string
	Routes               []string
	TLSRoutes, TCPRoutes []l4RouteRef
}

type l4RouteRef struct {
	Port     uint32
	SNIHosts []string
}

type subsetsRef struct{ Name, StableSubsetName, CanarySubsetName string }

func rolloutReferences(p *rule.Pass) {
	var rollout struct{ Spec rolloutSpec }
	if json.Unmarshal(p.JSON, &rollout) != nil {
		return
	}
	spec, canary := rollout.Spec, rollout.Spec.Strategy.Canary
	for _, named := range []struct{ field, kind, name string }{
		{"workloadRef.name", spec.WorkloadRef.Kind, spec.WorkloadRef.Name},
		{"strategy.blueGreen.activeService", resource.Service, spec.Strategy.BlueGreen.ActiveService},
		{"strategy.blueGreen.previewService", resource.Service, spec.Strategy.BlueGreen.PreviewService},
		{"strategy.canary.stableService", resource.Service, canary.StableService},
		{"strategy.canary.canaryService", resource.Service, canary.CanaryService},
		{"strategy.canary.pingPong.pingService", resource.Service, canary.PingPong.PingService},
		{"strategy.canary.pingPong.pongService", resource.Service, canary.PingPong.PongService},
	} {
		if named.name != "" {
			find(p, p.At("spec.%s", named.field), finding.Ref{Kind: named.kind, Namespace: p.Namespace, Name: named.name}, rolloutStalls)
		}
	}
	istio, at := canary.TrafficRouting.Istio, p.At("spec.strategy.canary.trafficRouting.istio")
	if istio.DestinationRule.Name != "" {
		checkSubsets(p, at.At(".destinationRule"), istio.DestinationRule)
	}
	if istio.VirtualService != nil {
		checkRoutes(p, at.At(".virtualService"), *istio.VirtualService, canary)
	}
	for i, routes := range istio.VirtualServices {
		checkRoutes(p, at.At(".virtualServices[%d]", i), routes, canary)
	}
}

func checkSubsets(p *rule.Pass, at finding.Origin, ref subsetsRef) {
	o := find(p, at.At(".name"), finding.Ref{Kind: resource.DestinationRule, Namespace: p.Namespace, Name: ref.Name}, rolloutStalls)
	if o == nil {
		return
	}
	defined := lists.Map(resource.Spec[*networking.DestinationRule](o).GetSubsets(), (*networking.Subset).GetName)
	for field, name := range map[string]string{"stableSubsetName": ref.StableSubsetName, "canarySubsetName": ref.CanarySubsetName} {
		if !slices.Contains(defined, name) {
			report(p, at.At(".%s", field), rolloutStalls, "%s has no subset %q", o.Ref, name).See(o.At("spec.subsets"), "its subsets").
				Help("add the subset, or correct the name").Suggest(words.Nearest(name, defined))
		}
	}
}

func checkRoutes(p *rule.Pass, at finding.Origin, ref routesRef, strategy canaryStrategy) {
	name, rest, _ := strings.Cut(ref.Name, ".")
	namespace, _, _ := strings.Cut(rest, ".")
	named := finding.Ref{Kind: resource.VirtualService, Namespace: cmp.Or(namespace, p.Namespace), Name: name}
	o := find(p, at.At(".name"), named, rolloutStalls)
	if o == nil {
		return
	}
	spec := resource.Spec[*networking.VirtualService](o)
	names := lists.Map(spec.GetHttp(), (*networking.HTTPRoute).GetName)
	checkHTTP := func(at finding.Origin, i int) {
		destinations := lists.Map(spec.GetHttp()[i].GetRoute(), (*networking.HTTPRouteDestination).GetDestination)
		checkDestinations(p, at, o.At("spec.http[%d]", i), destinations, strategy)
	}
	for i, route := range ref.Routes {
		if found := slices.Index(names, route); found >= 0 {
			checkHTTP(at.At(".routes[%d]", i), found)
			continue
		}
		report(p, at.At(".routes[%d]", i), rolloutStalls, "%s has no HTTP route named %q", o.Ref, route).See(o.At("spec.http"), "its routes").
			Help("give that name to the route whose weights the Rollout is to set").Suggest(words.Nearest(route, names))
	}
	switch namesNone := len(ref.Routes)+len(ref.TLSRoutes)+len(ref.TCPRoutes) == 0; {
	case namesNone && len(names) == 1:
		checkHTTP(at.At(".name"), 0)
	case namesNone && len(names) > 1:
		report(p, at.At(".name"), rolloutStalls, "%s has %d HTTP routes, and the Rollout does not say which to use", o.Ref, len(names)).
			See(o.At("spec.http"), "its routes").Help("name the route, and list it under routes")
	}
	for i, wanted := range ref.TLSRoutes {
		if !slices.ContainsFunc(spec.GetTls(), wanted.matchesTLS) {
			report(p, at.At(".tlsRoutes[%d]", i), rolloutStalls, "no TLS route of %s has this port and these SNI hosts", o.Ref).
				See(o.At("spec.tls"), "its routes").Help("use the port and sniHosts of the route's match")
		}
	}
	for i, wanted := range ref.TCPRoutes {
		if !slices.ContainsFunc(spec.GetTcp(), wanted.matchesTCP) {
			report(p, at.At(".tcpRoutes[%d]", i), rolloutStalls, "no TCP route of %s has this port", o.Ref).
				See(o.At("spec.tcp"), "its routes").Help("use the port of the route's match")
		}
	}
}

func (ref l4RouteRef) matchesTLS(route *networking.TLSRoute) bool {
	hasPort, hosts := ref.Port == 0, []string(nil)
	for _, match := range route.GetMatch() {
		hasPort, hosts = hasPort || match.GetPort() == ref.Port, append(hosts, match.GetSniHosts()...)
	}
	return hasPort && lists.All(ref.SNIHosts, func(host string) bool { return slices.Contains(hosts, host) })
}

func (ref l4RouteRef) matchesTCP(route *networking.TCPRoute) bool {
	return ref.Port == 0 || slices.Contains(lists.Map(route.GetMatch(), (*networking.L4MatchAttributes).GetPort), ref.Port)
}

// checkDestinations asks whether a route leads to both versions: by subset if the Rollout names a DestinationRule, else by Service.
func checkDestinations(p *rule.Pass, at, route finding.Origin, destinations []*networking.Destination, strategy canaryStrategy) {
	noun, wanted := "Service", []string{strategy.StableService, strategy.CanaryService}
	reached := lists.Map(destinations, func(to *networking.Destination) string {
		name, _, _ := strings.Cut(to.GetHost(), ".")
		return name
	})
	if subsets := strategy.TrafficRouting.Istio.DestinationRule; subsets.Name != "" {
		noun, wanted = "subset", []string{subsets.StableSubsetName, subsets.CanarySubsetName}
		reached = lists.Map(destinations, (*networking.Destination).GetSubset)
	} else if strategy.PingPong.PingService != "" {
		wanted = []string{strategy.PingPong.PingService, strategy.PingPong.PongService}
	}
	for _, name := range wanted {
		// A name that is itself wrong has been reported, and is the one mistake.
		if name != "" && !slices.Contains(reached, name) && !p.Failed() {
			report(p, at, rolloutStalls, "the route has no destination for %s %s", noun, name).See(route, "the route").
				Help("give the route one destination for each version, with the weights 100 and 0")
		}
	}
}
