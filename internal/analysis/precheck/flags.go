package precheck

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/model/implied"
	"telltale/internal/model/mesh"
)

// This file judges istiod's environment flags. Their names and defaults are those that `pilot-discovery collateral` 1.29.6 prints.

// ownBusiness are the prefixes of the variables that say where istiod runs or tune it, and change no proxy's config.
var ownBusiness = strings.Fields(`
	REVISION POD_NAME SERVICE_ACCOUNT KUBECONFIG PLATFORM JWT_POLICY ISTIOD_ADDR CA_TRUSTED_NODE_ACCOUNTS GOMEMLIMIT GOMAXPROCS GOGC
	INJECTION_WEBHOOK_CONFIG_NAME VALIDATION_WEBHOOK_CONFIG_NAME ENABLE_LEADER_ELECTION ENABLE_DEBUG_ DEBUG_ENDPOINT_ MUTEX_PROFILE_
	ENABLE_LAZY_SIDECAR_EVALUATION ENABLE_VTPROTOBUF GRPC_KEEPALIVE_ ISTIO_DELTA_XDS ISTIO_ENABLE_CONTROLLER_QUEUE_METRICS ISTIO_GPRC_
	ISTIO_KUBE_CLIENT_CONTENT_TYPE PILOT_ANALYSIS_INTERVAL PILOT_CONVERT_SIDECAR_SCOPE_CONCURRENCY PILOT_DEBOUNCE_ PILOT_ENABLE_ANALYSIS
	PILOT_ENABLE_CDS_CACHE PILOT_ENABLE_EDS_DEBOUNCE PILOT_ENABLE_RDS_CACHE PILOT_ENABLE_XDS_CACHE PILOT_ENVOY_FILTER_STATS
	PILOT_MAX_REQUESTS_PER_SECOND PILOT_PUSH_THROTTLE PILOT_STATUS_ PILOT_XDS_CACHE_`)

var onByDefault = strings.Fields(`
	DISABLE_SHADOW_HOST_SUFFIX DISABLE_TRACK_REMAINING_CB_METRICS ENABLE_100_CONTINUE_HEADERS ENABLE_CA_SERVER
	ENABLE_ENHANCED_DESTINATIONRULE_MERGE ENABLE_GATEWAY_API_MANUAL_DEPLOYMENT ENABLE_MULTICLUSTER_HEADLESS
	ENABLE_SELECTOR_BASED_K8S_GATEWAY_POLICY INJECT_ENABLED ISTIO_WORKLOAD_ENTRY_VALIDATE_IDENTITY PILOT_ENABLE_ABSOLUTE_FQDN_VHOST_DOMAIN
	PILOT_ENABLE_ALPN_FILTER PILOT_ENABLE_CA_CRL PILOT_ENABLE_CROSS_CLUSTER_WORKLOAD_ENTRY PILOT_ENABLE_GATEWAY_API
	PILOT_ENABLE_GATEWAY_API_COPY_LABELS_ANNOTATIONS PILOT_ENABLE_GATEWAY_API_DEPLOYMENT_CONTROLLER
	PILOT_ENABLE_GATEWAY_API_GATEWAYCLASS_CONTROLLER PILOT_ENABLE_GATEWAY_API_STATUS PILOT_ENABLE_IP_AUTOALLOCATE
	PILOT_ENABLE_K8S_SELECT_WORKLOAD_ENTRIES PILOT_ENABLE_METADATA_EXCHANGE PILOT_ENABLE_MONGO_FILTER
	PILOT_ENABLE_ROUTE_COLLAPSE_OPTIMIZATION PILOT_ENABLE_SERVICEENTRY_SELECT_PODS PILOT_ENABLE_TELEMETRY_LABEL
	PILOT_ENABLE_WORKLOAD_ENTRY_AUTOREGISTRATION PILOT_ENABLE_WORKLOAD_ENTRY_HEALTHCHECKS PILOT_ENABLE_XDS_IDENTITY_CHECK
	PILOT_ENDPOINT_TELEMETRY_LABEL PILOT_MULTI_NETWORK_DISCOVER_GATEWAY_API PILOT_SPAWN_UPSTREAM_SPAN_FOR_GATEWAY
	PILOT_UNIFIED_SIDECAR_SCOPE PREFER_DESTINATIONRULE_TLS_FOR_EXTERNAL_SERVICES RESOLVE_HOSTNAME_GATEWAYS XDS_AUTH`)

var offByDefault = strings.Fields(`
	AMBIENT_ENABLE_MULTI_NETWORK ENABLE_CLUSTER_TRUST_BUNDLE_API ENABLE_GATEWAY_API_INFERENCE_EXTENSION ENABLE_HCM_INTERNAL_NETWORKS
	ENABLE_INGRESS_WAYPOINT_ROUTING ENABLE_LOCALITY_WEIGHTED_LB_CONFIG ENABLE_MCS_AUTO_EXPORT ENABLE_MCS_CLUSTER_LOCAL ENABLE_MCS_HOST
	ENABLE_MCS_SERVICE_DISCOVERY ENABLE_PROXY_FIND_POD_BY_IP ENABLE_WILDCARD_HOST_SERVICE_ENTRIES_FOR_TLS EXTERNAL_ISTIOD
	ISTIO_ENABLE_IPV4_OUTBOUND_LISTENER_FOR_IPV6_CLUSTERS ISTIO_MULTIROOT_MESH JWKS_RESOLVER_INSECURE_SKIP_VERIFY
	LABEL_CANONICAL_SERVICES_FOR_MESH_EXTERNAL_SERVICE_ENTRIES LOCAL_CLUSTER_SECRET_WATCHER
	PILOT_ALLOW_SIDECAR_SERVICE_INBOUND_LISTENER_MERGE PILOT_DISABLE_MX_ALPN PILOT_ENABLE_AGENTGATEWAY PILOT_ENABLE_AMBIENT
	PILOT_ENABLE_AMBIENT_WAYPOINTS PILOT_ENABLE_EDS_FOR_HEADLESS_SERVICES PILOT_ENABLE_MYSQL_FILTER PILOT_ENABLE_NODE_UNTAINT_CONTROLLERS
	PILOT_ENABLE_PERSISTENT_SESSION_FILTER PILOT_ENABLE_QUIC_LISTENERS PILOT_ENABLE_REDIS_FILTER PILOT_ENABLE_SENDING_HBONE
	PILOT_ENABLE_SIDECAR_LISTENING_HBONE PILOT_FILTER_GATEWAY_CLUSTER_CONFIG PILOT_HTTP10 PILOT_JWT_ENABLE_REMOTE_JWKS
	PILOT_PREFER_SENDING_HBONE PILOT_SCOPE_GATEWAY_TO_NAMESPACE PILOT_SEND_UNHEALTHY_ENDPOINTS PILOT_SIDECAR_USE_REMOTE_ADDRESS
	PILOT_SKIP_VALIDATE_TRUST_DOMAIN UNSAFE_ENABLE_ADMIN_ENDPOINTS USE_CACERTS_FOR_SELF_SIGNED_CA USE_REMOTE_CERTS XDS_AUTH_PLAINTEXT`)

// alwaysOn are off by default in istiod. What that changes is reported at the objects that it concerns.
var alwaysOn = []string{"ISTIO_DUAL_STACK", alphaGatewayFlag, sidecarTLSFlag}

const alphaGatewayFlag, sidecarTLSFlag = "PILOT_ENABLE_ALPHA_GATEWAY_API", "ENABLE_TLS_ON_SIDECAR_INGRESS"

// switchedOn reports whether a flag is set, and is true wherever it is.
func switchedOn(istiod implied.Istiod, name string) bool {
	written := lists.Filter(istiod.Env, func(flag implied.Setting) bool { return flag.Name == name })
	return len(written) > 0 && !slices.ContainsFunc(written, func(flag implied.Setting) bool {
		on, _ := strconv.ParseBool(strings.TrimSpace(flag.Value))
		return !on
	})
}

// usualValues has, for some other flags, the values with which istiod does what telltale does.
var usualValues = map[string][]string{
	"CLUSTER_ID":                                  {mesh.DefaultClusterID},
	"DEFAULT_WORKLOAD_CERT_TTL":                   {"24h", "24h0m0s"},
	"ENABLE_NATIVE_SIDECARS":                      {"true", "auto"},
	"PILOT_CA_CERT_CONFIGMAP":                     {"istio-ca-root-cert"},
	"PILOT_CERT_PROVIDER":                         {"istiod"},
	"PILOT_GATEWAY_API_CONTROLLER_NAME":           {"istio.io/gateway-controller"},
	"PILOT_GATEWAY_API_DEFAULT_GATEWAYCLASS_NAME": {"istio"},
	"PILOT_IP_AUTOALLOCATE_IPV4_PREFIX":           {"240.240.0.0/16"},
	"PILOT_JWT_ENABLE_REMOTE_JWKS":                {"istiod"},
	"PILOT_TRACE_SAMPLING":                        {"1", "1.0"},
	"TOKEN_AUDIENCES":                             {"istio-ca"},
}

// advice is how much the loss of a setting matters, and what to do about it.
type advice struct {
	severity finding.Severity
	help     string
}

func blocks(help string) advice { return advice{finding.Error, help} }
func warns(help string) advice  { return advice{finding.Warning, help} }

var (
	otherSigner   = blocks("another CA signs here, and telltale signs by itself; give it an intermediate of the same root")
	otherClusters = blocks("this mesh spans clusters, and telltale reads and serves only its own")
	doWithout     = blocks("do without it, or leave what needs it on Istio")
	tryWithout    = warns("take it off istiod first, to see whether anything depends on it")
)

// flagAdvice is for the flags whose loss has a known effect. Any other gets tryWithout.
var flagAdvice = map[string]advice{
	"CLUSTER_ID":                             warns("moved pods' metrics call their cluster " + mesh.DefaultClusterID),
	"COMPLIANCE_POLICY":                      blocks("a moved pod's TLS would not be held to that policy"),
	"ENABLE_CA_SERVER":                       otherSigner,
	"ENABLE_GATEWAY_API_INFERENCE_EXTENSION": doWithout,
	"ENABLE_MCS_HOST":                        otherClusters,
	"ENABLE_MCS_SERVICE_DISCOVERY":           otherClusters,
	"ENABLE_NATIVE_SIDECARS":                 warns("set injection.nativeSidecars=false in telltale's chart"),
	"EXTERNAL_CA":                            otherSigner,
	"EXTERNAL_ISTIOD":                        otherClusters,
	"PILOT_CERT_PROVIDER":                    otherSigner,
	"PILOT_ENABLE_AMBIENT":                   warns("workloads in ambient mode need istiod, and a moved pod calls them in plain text"),
	"PILOT_ENABLE_PERSISTENT_SESSION_FILTER": doWithout,
	"PILOT_ENABLE_QUIC_LISTENERS":            doWithout,
	"PILOT_HTTP10":                           warns(`set ISTIO_META_HTTP10: "1" in the proxyMetadata of the mesh config`),
	"PILOT_SCOPE_GATEWAY_TO_NAMESPACE":       blocks("a Gateway of any namespace would configure a moved gateway"),
	"PILOT_SKIP_VALIDATE_TRUST_DOMAIN":       blocks("a moved pod would refuse other trust domains; list them in trustDomainAliases"),
	"PILOT_TRACE_SAMPLING":                   warns("set the rate in a Telemetry, or in defaultConfig.tracing.sampling of the mesh config"),
	"SHARED_MESH_CONFIG":                     blocks("telltale reads one ConfigMap of mesh config; merge the shared one into it"),
}

// changesNothing reports whether istiod behaves as telltale does with a flag set so.
func changesNothing(flag implied.Setting) bool {
	value := strings.TrimSpace(flag.Value)
	on, notBoolean := strconv.ParseBool(value)
	isDefault := notBoolean == nil && (on && slices.Contains(onByDefault, flag.Name) || !on && slices.Contains(offByDefault, flag.Name))
	isOwn := slices.ContainsFunc(ownBusiness, func(prefix string) bool { return strings.HasPrefix(flag.Name, prefix) })
	return value == "" || isDefault || isOwn || slices.Contains(alwaysOn, flag.Name) || slices.Contains(usualValues[flag.Name], value)
}

// istiodFlags puts no value in a message, since one may be a password.
func (in *input) istiodFlags(env []implied.Setting) {
	matters := func(flag implied.Setting) bool { return flag.Name == "" || !changesNothing(flag) }
	for _, flag := range lists.FirstOfEach(lists.Filter(env, matters), func(s implied.Setting) string { return s.Name }) {
		if flag.Name == "" {
			in.reportInstallation(flag.Origin, warns("look there for any that is not at its default"),
				"istiod may get flags from here, and telltale has none of istiod's flags")
		} else {
			in.reportInstallation(flag.Origin, cmp.Or(flagAdvice[flag.Name], tryWithout),
				"telltale does not have istiod's flag %s, and behaves as istiod does without it", flag.Name)
		}
	}
}
