package precheck

import (
	"fmt"
	"slices"
	"strings"

	extensions "istio.io/api/extensions/v1alpha1"
	networking "istio.io/api/networking/v1alpha3"
	corev1 "k8s.io/api/core/v1"

	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// This file finds the differences that come from routes, policies, patches and the proxies' settings.

func listenerFilterMerges(_ *input, o *resource.Object) []finding.Origin {
	var found places
	for i, p := range resource.Spec[*networking.EnvoyFilter](o).GetConfigPatches() {
		merges := p.GetPatch().GetOperation() == networking.EnvoyFilter_Patch_MERGE
		found.addIf(merges && p.GetApplyTo() == networking.EnvoyFilter_LISTENER_FILTER, o.At("spec.configPatches[%d].applyTo", i))
	}
	return found
}

func laterFields(_ *input, o *resource.Object) []finding.Origin {
	var found places
	for i, p := range resource.Spec[*networking.EnvoyFilter](o).GetConfigPatches() {
		found.addIf(p.GetPatch().GetOperation().String() == "MERGE_AND_REPLACE_LIST", o.At("spec.configPatches[%d].patch.operation", i))
	}
	for i, route := range resource.Spec[*networking.VirtualService](o).GetHttp() {
		found.addIf(route.GetRedirect().GetPrefixRewrite() != "", o.At("spec.http[%d].redirect.prefixRewrite", i))
	}
	return found
}

func sameChainMatches(_ *input, o *resource.Object) []finding.Origin {
	var found places
	seen := map[string]bool{}
	for i, route := range resource.Spec[*networking.VirtualService](o).GetTls() {
		for j, match := range route.GetMatch() {
			key := fmt.Sprint(match.GetPort(), lists.Distinct(match.GetSniHosts()), match.GetDestinationSubnets(),
				match.GetGateways(), match.GetSourceNamespace(), match.GetSourceLabels())
			found.addIf(seen[key], o.At("spec.tls[%d].match[%d]", i, j))
			seen[key] = true
		}
	}
	firstBind := map[uint32]string{}
	for i, server := range resource.Spec[*networking.Gateway](o).GetServers() {
		port, bind := server.GetPort().GetNumber(), server.GetBind()
		if !mesh.ParseProtocol(server.GetPort().GetProtocol()).IsHTTP() || bind != "" && bind != "0.0.0.0" {
			continue
		}
		if earlier, has := firstBind[port]; has {
			found.addIf(earlier != bind, o.At("spec.servers[%d].port", i))
		} else {
			firstBind[port] = bind
		}
	}
	return found
}

func sidecarHTTPProxyPorts(_ *input, o *resource.Object) []finding.Origin {
	var found places
	for i, egress := range resource.Spec[*networking.Sidecar](o).GetEgress() {
		found.addIf(mesh.ParseProtocol(egress.GetPort().GetProtocol()) == mesh.HTTPProxy, o.At("spec.egress[%d].port.protocol", i))
	}
	if o.Ref == resource.MeshConfigRef {
		found.addIf(resource.MeshConfig(o).GetProxyHttpPort() != 0, o.At("data.mesh.proxyHttpPort"))
	}
	return found
}

func sidecarIngressTLS(_ *input, o *resource.Object) []finding.Origin {
	var found places
	for i, ingress := range resource.Spec[*networking.Sidecar](o).GetIngress() {
		found.addIf(ingress.GetTls() != nil, o.At("spec.ingress[%d].tls", i))
	}
	return found
}

func boundListeners(_ *input, o *resource.Object) []finding.Origin {
	var found places
	for i, egress := range resource.Spec[*networking.Sidecar](o).GetEgress() {
		bound := egress.GetBind() != "" || egress.GetCaptureMode() == networking.CaptureMode_NONE
		found.addIf(bound && egress.GetPort() == nil, o.At("spec.egress[%d]", i))
	}
	return found
}

func dualStackTCPPorts(in *input, o *resource.Object) []finding.Origin {
	var found places
	for i, egress := range resource.Spec[*networking.Sidecar](o).GetEgress() {
		isHeadlessOnPort := func(s *mesh.Service) bool {
			_, has := s.Port(egress.GetPort().GetNumber())
			written := resource.Spec[*corev1.Service](in.lookup(s.Object))
			return has && written != nil && written.Spec.ClusterIP == corev1.ClusterIPNone && len(written.Spec.IPFamilies) > 1
		}
		if egress.GetPort() != nil && !mesh.ParseProtocol(egress.GetPort().GetProtocol()).IsHTTP() {
			found.addIf(slices.ContainsFunc(mesh.AllServices(in.c), isHeadlessOnPort), o.At("spec.egress[%d].port", i))
		}
	}
	return found
}

func meshServers(_ *input, o *resource.Object) []finding.Origin {
	var found places
	for _, l := range mesh.WrittenListeners(o) {
		found.addIf(l.Protocol == mesh.HTTPS && l.TLS.GetMode() == networking.ServerTLSSettings_ISTIO_MUTUAL, l.Origin.At(".tls"))
	}
	return found
}

func ignoredServerTLS(_ *input, o *resource.Object) []finding.Origin {
	var found places
	for i, server := range resource.Spec[*networking.Gateway](o).GetServers() {
		tls, at := server.GetTls(), o.At("spec.servers[%d].tls", i)
		ofMesh := tls.GetMode() == networking.ServerTLSSettings_ISTIO_MUTUAL
		fromSecret := tls.GetCredentialName() != "" || len(tls.GetCredentialNames()) > 0
		found.addIf(len(tls.GetVerifyCertificateHash()) > 0 && !fromSecret, at.At(".verifyCertificateHash"))
		found.addIf(len(tls.GetVerifyCertificateSpki()) > 0 && !fromSecret && !ofMesh, at.At(".verifyCertificateSpki"))
		found.addIf(tls.GetCaCrl() != "" && fromSecret, at.At(".caCrl"))
		found.addIf(tls.GetMinProtocolVersion() != networking.ServerTLSSettings_TLS_AUTO && ofMesh, at.At(".minProtocolVersion"))
	}
	return found
}

// portPolicy is what a DestinationRule's policy and its settings for a port have in common.
type portPolicy interface {
	GetTls() *networking.ClientTLSSettings
	GetLoadBalancer() *networking.LoadBalancerSettings
	GetConnectionPool() *networking.ConnectionPoolSettings
}

// eachPolicy visits the policies of a DestinationRule, its subsets and their ports.
func eachPolicy(o *resource.Object, visit func(portPolicy, finding.Origin)) {
	rule := resource.Spec[*networking.DestinationRule](o)
	if rule == nil {
		return
	}
	withPorts := func(policy *networking.TrafficPolicy, at finding.Origin) {
		visit(policy, at)
		for i, port := range policy.GetPortLevelSettings() {
			visit(port, at.At(".portLevelSettings[%d]", i))
		}
	}
	withPorts(rule.GetTrafficPolicy(), o.At("spec.trafficPolicy"))
	for i, subset := range rule.GetSubsets() {
		withPorts(subset.GetTrafficPolicy(), o.At("spec.subsets[%d].trafficPolicy", i))
	}
}

func sdsCredentials(_ *input, o *resource.Object) []finding.Origin {
	var found places
	for i, server := range resource.Spec[*networking.Gateway](o).GetServers() {
		found.addIf(strings.HasPrefix(server.GetTls().GetCredentialName(), "sds://"), o.At("spec.servers[%d].tls.credentialName", i))
	}
	eachPolicy(o, func(p portPolicy, at finding.Origin) {
		found.addIf(strings.HasPrefix(p.GetTls().GetCredentialName(), "sds://"), at.At(".tls.credentialName"))
	})
	return found
}

func headerCaseWithClientProtocol(in *input, o *resource.Object) []finding.Origin {
	var found places
	eachPolicy(o, func(p portPolicy, at finding.Origin) {
		found.addIf(p.GetConnectionPool().GetHttp().GetUseClientProtocol() && in.preservesHeaderCase(),
			at.At(".connectionPool.http.useClientProtocol"))
	})
	return found
}

func proxylessPolicies(in *input, o *resource.Object) []finding.Origin {
	var found places
	eachPolicy(o, func(p portPolicy, at finding.Origin) {
		found.addIf(p.GetLoadBalancer().GetConsistentHash().GetMaglev() != nil && in.hasProxyless(),
			at.At(".loadBalancer.consistentHash.maglev"))
		found.addIf(len(p.GetTls().GetSubjectAltNames()) > 0 && in.hasProxyless(), at.At(".tls.subjectAltNames"))
	})
	return found
}

func proxylessClients(in *input, o *resource.Object) []finding.Origin {
	var found places
	found.addIf(in.workload[o.Ref] != nil && in.workload[o.Ref].Proxy == mesh.Proxyless, o.AtName())
	return found
}

func clientCertDetails(in *input, o *resource.Object) []finding.Origin {
	w := in.workload[o.Ref]
	if w == nil || w.Proxy != mesh.Router || mesh.ProxyOf(in.c, w).Config.GetProxyHeaders().GetSetCurrentClientCertDetails() == nil {
		return nil
	}
	return []finding.Origin{o.AtName()}
}

func repeatedPrincipalConditions(in *input, o *resource.Object) []finding.Origin {
	if o.Kind != resource.AuthorizationPolicy || len(mesh.Config(in.c).GetTrustDomainAliases()) == 0 {
		return nil
	}
	var found places
	for _, rule := range mesh.AuthzRulesOf(o) {
		onPrincipal := lists.Filter(rule.When, func(t mesh.AuthzCondition) bool { return t.Key == mesh.KeyPrincipal })
		found.addIf(len(onPrincipal) > 0 && len(rule.On(mesh.KeyPrincipal)) > 1, rule.At)
	}
	return found
}

func lightstepProviders(_ *input, o *resource.Object) []finding.Origin {
	if o.Ref != resource.MeshConfigRef {
		return nil
	}
	var found places
	for i, provider := range resource.MeshConfig(o).GetExtensionProviders() {
		isLightstep := provider.GetLightstep() != nil //nolint:staticcheck // deprecated, and still served
		found.addIf(isLightstep, o.At("data.mesh.extensionProviders[%d].lightstep", i))
	}
	return found
}

func severalClaims(_ *input, o *resource.Object) []finding.Origin {
	var found places
	isClaim := func(name string) bool { return strings.HasPrefix(name, "@request.auth.claims") }
	for i, route := range resource.Spec[*networking.VirtualService](o).GetHttp() {
		for j, match := range route.GetMatch() {
			names := slices.Concat(lists.SortedKeys(match.GetHeaders()), lists.SortedKeys(match.GetWithoutHeaders()))
			found.addIf(len(lists.Filter(names, isClaim)) > 1, o.At("spec.http[%d].match[%d]", i, j))
		}
	}
	return found
}

func mixedSourceNamespaces(in *input, o *resource.Object) []finding.Origin {
	var found places
	for i, route := range resource.Spec[*networking.VirtualService](o).GetHttp() {
		sources := lists.Distinct(lists.Map(route.GetMatch(), (*networking.HTTPMatchRequest).GetSourceNamespace))
		mixed := len(sources) > 1 && slices.Contains(sources, "")
		found.addIf(mixed && len(mesh.RefsOfKind(in.c, resource.Sidecar)) > 0, o.At("spec.http[%d].match", i))
	}
	return found
}

func alwaysPulled(_ *input, o *resource.Object) []finding.Origin {
	plugin := resource.Spec[*extensions.WasmPlugin](o)
	var found places
	found.addIf(plugin.GetImagePullPolicy() == extensions.PullPolicy_Always, o.At("spec.imagePullPolicy"))
	found.addIf(plugin.GetImagePullPolicy() == extensions.PullPolicy_UNSPECIFIED_POLICY && strings.HasSuffix(plugin.GetUrl(), ":latest"),
		o.At("spec.url"))
	return found
}
