package precheck

import (
	"path"
	"regexp"
	"slices"
	"strings"

	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/model/implied"
	"telltale/internal/model/mesh"
)

// This file judges the values of istiod's chart. telltale reads none of them, so whatever one does to a pod is lost when that moves.

// chartValue is one whose loss matters.
type chartValue struct {
	path string
	// harmless holds for the values with which Istio does what telltale does. If it is nil, only an empty one is harmless.
	harmless func(value string) bool
	// says is what a move changes. Of the values that say the same, only the first is reported.
	says string
	advice
}

func is(values ...string) func(string) bool {
	return func(value string) bool { return slices.Contains(values, value) }
}

func isNot(values ...string) func(string) bool {
	return func(value string) bool { return !slices.Contains(values, value) }
}

func isIstiosImage(image string) bool { return strings.HasPrefix(path.Base(image), "proxyv2") }

func isBuiltIn(template string) bool { return template == "sidecar" || template == "gateway" }

// capture is a value that is the default of an annotation.
func capture(name, annotation string, harmless func(string) bool) chartValue {
	return chartValue{"global.proxy." + name, harmless, "what is captured no longer follows " + name,
		blocks("write it on the pod templates as traffic.sidecar.istio.io/" + annotation + ", and then take it off istiod")}
}

const (
	otherPods       = "other pods may get a proxy than do now"
	usualResources  = "the proxy gets Istio's default requests and limits"
	ownSigner       = "the proxy gets its certificate from telltale"
	ownCluster      = "a moved pod finds no service of another cluster or network"
	privilegedInit  = "an injected pod gets a privileged istio-init, unless telltale's own CNI plugin is on"
	notForOpenShift = "the proxy runs as user 1337, which OpenShift does not allow by default"
)

var (
	noTemplates   = blocks("move what the template adds into the pod's own spec, its annotations or a mutating policy")
	useParameters = warns("move what the template adds into gatewayAPI.defaults in telltale's chart, or the Gateway's parameters")
	labelPods     = warns("say it with the label " + mesh.InjectLabel + " on the pods, or with a label on their namespace")
	copyResources = warns("copy them to injection.resources in telltale's chart")
	enableCNI     = warns("set cni.enabled in telltale's chart")
	openShift     = blocks("telltale has not been run on OpenShift; try it on a cluster of no value first")
	ownContainer  = warns("write it in a container named istio-proxy, with image: auto, in each pod template")
)

var chartValues = []chartValue{
	capture("includeIPRanges", "includeOutboundIPRanges", is("*")),
	capture("excludeIPRanges", "excludeOutboundIPRanges", nil),
	capture("includeInboundPorts", "includeInboundPorts", is("*")),
	capture("excludeInboundPorts", "excludeInboundPorts", nil),
	capture("includeOutboundPorts", "includeOutboundPorts", nil),
	capture("excludeOutboundPorts", "excludeOutboundPorts", nil),
	{"cni.enabled", is("false"), privilegedInit, enableCNI},
	{"istio_cni.enabled", is("false"), privilegedInit, enableCNI},
	{"global.nativeNftables", is("false"), "traffic is captured with iptables", warns("make sure that the nodes have it")},

	{"sidecarInjectorWebhook.templates.sidecar", isStock, "your own template for sidecars is not used", noTemplates},
	{"sidecarInjectorWebhook.templates.gateway", isStock, "your own template for gateways is not used", noTemplates},
	{"sidecarInjectorWebhook.templates.kube-gateway", isStock, "a Gateway that it deploys is not made from your template", useParameters},
	{"sidecarInjectorWebhook.defaultTemplates[]", isBuiltIn, "pods no longer get this injection template", noTemplates},
	{"sidecarInjectorWebhook.neverInjectSelector", nil, "the pods that neverInjectSelector matches get a proxy", labelPods},
	{"sidecarInjectorWebhook.alwaysInjectSelector", nil, otherPods, labelPods},
	{"sidecarInjectorWebhook.enableNamespacesByDefault", is("false"), "a namespace with no label gets no proxies", labelPods},
	{"global.proxy.autoInject", is("enabled"), "every pod of a labelled namespace gets a proxy, unless it opts out", labelPods},
	{"sidecarInjectorWebhook.injectedAnnotations", nil, "pods no longer get these annotations", warns("write them on the pod templates")},
	{"sidecarInjectorWebhook.rewriteAppHTTPProbe", is("true"), "probes are rewritten",
		warns(`annotate the pods with sidecar.istio.io/rewriteAppHTTPProbers: "false"`)},

	{"global.proxy.image", isIstiosImage, "the proxy is stock Envoy, without what your image adds", warns("build your image on telltale's")},
	{"global.imagePullSecrets", nil, "a pod pulls the proxy's image with only its own pull secrets",
		warns("add these to the pods or their service accounts")},
	{"global.proxy.resources.requests.cpu", is("100m"), usualResources, copyResources},
	{"global.proxy.resources.requests.memory", is("128Mi"), usualResources, copyResources},
	{"global.proxy.resources.limits.cpu", is("2000m", "2"), usualResources, copyResources},
	{"global.proxy.resources.limits.memory", is("1024Mi", "1Gi"), usualResources, copyResources},
	{"global.proxy.lifecycle", nil, "the proxy does not get these hooks", ownContainer},
	{"global.proxy.privileged", is("false"), "the proxy is not privileged", ownContainer},
	{"global.proxy.statusPort", is("15020"), "the agent listens on port 15020",
		warns("annotate the pods with status.sidecar.istio.io/port")},
	{"global.proxy.clusterDomain", is("cluster.local"), "services end in cluster.local",
		warns("set clusterDomain in telltale's chart, and give --domain to its commands")},
	{"jwksResolverExtraRootCA", nil, "the keys of an issuer under this CA cannot be fetched",
		warns("copy it to jwksCA in telltale's chart")},
	{"compatibilityVersion", nil, "proxies behave as in Istio " + mesh.DefaultIstioVersion, tryWithout},

	{"global.caAddress", nil, ownSigner, otherSigner},
	{"global.mountMtlsCerts", is("false"), ownSigner, otherSigner},
	{"profile", isNot("remote"), ownCluster, otherClusters},
	{"istiodRemote.enabled", is("false"), ownCluster, otherClusters},
	{"global.remotePilotAddress", nil, ownCluster, otherClusters},
	{"global.meshNetworks", nil, ownCluster, otherClusters},
	{"global.network", nil, "every endpoint is taken to be directly reachable", warns("make sure that no workload is on another network")},
	{"profile", isNot("openshift", "openshift-ambient"), notForOpenShift, openShift},
	{"global.platform", isNot("openshift"), notForOpenShift, openShift},
	{"platform", isNot("openshift"), notForOpenShift, openShift},
}

func (in *input) chartValues(written []implied.Setting) {
	type loss struct {
		chartValue
		implied.Setting
	}
	var losses []loss
	for _, v := range chartValues {
		for _, s := range written {
			lost := s.Name == v.path && (v.harmless == nil || !v.harmless(s.Value))
			if lost && (v.says != privilegedInit || !in.ownCNI) {
				losses = append(losses, loss{v, s})
			}
		}
	}
	for _, l := range lists.FirstOfEach(losses, func(l loss) string { return l.says }) {
		in.reportInstallation(l.Origin, l.advice,
			"telltale does not read istiod's value %s, so %s", strings.TrimSuffix(l.path, "[]"), l.says)
	}
}

var (
	spaceInKey      = regexp.MustCompile(`\x{a0}[^.]*$`)
	spaceAfterColon = regexp.MustCompile(`^[\w./-]+:\x{a0}`)
)

// brokenKeys finds what looks like a key and its value, and is valid YAML that says something else. No schema would catch it.
func (in *input) brokenKeys(written []implied.Setting) {
	for _, s := range written {
		if spaceInKey.MatchString(s.Name) || spaceAfterColon.MatchString(s.Value) {
			in.countEverywhere(in.report(finding.UnreadableInput, s.Origin,
				"a no-break space (U+00A0) beside a key keeps this value of istiod's from being read").
				Help("replace it with a plain space").As(finding.Error))
		}
	}
}
