package route

import (
	"strconv"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"telltale/internal/model/mesh"
)

// Inbound returns the inline table that hands every request to the application's cluster.
// host and port are the service's; the passthrough chains have "" and 0.
func Inbound(cluster, host string, port uint32, protocol mesh.Protocol) *routev3.RouteConfiguration {
	action := &routev3.RouteAction{
		ClusterSpecifier: &routev3.RouteAction_Cluster{Cluster: cluster},
		Timeout:          &durationpb.Duration{},
		MaxStreamDuration: &routev3.RouteAction_MaxStreamDuration{
			MaxStreamDuration: &durationpb.Duration{}, GrpcTimeoutHeaderMax: &durationpb.Duration{},
		},
	}
	if protocol != mesh.GRPC && protocol != mesh.GRPCWeb {
		// The application may close an idle connection just as the proxy reuses it.
		action.RetryPolicy = &routev3.RetryPolicy{RetryOn: "reset-before-request", NumRetries: wrapperspb.UInt32(2)}
	}
	return &routev3.RouteConfiguration{
		Name:             cluster,
		ValidateClusters: wrapperspb.Bool(false),
		VirtualHosts: []*routev3.VirtualHost{{
			Name:    "inbound|http|" + decimal(port),
			Domains: []string{"*"},
			Routes:  []*routev3.Route{defaultRoute(host, port, action)},
		}},
	}
}

func defaultRoute(host string, port uint32, action *routev3.RouteAction) *routev3.Route {
	return &routev3.Route{
		Name:      "default",
		Match:     matchAll(),
		Decorator: &routev3.Decorator{Operation: host + ":" + decimal(port) + "/*"},
		Action:    &routev3.Route_Route{Route: action},
	}
}

func matchAll() *routev3.RouteMatch {
	return &routev3.RouteMatch{PathSpecifier: &routev3.RouteMatch_Prefix{Prefix: "/"}}
}

func decimal(port uint32) string { return strconv.FormatUint(uint64(port), 10) }
