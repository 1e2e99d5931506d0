package verdict

import (
	"cmp"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"

	"telltale/internal/envoy/compiled"
)

func endpointAddresses(w *walk, a *endpointv3.ClusterLoadAssignment) {
	if len(w.path) == 0 && w.slot == nil { // over EDS
		w.literalEndpoints("", a)
	}
}

func staticEndpoints(w *walk, c *clusterv3.Cluster) {
	if isType(c, clusterv3.Cluster_STATIC) {
		w.literalEndpoints("load_assignment", c.GetLoadAssignment())
		for i, group := range c.GetLoadAssignment().GetEndpoints() {
			if group.GetLedsClusterLocalityConfig() != nil {
				w.reject("load_assignment."+compiled.Index("endpoints", i), "only an EDS cluster can use LEDS").with("type")
			}
		}
	}
}

// Envoy acknowledges a DNS cluster with a bad health check address, and crashes once the name resolves.
func dnsEndpoints(w *walk, c *clusterv3.Cluster) {
	if !isDNS(c) {
		return
	}
	for i, group := range c.GetLoadAssignment().GetEndpoints() {
		for j, e := range group.GetLbEndpoints() {
			if e.GetEndpoint().GetHealthCheckConfig() != nil {
				w.healthAddress(endpointPath("load_assignment", i, j), e.GetEndpoint())
			}
		}
	}
}

func (w *walk) literalEndpoints(path string, a *endpointv3.ClusterLoadAssignment) {
	for i, group := range a.GetEndpoints() {
		for j, e := range group.GetLbEndpoints() {
			if !isPlainEndpoint(e.GetEndpoint()) {
				w.literalEndpoint(endpointPath(path, i, j), e.GetEndpoint())
			}
		}
	}
}

// isPlainEndpoint is true of the usual endpoint, an IP and a port, which is accepted without the cost of building its path.
func isPlainEndpoint(e *endpointv3.Endpoint) bool {
	socket := e.GetAddress().GetSocketAddress()
	_, ok := parseIP(socket.GetAddress())
	return ok && socket.GetPortValue() != 0 && e.GetHealthCheckConfig() == nil && len(e.GetAdditionalAddresses()) == 0
}

func (w *walk) literalEndpoint(path string, e *endpointv3.Endpoint) {
	w.resolve(path+".address", e.GetAddress())
	for i, extra := range e.GetAdditionalAddresses() {
		w.resolve(path+"."+compiled.Index("additional_addresses", i)+".address", extra.GetAddress())
	}
	w.healthAddress(path, e)
}

func (w *walk) healthAddress(path string, e *endpointv3.Endpoint) {
	config := e.GetHealthCheckConfig()
	if config.GetAddress() != nil {
		w.resolve(path+".health_check_config.address", config.GetAddress())
	}
	address := cmp.Or(config.GetAddress(), e.GetAddress())
	portless := address.GetPipe() != nil || address.GetEnvoyInternalAddress() != nil
	if config.GetPortValue() != 0 && portless {
		w.reject(path+".health_check_config.port_value", "only an IP address has a port")
	}
}

func endpointPath(assignment string, group, i int) string {
	return compiled.Join(assignment, compiled.Index("endpoints", group)+"."+compiled.Index("lb_endpoints", i)+".endpoint")
}

func dropOverloads(w *walk, p *endpointv3.ClusterLoadAssignment_Policy) {
	if len(p.GetDropOverloads()) > 1 {
		w.rejectUpstream("drop_overloads[1]", "Envoy takes one category of dropped requests")
	}
	whole := map[typev3.FractionalPercent_DenominatorType]uint32{
		typev3.FractionalPercent_HUNDRED: 100, typev3.FractionalPercent_TEN_THOUSAND: 10_000, typev3.FractionalPercent_MILLION: 1_000_000,
	}
	for i, drop := range p.GetDropOverloads() {
		if share := drop.GetDropPercentage(); share.GetNumerator() > whole[share.GetDenominator()] {
			w.reject(compiled.Index("drop_overloads", i), "more than all requests cannot be dropped")
		}
	}
}
