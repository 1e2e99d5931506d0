package endpoint_test

import (
	"fmt"
	"strings"
	"testing"

	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"

	"telltale/internal/compiler/compile/endpoint"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
	"telltale/test/meshtest"
)

const spread = "ServiceEntry shop/db | spec: {hosts: [db.example.com], resolution: STATIC, ports: [{name: tcp, number: 1}], endpoints: [" +
	"{address: 10.0.0.1, locality: east/a, labels: {tier: slow}}, {address: 10.0.0.2, locality: east/b, weight: 3, labels: {tier: fast}}," +
	"{address: 10.0.0.3, locality: south/a, labels: {tier: fast}}, {address: 10.0.0.4, locality: west/a, labels: {tier: slow}}]}"

// Each locality is written NAME:PRIORITY, then *WEIGHT if that is not 1, then ! if it has no endpoints.
func TestLocalitiesAsSeenFromEastA(t *testing.T) {
	const outliers = "outlierDetection: {interval: 1s}, "
	setting := func(s string) string { return "loadBalancer: {localityLbSetting: {" + s + "}}" }
	for name, test := range map[string]struct{ policy, want string }{
		"no failover without outlier detection": {setting("failover: [{from: east, to: west}]"), "east/a:0 east/b:0*3 south/a:0 west/a:0"},
		"nearest first":                         {outliers, "east/a:0 east/b:1*3 south/a:2 west/a:2"},
		"turned off":                            {outliers + setting("enabled: false"), "east/a:0 east/b:0*3 south/a:0 west/a:0"},
		"a named region before the others": {outliers + setting("failover: [{from: east, to: west}]"),
			"east/a:0 east/b:1*3 south/a:3 west/a:2"},
		"by the caller's labels": {outliers + setting("failoverPriority: [tier, topology.kubernetes.io/region]"),
			"east/a:2 east/b:0*3 south/a:1 west/a:2"},
		"by a fixed value": {outliers + setting("failoverPriority: [tier=slow]"),
			"east/a:0 east/b:1*3 south/a:1 west/a:0"},
		"shares go by weight": {setting("distribute: [{from: east/*, to: {east/*: 80, west/*: 20}}]"),
			"east/a:0*20 east/b:0*60 south/a:0! west/a:0*20"},
		"shares for other callers": {setting("distribute: [{from: west/*, to: {east/*: 100}}]"),
			"east/a:0 east/b:0*3 south/a:0 west/a:0"},
	} {
		t.Run(name, func(t *testing.T) {
			m := meshtest.New(t, mesh.Options{}, spread,
				"DestinationRule shop/db | spec: {host: db.example.com, trafficPolicy: {"+test.policy+"}}")
			p := meshtest.Sidecar("shop", "tier", "fast")
			p.Locality = mesh.ParseLocality("east/a")
			var got []string
			assignment := endpoint.Compile(m.Ctx, p).Get("outbound|1||db.example.com")
			for _, group := range compiled.Decode[*endpointv3.ClusterLoadAssignment](assignment).GetEndpoints() {
				text := fmt.Sprintf("%s/%s:%d", group.GetLocality().GetRegion(), group.GetLocality().GetZone(), group.GetPriority())
				if weight := group.GetLoadBalancingWeight().GetValue(); weight != 1 {
					text += fmt.Sprint("*", weight)
				}
				if len(group.GetLbEndpoints()) == 0 {
					text += "!"
				}
				got = append(got, text)
			}
			if got := strings.Join(got, " "); got != test.want {
				t.Errorf("got  %s\nwant %s", got, test.want)
			}
		})
	}
}
