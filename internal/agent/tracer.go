package agent

import "telltale/internal/protocol/proxyconfig"

// tracer returns the one that the ProxyConfig names, and its collector's cluster. Both are nil if it names none that Envoy has,
// or an address that is none: a mistake there costs the spans, and must not keep the workload from starting.
// A listener uses it only while no Telemetry or default provider gives it another.
func (b bootstrap) tracer() (tracer, cluster object, err error) {
	var name, address string
	switch settings := b.proxy.GetTracing(); {
	case proxyconfig.IsAddress(settings.GetZipkin().GetAddress()):
		name, address = "zipkin", settings.GetZipkin().GetAddress()
		tracer = extension("envoy.tracers.zipkin", "config.trace.v3.ZipkinConfig", object{
			"collector_cluster": name, "collector_endpoint": "/api/v2/spans", "collector_endpoint_version": "HTTP_JSON",
			"trace_id_128bit": true, "shared_span_context": false,
		})
	case proxyconfig.IsAddress(settings.GetDatadog().GetAddress()):
		name, address = "datadog_agent", settings.GetDatadog().GetAddress()
		tracer = extension("envoy.tracers.datadog", "config.trace.v3.DatadogConfig",
			object{"collector_cluster": name, "service_name": b.node.GetCluster()})
	default:
		return nil, nil, nil
	}
	host, port, err := b.parseAddress(address)
	if err != nil {
		return nil, nil, err
	}
	cluster = staticCluster(name, "STRICT_DNS", socketAddress(host, port))
	cluster["dns_lookup_family"], cluster["respect_dns_ttl"] = "V4_PREFERRED", true
	addTLS(cluster, b.proxy.GetTracing().GetTlsSettings(), "http/1.1")
	return tracer, cluster, nil
}
