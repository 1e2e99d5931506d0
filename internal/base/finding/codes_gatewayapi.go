package finding

// Codes for the Gateway API's objects.
const (
	BackendTLSNotApplied Code = "backend-tls-not-applied"
	DiffersOnIstio       Code = "differs-on-istio"
	GrantMissing         Code = "grant-missing"
	ListenerNotServed    Code = "listener-not-served"
	NotJudged            Code = "not-judged"
	RefusedByNewerCRDs   Code = "refused-by-newer-crds"
	RouteNotAttached     Code = "route-not-attached"
	RuleRefused          Code = "rule-refused"
)

var gatewayAPICodes = []Entry{
	{
		Code: BackendTLSNotApplied, Severity: Error, Class: Inert,
		Summary: "A BackendTLSPolicy does not apply to one of its targets",
		Detail: "The target must be a Service or a ServiceEntry in the policy's namespace, and sectionName the name of " +
			"one of its ports. An older policy for the target wins, as do the TLS settings of a DestinationRule for its host.",
	},
	{
		Code: DiffersOnIstio, Severity: Warning, Class: Risky,
		Summary: "Istio and telltale would treat an object differently",
		Detail: "In check it is about the Gateway API, which telltale follows where istiod 1.29 does not. It is reported for the class " +
			"istio, and for routes and policies on services unless every Gateway is of telltale's class. Suppress it if you run telltale. " +
			"In precheck it is about any object or pod for which a move from Istio changes something.",
	},
	{
		Code: GrantMissing, Severity: Error, Class: Risky,
		Summary: "A reference to another namespace has no ReferenceGrant",
		Detail: "The grant goes in the namespace of the Service, Secret or ConfigMap that is used, and names the kind and the namespace " +
			"of the object that uses it. A ListenerSet needs a grant of its own. A route on a Service needs none.",
	},
	{
		Code: ListenerNotServed, Severity: Error, Class: Inert,
		Summary: "A listener of a Gateway or a ListenerSet is not run",
		Detail: "It is refused, or it loses its port or its host name to another. The older Gateway wins, then a Gateway over its " +
			"ListenerSets, then the older ListenerSet, and within one object the first listener by name.",
	},
	{
		Code: NotJudged, Severity: Info, Class: Inert,
		Summary: "An object of the Gateway API is for another controller",
		Detail: "The classes istio and telltale are judged, and so is any whose GatewayClass in the input names one of " +
			"their controllers. No answer takes in what another controller does with its Gateways and routes.",
	},
	{
		Code: RefusedByNewerCRDs, Severity: Warning, Class: Risky,
		Summary: "The CRDs of the Gateway API 1.4 take this value, and the experimental ones of 1.6 do not",
		Detail:  "The object is served and judged as it is written. Once the CRDs are upgraded, it can no longer be applied.",
	},
	{
		Code: RouteNotAttached, Severity: Error, Class: Inert,
		Summary: "A route of the Gateway API gets no traffic from a parent that it names",
		Detail: "A listener takes a route if sectionName and port fit it, it allows the route's kind and namespace, and they " +
			"share a host name. By default it allows only its own namespace. A host's traffic goes to the narrowest listener only.",
	},
	{
		Code: RuleRefused, Severity: Error, Class: Risky,
		Summary: "A rule of a route has a filter, a backend or a match that cannot be served",
		Detail: "Requests that would pass such a filter, or reach such a backend, get 500. A rule with a regular expression that is not " +
			"RE2 is left out. The route's other rules are served.",
	},
}
