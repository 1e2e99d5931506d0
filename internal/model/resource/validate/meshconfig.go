package validate

import (
	"net"
	"strconv"
	"strings"
	"time"

	meshconfig "istio.io/api/mesh/v1alpha1"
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
	if address := proxy.DiscoveryAddress; address != "" {
		_, number, _ := net.SplitHostPort(address) // an error leaves no port
		if _, err := strconv.ParseUint(number, 10, 16); err != nil {
			cannotBe(f.at("discoveryAddress"), address, "write HOST:PORT")
		}
	}
}
