package validate

import (
	"fmt"
	"math/big"
	"slices"
	"strings"

	networking "istio.io/api/networking/v1alpha3"
)

func destinationRule(f field, rule *networking.DestinationRule, namespace string) {
	wildcardHost(f.at("host"), rule.Host)
	exportTo(f, rule.ExportTo, namespace, false)
	each(f, "exportTo", rule.ExportTo, func(f field, to string) {
		if rule.WorkloadSelector != nil && to != "." && to != namespace {
			f.refuse("a DestinationRule with a workloadSelector cannot be exported to other namespaces", "remove exportTo, or the selector")
		}
	})
	trafficPolicy(f.at("trafficPolicy"), rule.TrafficPolicy)
	names := once[string]{}
	each(f, "subsets", rule.Subsets, func(f field, subset *networking.Subset) {
		label(f.at("name"), subset.Name)
		names.check(f.at("name"), subset.Name)
		labels(f.at("labels"), subset.Labels)
		trafficPolicy(f.at("trafficPolicy"), subset.TrafficPolicy)
	})
}

func trafficPolicy(f field, policy *networking.TrafficPolicy) {
	if policy == nil {
		return
	}
	f.notEmpty(policy)
	settings(f, policy)
	each(f, "portLevelSettings", policy.PortLevelSettings, func(f field, p *networking.TrafficPolicy_PortTrafficPolicy) {
		f.need(p.Port != nil, "port", "")
		f.need(p.Tls != nil || p.LoadBalancer != nil || p.ConnectionPool != nil || p.OutlierDetection != nil,
			"tls", ", or loadBalancer, connectionPool or outlierDetection")
		settings(f, p)
	})
	if tunnel := policy.Tunnel; tunnel != nil {
		f.forbid(policy.ProxyProtocol != nil, "proxyProtocol", " beside tunnel")
		if tunnel.Protocol != "" {
			oneOf(f.at("tunnel.protocol"), tunnel.Protocol, "CONNECT", "POST")
		}
		hostOrIP(f.at("tunnel.targetHost"), tunnel.TargetHost)
		port(f.at("tunnel.targetPort"), tunnel.TargetPort)
	}
}

// portSettings is what a traffic policy and its port-level overrides share.
type portSettings interface {
	GetConnectionPool() *networking.ConnectionPoolSettings
	GetLoadBalancer() *networking.LoadBalancerSettings
	GetOutlierDetection() *networking.OutlierDetection
	GetTls() *networking.ClientTLSSettings
}

func settings(f field, s portSettings) {
	connectionPool(f.at("connectionPool"), s.GetConnectionPool())
	loadBalancer(f.at("loadBalancer"), s.GetLoadBalancer())
	outlierDetection(f.at("outlierDetection"), s.GetOutlierDetection())
	clientTLS(f.at("tls"), s.GetTls())
}

func connectionPool(f field, pool *networking.ConnectionPoolSettings) {
	f.notEmpty(pool)
	if tcp := pool.GetTcp(); tcp != nil {
		f := f.at("tcp")
		notNegative(f.at("maxConnections"), tcp.MaxConnections)
		duration(f.at("connectTimeout"), tcp.ConnectTimeout)
		duration(f.at("maxConnectionDuration"), tcp.MaxConnectionDuration)
		durationOrOff(f.at("idleTimeout"), tcp.IdleTimeout)
		duration(f.at("tcpKeepalive.time"), tcp.TcpKeepalive.GetTime())
		duration(f.at("tcpKeepalive.interval"), tcp.TcpKeepalive.GetInterval())
	}
	if http := pool.GetHttp(); http != nil {
		f := f.at("http")
		notNegative(f.at("http1MaxPendingRequests"), http.Http1MaxPendingRequests)
		notNegative(f.at("http2MaxRequests"), http.Http2MaxRequests)
		notNegative(f.at("maxRequestsPerConnection"), http.MaxRequestsPerConnection)
		notNegative(f.at("maxRetries"), http.MaxRetries)
		notNegative(f.at("maxConcurrentStreams"), http.MaxConcurrentStreams)
		durationOrOff(f.at("idleTimeout"), http.IdleTimeout)
		f.forbid(http.UseClientProtocol && http.H2UpgradePolicy == networking.ConnectionPoolSettings_HTTPSettings_UPGRADE,
			"useClientProtocol", " when h2UpgradePolicy is UPGRADE")
	}
}

func outlierDetection(f field, outlier *networking.OutlierDetection) {
	if outlier == nil {
		return
	}
	duration(f.at("interval"), outlier.Interval)
	duration(f.at("baseEjectionTime"), outlier.BaseEjectionTime)
	percent(f.at("maxEjectionPercent"), outlier.MaxEjectionPercent)
	percent(f.at("minHealthPercent"), outlier.MinHealthPercent)
	f.need(outlier.SplitExternalLocalOriginErrors || outlier.ConsecutiveLocalOriginFailures.GetValue() == 0,
		"splitExternalLocalOriginErrors", " to be true when consecutiveLocalOriginFailures is set")
}

func clientTLS(f field, tls *networking.ClientTLSSettings) {
	simple, mutual := tls.GetMode() == networking.ClientTLSSettings_SIMPLE, tls.GetMode() == networking.ClientTLSSettings_MUTUAL
	if !simple && !mutual {
		return
	}
	if tls.InsecureSkipVerify.GetValue() {
		const unverified = " when insecureSkipVerify is true"
		f.forbid(tls.CaCertificates != "", "caCertificates", unverified)
		f.forbid(len(tls.SubjectAltNames) > 0, "subjectAltNames", unverified)
		f.forbid(simple && tls.CredentialName != "", "credentialName", unverified)
	}
	if tls.CredentialName != "" {
		f.forbid(tls.ClientCertificate+tls.PrivateKey+tls.CaCertificates+tls.CaCrl != "",
			"credentialName", " together with clientCertificate, privateKey, caCertificates or caCrl")
	} else if mutual {
		f.need(tls.ClientCertificate != "", "clientCertificate", " in mode MUTUAL, unless credentialName is set")
		f.need(tls.PrivateKey != "", "privateKey", " in mode MUTUAL, unless credentialName is set")
	}
}

func loadBalancer(f field, lb *networking.LoadBalancerSettings) {
	if lb == nil {
		return
	}
	if hash := lb.GetConsistentHash(); hash != nil {
		consistentHash(f.at("consistentHash"), hash)
	}
	duration(f.at("warmup.duration"), lb.Warmup.GetDuration())
	if aggression := lb.Warmup.GetAggression(); aggression != nil && aggression.Value < 1 {
		cannotBe(f.at("warmup.aggression"), aggression.Value, "use 1 or more")
	}
	locality(f.at("localityLbSetting"), lb.LocalityLbSetting)
}

func consistentHash(f field, hash *networking.LoadBalancerSettings_ConsistentHashLB) {
	f.forbid(hash.MinimumRingSize != 0 && hash.HashAlgorithm != nil, //nolint:staticcheck // deprecated, and still validated
		"minimumRingSize", " together with ringHash or maglev")
	size := hash.GetMaglev().GetTableSize()
	if hash.GetMaglev() != nil && size != 1 && (size >= 5000011 || !big.NewInt(int64(size)).ProbablyPrime(0)) {
		cannotBe(f.at("maglev.tableSize"), size, "use a prime below 5000011, such as 65537")
	}
	if cookie := hash.GetHttpCookie(); cookie != nil {
		f := f.at("httpCookie")
		f.need(cookie.Name != "", "name", "")
		names := once[string]{}
		for i, attribute := range cookie.Attributes {
			f.at("attributes").item(i).need(attribute.Name != "", "name", "")
			names.check(f.at("attributes").item(i).at("name"), attribute.Name)
		}
	}
}

var topologyLabels = []string{"topology.kubernetes.io/region", "topology.kubernetes.io/zone", "topology.istio.io/subzone"}

func locality(f field, setting *networking.LocalityLoadBalancerSetting) {
	if setting == nil {
		return
	}
	f.forbid(len(setting.Distribute) > 0 && len(setting.Failover) > 0, "failover", " together with distribute")
	each(f, "failoverPriority", setting.FailoverPriority, func(f field, name string) {
		if len(setting.Failover) > 0 && slices.Contains(topologyLabels, name) {
			cannotBe(f, name, "failover already orders by locality; keep one of the two")
		}
	})
	each(f, "failover", setting.Failover, func(f field, failover *networking.LocalityLoadBalancerSetting_Failover) {
		if failover.From == failover.To || strings.ContainsAny(failover.From+failover.To, "/*") {
			f.refuse(fmt.Sprintf("cannot fail over from %q to %q", failover.From, failover.To),
				"name two different regions, with no zone or wildcard")
		}
	})
	var sources localities
	each(f, "distribute", setting.Distribute, func(f field, distribute *networking.LocalityLoadBalancerSetting_Distribute) {
		sources.add(f.at("from"), distribute.From)
		total := 0
		for to, weight := range sorted(distribute.To) {
			new(localities).add(f.at("to").key(to), to) // targets may overlap
			if total += int(weight); weight < 1 || weight > 100 {
				cannotBe(f.at("to").key(to), weight, "use a weight from 1 to 100")
			}
		}
		if total != 100 {
			f.at("to").refuse(fmt.Sprintf("the weights add up to %d", total), "make them add up to 100")
		}
	})
}

// localities are patterns of which none may fall within an earlier one.
type localities []string

func (earlier *localities) add(f field, pattern string) {
	parts := strings.SplitN(pattern, "/", 3)
	if slices.Contains(parts, "") || strings.Contains(strings.TrimSuffix(pattern, "*"), "*") {
		f.refuse(fmt.Sprintf("%q is not a locality", pattern), "write region/zone/subzone, or end it early with *")
		return
	}
	prefix := strings.TrimSuffix(pattern+"/", "*/")
	if slices.ContainsFunc(*earlier, func(wider string) bool { return strings.HasPrefix(prefix, wider) }) {
		f.refuse(fmt.Sprintf("locality %q is already covered by another", pattern), "remove one of them")
	}
	*earlier = append(*earlier, prefix)
}
