package validate

import (
	"strings"
	"time"

	meshconfig "istio.io/api/mesh/v1alpha1"

	"telltale/internal/protocol/proxyconfig"
)

// MeshConfig validates what is written in a mesh config, which is at path in its object.
func MeshConfig(path string, config *meshconfig.MeshConfig) []Problem {
	return run(path, func(f field) {
		optionalPort(f.at("proxyListenPort"), config.ProxyListenPort)
		duration(f.at("connectTimeout"), config.ConnectTimeout)
		durationOrOff(f.at("protocolDetectionTimeout"), config.ProtocolDetectionTimeout)
		locality(f.at("localityLbSetting"), config.LocalityLbSetting)
		if config.TrustDomain != "" {
			trustDomain(f.at("trustDomain"), config.TrustDomain)
		}
		each(f, "trustDomainAliases", config.TrustDomainAliases, trustDomain)
		each(f, "serviceSettings", config.ServiceSettings, func(f field, settings *meshconfig.MeshConfig_ServiceSettings) {
			each(f, "hosts", settings.Hosts, wildcardHost)
		})
		if proxy := config.DefaultConfig; proxy != nil {
			proxyDefaults(f.at("defaultConfig"), proxy)
		}
	})
}

func trustDomain(f field, domain string) {
	for part := range strings.SplitSeq(strings.TrimSuffix(domain, "."), ".") {
		if !isLabel(part) {
			cannotBe(f, domain, "use a DNS name, such as cluster.local")
		}
	}
}

func proxyDefaults(f field, proxy *meshconfig.ProxyConfig) {
	optionalPort(f.at("proxyAdminPort"), proxy.ProxyAdminPort)
	optionalPort(f.at("statusPort"), proxy.StatusPort)
	if drain := proxy.DrainDuration.AsDuration(); proxy.DrainDuration != nil && (drain <= 0 || drain%time.Second != 0) {
		cannotBe(f.at("drainDuration"), drain, "use a whole number of seconds, 1s or more")
	}
	if address := proxy.DiscoveryAddress; address != "" && !proxyconfig.IsAddress(address) {
		cannotBe(f.at("discoveryAddress"), address, "write HOST:PORT")
	}
	tracerAddress(f.at("tracing").at("zipkin"), proxy.GetTracing().GetZipkin().GetAddress())
	tracerAddress(f.at("tracing").at("datadog"), proxy.GetTracing().GetDatadog().GetAddress())
}

// tracerAddress warns of what makes istiod 1.29.6 keep its last good mesh config, or start with the defaults.
func tracerAddress(tracer field, address string) {
	if address != "" && (!proxyconfig.IsAddress(address) || address[0] == ':') {
		tracer.at("address").warn("this is no HOST:PORT, so proxies send the tracer no spans, and istiod would ignore the whole mesh config",
			"write it as in zipkin.tracing:9411")
	}
}
