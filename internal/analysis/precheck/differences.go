package precheck

import (
	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/model/implied"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// difference is one case of docs/differences.md. A test keeps the page and the table in step.
type difference struct {
	// doc is how the case begins on the page.
	doc string
	// says is what a move changes.
	says string
	// find returns the places in an object that bring the case about. It may return some where the difference does not show.
	// It is nil if check reports the case, under the code byCheck, or if the case holds for any mesh.
	find    finder
	byCheck finding.Code
	// unlessFlag is one of istiod's with which it does the same. sameTraffic is set if only the text of the proxy's config differs.
	unlessFlag  string
	sameTraffic bool
}

type finder func(*input, *resource.Object) []finding.Origin

var differences = []difference{
	{doc: "An edit that Envoy would refuse", says: "an edit that Envoy would refuse is held, not sent"},
	{doc: "A route applied before its subset", says: "a route applied before its subset is held for a grace period"},
	{doc: "An unknown field or a repeated key", byCheck: finding.InvalidResource},
	{doc: "An EnvoyFilter MERGE of one config type", byCheck: finding.PatchOverwritten},
	{doc: "A LISTENER_FILTER MERGE", says: "this merge reaches only the listener filter that it names", find: listenerFilterMerges},
	{doc: "A TCP service on one of the proxy's own ports", says: "this port is one of the proxy's own, and gets no wildcard listener",
		find: proxyPorts},
	{doc: "Routes or servers that come to the same chain match",
		says: "an earlier route or server has the same match, and only it is served",
		find: sameChainMatches},
	{doc: "Through an HTTP proxy port", says: "through this port, a host with no port always means port 80", find: sidecarHTTPProxyPorts},
	{doc: "`preserveHttp1HeaderCase` beside", says: "preserveHttp1HeaderCase is honoured beside useClientProtocol, on sniffed ports too",
		find: headerCaseWithClientProtocol},
	{doc: "Several `source.principal` conditions",
		says: "an aliased principal is listed once in the proxy's config; the same callers match",
		find: repeatedPrincipalConditions, sameTraffic: true},
	{doc: "A `lightstep` tracing provider", says: "this provider is sent OTLP", find: lightstepProviders},
	{doc: "`internalTrafficPolicy: Local`",
		says: "a proxy with no NODE_NAME gets the endpoints on its pod's node, where istiod gives none",
		find: nodeLocalServices},
	{doc: "A ServiceEntry host with capitals", says: "the default route of a host with capitals works, where istiod's names no cluster",
		find: capitalHosts},
	{doc: "A port that only a later ServiceEntry",
		says: "entries for this host differ in exportTo, and a later one's own ports are served",
		find: rivalEntries(differInExport)},
	{doc: "The same where they differ in `resolution`",
		says: "a port that only this entry has gets no listener, where istiod's has no cluster",
		find: portsWithoutCluster},
	{doc: "Two `DNS_ROUND_ROBIN` ServiceEntries", says: "of two DNS_ROUND_ROBIN entries for this host, the oldest's endpoint is used",
		find: rivalEntries(bothRoundRobin)},
	{doc: "A pod selected by several ServiceEntries", says: "a pod that several ServiceEntries select gets the inbound ports of all",
		find: sharedSelections},
	{doc: "A proxy that is no Pod or WorkloadEntry",
		says: "a proxy that is no Pod or WorkloadEntry gets the ports of Services that select it"},
	{doc: "A route to an ExternalName Service", says: "this names another ExternalName Service, and a route follows the chain to its end",
		find: externalNameChains},
	{doc: "`proxyHeaders.setCurrentClientCertDetails`",
		says: "setCurrentClientCertDetails is honoured on gateways too", find: clientCertDetails},
	{doc: "`x-forwarded-client-cert` from a gateway's",
		says: "this server leaves Cert out of x-forwarded-client-cert, and keeps Hash, Subject and URI", find: meshServers},
	{doc: "Sidecar `ingress[].tls`", says: "this TLS is served, where istiod needs a feature flag for it",
		find: sidecarIngressTLS, unlessFlag: sidecarTLSFlag},
	{doc: "Gateway `verifyCertificateHash`", says: "this is enforced, where istiod ignores it, so some clients may be refused",
		find: ignoredServerTLS},
	{doc: "Several JWT claims in one route match",
		says: "the claims of this match are sorted in the proxy's config; the same requests match",
		find: severalClaims, sameTraffic: true},
	{doc: "A WorkloadEntry and a Pod in one locality", says: "this entry and the pods in its locality are one group for load balancing",
		find: entriesBesidePods},
	{doc: "A WasmPlugin's version", says: "the module is pulled again when the spec changes, not on every write", find: alwaysPulled},
	{doc: "Under a Sidecar, an HTTP route with one match",
		says: "under a Sidecar this route's destination is in scope, where istiod gives 503",
		find: mixedSourceNamespaces},
	{doc: "A traffic distribution on a ServiceEntry", says: "this is honoured, where istiod ignores it for DNS", find: distributedByDNS},
	{doc: "A VM's proxy that names no locality", says: "the VM's proxy takes this locality if it names none", find: entryLocalities},
	{doc: "Proxyless gRPC: Maglev", says: "proxyless gRPC clients apply this, where istiod leaves it out", find: proxylessPolicies},
	{doc: "A ServiceEntry with no address", says: "the address allocated to this entry is a hash of its host, unless its status has one",
		find: unaddressedEntries},
	{doc: "On a dual-stack sidecar, a headless Service", says: "a headless Service on this port gets mutual TLS over IPv6 too",
		find: dualStackTCPPorts},
	{doc: "The Gateway API: a BackendTLSPolicy", byCheck: finding.DiffersOnIstio},
	{doc: "The Gateway API: a filter", byCheck: finding.DiffersOnIstio},
	{doc: "Fields of later Istio releases", says: "this takes effect, where istiod 1.29 does not know it", find: laterFields},

	{doc: "ServiceEntries for one host in one namespace",
		says: "entries for this host differ in resolution, and the oldest's stands for all",
		find: rivalEntries(differInResolution)},
	{doc: "Such entries that differ in",
		says: "entries for this host differ in workloadSelector or subjectAltNames; the oldest's names stand",
		find: rivalEntries(differInWorkloads)},
	{doc: "A ServiceEntry with a Service's host", says: "a Service has this host, and only its ports and addresses are served",
		find: hostsOfServices},
	{doc: "Without capture or under a `bind`", says: "on a port that a sniffed service shares here, another service may take the traffic",
		find: boundListeners},
	{doc: "A ServiceEntry port of protocol `HTTP_PROXY`", says: "another service uses this port for HTTP, and its listener may differ",
		find: sharedHTTPProxyPorts},
	{doc: "Proxyless gRPC: a name with no port",
		says: "a proxyless client must name a port, and gets no cluster for a TCP port or an alias",
		find: proxylessClients},
	{doc: "`credentialName: sds://",
		says: "this name is passed on as written, where istiod puts kubernetes:// before it", find: sdsCredentials},
}

func (in *input) differences(istiod implied.Istiod) {
	sought := lists.Filter(differences, func(d difference) bool {
		return d.find != nil && (d.unlessFlag == "" || !switchedOn(istiod, d.unlessFlag))
	})
	for _, o := range in.objects {
		if o.Invalid || !mesh.Discovered(in.c, o.Namespace) {
			continue
		}
		for _, d := range sought {
			for _, at := range d.find(in, o) {
				in.report(finding.DiffersOnIstio, at, "with telltale, %s", d.says).Help("see %q in docs/differences.md", d.doc).
					AsIf(finding.Info, d.sameTraffic)
			}
		}
	}
}

// everywhere lists the differences that no object brings about.
func everywhere() (all []string) {
	for _, d := range differences {
		if d.find == nil && d.byCheck == "" {
			all = append(all, d.says)
		}
	}
	return all
}

// places gathers what a finder returns.
type places []finding.Origin

func (p *places) addIf(holds bool, at finding.Origin) {
	if holds {
		*p = append(*p, at)
	}
}
