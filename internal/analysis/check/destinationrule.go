package check

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/base/finding"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

func destinationRule(o *resource.Object) *networking.DestinationRule {
	return resource.Spec[*networking.DestinationRule](o)
}

func (p *pass) ruleHost() string {
	return mesh.Qualify(p.c, destinationRule(p.o).GetHost(), p.o.Namespace)
}

// ruleReach asks whether any proxy applies a DestinationRule.
func ruleReach(p *pass) {
	host, at := p.ruleHost(), p.o.At("spec.host")
	services := mesh.ServicesNamed(p.c, host)
	if hostKey(host) == anyWildcard {
		return
	}
	if len(services) == 0 {
		meant, sure := missingHost(p.c, host, p.o.Namespace)
		p.report(finding.DestinationRuleUnused, at, "no Service or ServiceEntry has the host %s", host).istio("IST0174").
			so("the rule applies to nothing").fix("name a service by its full host, or add a ServiceEntry").suggest(meant).ifSure(sure)
		return
	}
	service := services[0]
	if service.ExternalName != "" {
		p.report(finding.DestinationRuleUnused, at, "%s is only an alias for %s, and rules go by the real host", host, service.ExternalName).
			see(nameOf(service.Object), "the ExternalName Service").fix("write %s", service.ExternalName)
		return
	}
	p.selectsServer(service)
	clients := slices.Concat(routers.Get(p.c, struct{}{}), sidecarsFor(p.c, host, destinationRule(p.o).GetExportTo()...))
	applies := func(w *mesh.Workload) bool {
		rule := mesh.RuleFor(p.c, caller{Workload: w}.client(p.c), service.ServiceID)
		return rule != nil && slices.Contains(rule.Merged, p.o.Ref)
	}
	if len(services) == 1 && len(mesh.Selector(p.o)) == 0 && p.o.Namespace != service.Namespace && p.o.Namespace != rootNamespace(p.c) && !slices.ContainsFunc(clients, applies) {
		p.report(finding.DestinationRuleUnused, p.o.At("metadata.namespace"), "no proxy looks for rules for %s in namespace %s", host, p.o.Namespace).
			so("a proxy looks in its own namespace, the service's and the root namespace").fix("move the rule to namespace %s", service.Namespace).
			ifSure(namespaceObject(p.c, p.o.Namespace) != nil && len(clients) > 0)
	}
	for _, in := range callsTo(p.c, host) {
		rule := mesh.RuleFor(p.c, in.from.client(p.c), service.ServiceID)
		if rule == nil && in.from.Proxy != "" && len(mesh.Selector(p.o)) == 0 && p.o.Namespace == service.Namespace && in.subset == "" {
			p.report(finding.DestinationRuleUnused, p.o.At("spec.exportTo"), "the rule is not exported to %s, which calls the service", called(in.from.Workload)).
				see(in.at, "the call").fix("add %s to exportTo", in.from.Object.Namespace)
		}
	}
}

// ruleConflicts asks what of a DestinationRule is lost in the merge with older ones.
func ruleConflicts(p *pass) {
	spec, host := destinationRule(p.o), p.ruleHost()
	subsets := map[string]*networking.Subset{}
	origins := map[string]finding.Origin{}
	for _, other := range rulesByHost.Objects(p.c, hostKey(host)) {
		theirs := destinationRule(other)
		if other.Namespace != p.o.Namespace || mesh.Qualify(p.c, theirs.GetHost(), other.Namespace) != host ||
			pairs(mesh.Selector(other)) != pairs(mesh.Selector(p.o)) || !slices.Equal(distinct(theirs.GetExportTo()), distinct(spec.GetExportTo())) {
			continue
		}
		if other != p.o && theirs.GetTrafficPolicy() != nil && spec.GetTrafficPolicy() != nil && !proto.Equal(theirs.GetTrafficPolicy(), spec.GetTrafficPolicy()) {
			p.report(finding.DestinationRuleConflict, p.o.At("spec.trafficPolicy"), "%s has a trafficPolicy for %s too, and the two do not merge", other.Ref, host).
				so("the one created first wins, and the other is dropped whole").see(other.At("spec.trafficPolicy"), "the other policy").fix("put both in one DestinationRule")
		}
		for i, subset := range theirs.GetSubsets() {
			name, at := subset.GetName(), other.At("spec.subsets[%d].name", i)
			if first := subsets[name]; first == nil {
				subsets[name], origins[name] = subset, at
			} else if other == p.o && !proto.Equal(first, subset) {
				p.report(finding.DestinationRuleConflict, at, "subset %q is defined twice, and only the first counts", name).
					see(origins[name], "the other definition").fix("rename or remove one")
			}
		}
		if other == p.o {
			return
		}
	}
}

// trafficPolicies asks whether each setting of each policy in a DestinationRule can take effect.
func trafficPolicies(p *pass) {
	spec := destinationRule(p.o)
	top := spec.GetTrafficPolicy()
	p.trafficPolicy(top, p.o.At("spec.trafficPolicy"), nil)
	for i, subset := range spec.GetSubsets() {
		own, at := subset.GetTrafficPolicy(), p.o.At("spec.subsets[%d].trafficPolicy", i)
		p.trafficPolicy(own, at, top)
		if pool, wider := own.GetConnectionPool(), top.GetConnectionPool(); pool != nil &&
			(pool.GetTcp() == nil && wider.GetTcp() != nil || pool.GetHttp() == nil && wider.GetHttp() != nil) {
			p.report(finding.PolicyNotInherited, at.At(".connectionPool"), "the subset's connectionPool replaces the rule's whole, tcp and http alike").
				see(p.o.At("spec.trafficPolicy.connectionPool"), "what the subset loses").fix("repeat the other limits in the subset")
		}
	}
}

func (p *pass) trafficPolicy(policy *networking.TrafficPolicy, at finding.Origin, wider *networking.TrafficPolicy) {
	services := mesh.ServicesNamed(p.c, p.ruleHost())
	p.balancer(policy.GetLoadBalancer(), at.At(".loadBalancer"), policy.GetOutlierDetection() != nil || wider.GetOutlierDetection() != nil || wider == nil && p.subsetsDetectOutliers())
	p.ejection(policy.GetOutlierDetection(), at.At(".outlierDetection"))
	p.clientTLS(policy.GetTls(), at.At(".tls"), "IST0128")
	if http := policy.GetConnectionPool().GetHttp(); http != nil && policy.GetConnectionPool().GetTcp() == nil && http.GetIdleTimeout() == nil && len(services) == 1 && p.onlyStreams(services[0]) {
		p.report(finding.TrafficSettingInert, at.At(".connectionPool.http"), "these are limits on requests, and no port of %s is read as HTTP", services[0].Host).
			see(services[0].Ports[0].Origin, "the port is declared %s", services[0].Ports[0].Protocol).fix("set the limits under tcp, or name the port http")
	}
	for i, level := range policy.GetPortLevelSettings() {
		at, number := at.At(".portLevelSettings[%d]", i), level.GetPort().GetNumber()
		p.balancer(level.GetLoadBalancer(), at.At(".loadBalancer"), level.GetOutlierDetection() != nil)
		p.ejection(level.GetOutlierDetection(), at.At(".outlierDetection"))
		p.clientTLS(level.GetTls(), at.At(".tls"), "IST0129")
		if len(services) > 0 && !slices.ContainsFunc(services, func(s *mesh.Service) bool { return slices.Contains(portNumbers(s), number) }) {
			p.report(finding.DestinationRuleUnused, at.At(".port.number"), "%s has no port %d, so these settings apply to nothing", services[0].Host, number).
				see(nameOf(services[0].Object), "the service").fix("use the service's port, not its targetPort: %s", some(portNumbers(services[0]))).
				when(originates(level.GetTls()), finding.Error)
			continue
		}
		p.droppedAtPort(policy, level, at)
	}
}

// ejection asks whether any error counts against an endpoint. Only consecutive5xxErrors is on by default.
func (p *pass) ejection(detection *networking.OutlierDetection, at finding.Origin) {
	all, gateway := detection.GetConsecutive_5XxErrors(), detection.GetConsecutiveGatewayErrors().GetValue()
	switch {
	case all == nil:
	case all.GetValue() == 0 && gateway == 0 && !detection.GetSplitExternalLocalOriginErrors():
		p.report(finding.TrafficSettingInert, at.At(".consecutive5xxErrors"), "0 turns this count off, and no other is on, so no endpoint is ever ejected").
			fix("write 1 to eject at the first error, or set consecutiveGatewayErrors")
	case all.GetValue() > 0 && gateway > all.GetValue():
		p.report(finding.TrafficSettingInert, at.At(".consecutiveGatewayErrors"), "gateway errors count as 5xx too, so an endpoint is ejected after %d and never gets to %d", all.GetValue(), gateway).
			fix("make it lower than consecutive5xxErrors, or set that to 0")
	}
}

func (p *pass) subsetsDetectOutliers() bool {
	return slices.ContainsFunc(destinationRule(p.o).GetSubsets(), func(s *networking.Subset) bool { return s.GetTrafficPolicy().GetOutlierDetection() != nil })
}

// dropped names the settings that a policy has and that the one which replaces it lacks.
func dropped(policy *networking.TrafficPolicy, level *networking.TrafficPolicy_PortTrafficPolicy) []string {
	lost := map[string]bool{
		"connectionPool":   policy.GetConnectionPool() != nil && level.GetConnectionPool() == nil,
		"outlierDetection": policy.GetOutlierDetection() != nil && level.GetOutlierDetection() == nil,
		"loadBalancer":     policy.GetLoadBalancer() != nil && level.GetLoadBalancer() == nil,
		"tls":              originates(policy.GetTls()) && level.GetTls() == nil,
	}
	return where(sortedKeys(lost), func(name string) bool { return lost[name] })
}

func (p *pass) droppedAtPort(policy *networking.TrafficPolicy, level *networking.TrafficPolicy_PortTrafficPolicy, at finding.Origin) {
	lost := dropped(policy, level)
	if len(lost) > 0 {
		p.report(finding.PolicyNotInherited, at, "port %d loses the policy's %s, since port-level settings inherit nothing", level.GetPort().GetNumber(), strings.Join(lost, " and ")).
			fix("repeat them for the port").when(slices.Contains(lost, "tls"), finding.Error).
			when(len(lost) == 1 && lost[0] == "loadBalancer" && policy.GetLoadBalancer().GetConsistentHash() == nil, finding.Info)
	}
}

func (p *pass) balancer(balancer *networking.LoadBalancerSettings, at finding.Origin, detectsOutliers bool) {
	locality := balancer.GetLocalityLbSetting()
	enabled := locality != nil && (locality.GetEnabled() == nil || locality.GetEnabled().GetValue())
	if enabled && len(locality.GetDistribute()) == 0 && !detectsOutliers {
		p.report(finding.TrafficSettingInert, at.At(".localityLbSetting"), "locality failover needs outlierDetection, and this policy has none").
			so("traffic is spread over all localities").fix("add outlierDetection beside loadBalancer")
	}
	if !enabled && len(locality.GetDistribute())+len(locality.GetFailover())+len(locality.GetFailoverPriority()) > 0 {
		p.report(finding.TrafficSettingInert, at.At(".localityLbSetting.enabled"), "locality load balancing is off, so the rules beside this do nothing").
			fix("set enabled to true, or remove the rules")
	}
	hash := balancer.GetConsistentHash()
	if simple := balancer.GetSimple(); balancer.GetWarmup() != nil && (hash != nil || simple == networking.LoadBalancerSettings_RANDOM || simple == networking.LoadBalancerSettings_PASSTHROUGH) {
		p.report(finding.TrafficSettingInert, at.At(".warmup"), "only ROUND_ROBIN and LEAST_REQUEST warm an endpoint up").fix("use one of those")
	}
	for _, s := range mesh.ServicesNamed(p.c, p.ruleHost()) {
		switch {
		case hash == nil || len(s.Ports) == 0:
		case s.Resolution == networking.ServiceEntry_NONE && len(routesTo(p.c, s.Host)) == 0:
			p.report(finding.TrafficSettingInert, at.At(".consistentHash"), "sidecars send traffic for %s to the address that the application chose, so nothing is hashed", s.Host).
				see(nameOf(s.Object), "it is headless, or has resolution NONE").fix("give the service a cluster IP")
		case hash.GetHashKey() != nil && !hash.GetUseSourceIp() && p.onlyStreams(s):
			p.report(finding.TrafficSettingInert, at.At(".consistentHash"), "the hash is of an HTTP attribute, and no port of %s is read as HTTP", s.Host).
				see(s.Ports[0].Origin, "the port is declared %s", s.Ports[0].Protocol).fix("name the port http, or hash with useSourceIp")
		}
	}
}

// onlyStreams reports whether no client reads HTTP in what it sends to a service.
func (p *pass) onlyStreams(s *mesh.Service) bool {
	return len(s.Ports) > 0 && every(s.Ports, func(port mesh.Port) bool { return opaque(port.Protocol) }) && len(httpRoutesTo(p.c, s.Host)) == 0
}

func originates(tls *networking.ClientTLSSettings) bool {
	return tls.GetMode() == networking.ClientTLSSettings_SIMPLE || tls.GetMode() == networking.ClientTLSSettings_MUTUAL
}

func (p *pass) clientTLS(tls *networking.ClientTLSSettings, at finding.Origin, istioCode string) {
	if !originates(tls) {
		return
	}
	name := tls.GetCredentialName()
	if tls.GetCaCertificates() == "" && tls.GetCaCertCredentialName() == "" && (name == "" || len(mesh.Selector(p.o)) == 0) {
		p.report(finding.UnverifiedServer, at.At(".mode"), "no caCertificates are named here to verify the server with").istio(istioCode).
			fix("set caCertificates and subjectAltNames, unless the default roots are what is wanted")
	}
	if name == "" {
		p.clientFiles(tls, at)
		return
	}
	need := credential{name: name, at: at.At(".credentialName"), keyPair: tls.GetMode() == networking.ClientTLSSettings_MUTUAL}
	users := governed(p.c, p.o)
	if len(mesh.Selector(p.o)) == 0 {
		users = nil
		for _, in := range callsTo(p.c, p.ruleHost()) {
			if in.from.server != nil {
				users = append(users, in.from.Workload)
			}
		}
		if len(users) == 0 {
			p.report(finding.CredentialMissing, need.at, "a sidecar gets a Secret only under a DestinationRule with a workloadSelector").istio("").
				so("sidecars set up no TLS at all, and send plain text").fix("add a workloadSelector for the callers, or call through an egress gateway").
				ifSure(len(sidecarsIn.Get(p.c, p.o.Namespace)) > 0 && whole(p.c, p.o.Namespace))
		}
	}
	for _, need.user = range users {
		p.credential(need)
	}
}

// widerRules asks what a service loses of a wildcard rule by having one of its own.
func widerRules(p *pass) {
	host, own := p.ruleHost(), destinationRule(p.o).GetTrafficPolicy()
	if hostKey(host) == anyWildcard || len(rulesByHost.Refs(p.c, host)) > 1 || len(own.GetPortLevelSettings()) > 0 {
		return
	}
	for _, other := range rulesByHost.Objects(p.c, anyWildcard) {
		wider := destinationRule(other)
		if other.Namespace != p.o.Namespace && other.Namespace != rootNamespace(p.c) || len(mesh.Selector(other)) > 0 || !mesh.HostCovers(wider.GetHost(), host) {
			continue
		}
		if lost := slices.DeleteFunc(dropped(wider.GetTrafficPolicy(), asPortLevel(own)), func(name string) bool { return name == "loadBalancer" }); len(lost) > 0 {
			p.report(finding.PolicyNotInherited, p.o.At("spec.host"), "%s loses the %s of the rule for %s, since only the most specific rule applies", host, strings.Join(lost, " and "), wider.GetHost()).
				see(other.At("spec.trafficPolicy"), "the wider policy").fix("repeat them here").when(slices.Contains(lost, "tls"), finding.Error)
		}
	}
}
