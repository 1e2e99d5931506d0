package verdict

import (
	"math"
	"regexp"
	"slices"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	templatematchv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/path/match/uri_template/v3"
	templaterewritev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/path/rewrite/uri_template/v3"

	"telltale/internal/base/finding"
	"telltale/internal/envoy/compiled"
)

var routeRules = []*Rule{
	rule("duplicate-domain", finding.EnvoyDuplicate, "A domain twice in a route table, whatever its case; two `*`",
		"Only unique values for domains|Only a single wildcard domain", on(uniqueDomains)),
	rule("route-table", finding.EnvoyInvalidRoute, "A direct response over the table's limit; a cluster specifier plugin that it lacks",
		"response body size|Unknown cluster specifier plugin", on(tableLimits), on(noteTableUse)),
	rule("rewrite", finding.EnvoyInvalidRoute, "Two kinds of path rewrite, or one that does not suit the match",
		"Specify only one of|Cannot use prefix_rewrite|path_match_policy|unable to use|[Mm]ismatch", on(rewrites)),
	rule("path-template", finding.EnvoyInvalidRoute, "A URI template that does not parse",
		"path_template|path_rewrite_policy", on(matchTemplate), on(rewriteTemplate)),
	rule("weights", finding.EnvoyInvalidRoute, "Weights that are missing, sum to 0 or overflow; a weighted cluster with no name",
		"[Ss]um of weights|At least one of name or cluster_header|Only one of name or cluster_header|missing", on(weights)),
	rule("retry-interval", finding.EnvoyInvalidRoute, "A retry's `max_interval` below its `base_interval`",
		"max_interval must", on(routeBackOff), on(backOff)),
	rule("route-part", finding.EnvoyInvalidRoute,
		"A mirror, upgrade, virtual cluster or host that lacks a part, or has two that exclude each other",
		"cluster_header|Non-CONNECT|virtual clusters must|Cannot set both", on(mirrorTarget), on(connectUpgrade), on(virtualCluster),
		on(hostRoutes)),
}

func eachRoute(t *routev3.RouteConfiguration, visit func(path string, r *routev3.Route)) {
	for i, host := range t.GetVirtualHosts() {
		for j, r := range host.GetRoutes() {
			visit(compiled.Index("virtual_hosts", i)+"."+compiled.Index("routes", j), r)
		}
	}
}

func uniqueDomains(w *walk, t *routev3.RouteConfiguration) {
	type place struct{ host, domain int }
	path := func(p place) string {
		return compiled.Index("virtual_hosts", p.host) + "." + compiled.Index("domains", p.domain)
	}
	hosts, seen := t.GetVirtualHosts(), map[string]place{}
	for i, host := range hosts {
		for j, domain := range host.GetDomains() {
			key := strings.ToLower(domain)
			if first, ok := seen[key]; ok {
				w.reject(path(place{i, j}), "the domain %q of virtual host %q is already a domain of %q",
					domain, host.GetName(), hosts[first.host].GetName()).
					with(path(first)).fix("use each domain once, or change the existing virtual host with MERGE")
				continue
			}
			seen[key] = place{i, j}
		}
	}
}

func noteTableUse(w *walk, r *routev3.Route) {
	_, plugin := r.GetRoute().GetClusterSpecifier().(*routev3.RouteAction_ClusterSpecifierPlugin)
	w.readsTable = w.readsTable || plugin || r.GetDirectResponse().GetBody() != nil
}

func tableLimits(w *walk, t *routev3.RouteConfiguration) {
	limit := uint32(4096)
	if l := t.GetMaxDirectResponseBodySizeBytes(); l != nil {
		limit = l.GetValue()
	}
	validated := w.under("route_config") && w.slot == networkFilter
	if v := t.GetValidateClusters(); v != nil {
		validated = v.GetValue()
	}
	eachRoute(t, func(path string, r *routev3.Route) {
		if body, _ := inline(r.GetDirectResponse().GetBody()); len(body) > int(limit) && limit > 0 {
			w.reject(path+".direct_response.body", "the body has %d bytes, and the route table allows %d", len(body), limit).
				with("max_direct_response_body_size_bytes").fix("shorten it, or raise max_direct_response_body_size_bytes")
		}
		if plugin, ok := r.GetRoute().GetClusterSpecifier().(*routev3.RouteAction_ClusterSpecifierPlugin); ok &&
			!slices.ContainsFunc(t.GetClusterSpecifierPlugins(), func(p *routev3.ClusterSpecifierPlugin) bool {
				return p.GetExtension().GetName() == plugin.ClusterSpecifierPlugin
			}) {
			w.reject(path+".route.cluster_specifier_plugin", "the route table has no cluster specifier plugin %q",
				plugin.ClusterSpecifierPlugin)
		}
		if validated {
			w.needClusters(path+".route", r.GetRoute())
		}
	})
}

// needClusters records the clusters for ReferencesOf.
func (w *walk) needClusters(path string, r *routev3.RouteAction) {
	need := func(field, name string) {
		w.needCluster(path+"."+field, name)
	}
	need("cluster", r.GetCluster())
	for i, c := range r.GetWeightedClusters().GetClusters() {
		need("weighted_clusters."+compiled.Index("clusters", i)+".name", c.GetName())
	}
	for i, m := range r.GetRequestMirrorPolicies() {
		need(compiled.Index("request_mirror_policies", i)+".cluster", m.GetCluster())
	}
}

func rewrites(w *walk, r *routev3.Route) {
	action, template := r.GetRoute(), r.GetMatch().GetPathMatchPolicy()
	w.atMostOne(
		option{"route.prefix_rewrite", action.GetPrefixRewrite() != ""}, option{"route.regex_rewrite", action.GetRegexRewrite() != nil},
		option{"route.path_rewrite_policy", action.GetPathRewritePolicy() != nil},
		option{"route.path_rewrite", action.GetPathRewrite() != ""})
	w.needs(option{"route.path_rewrite_policy", action.GetPathRewritePolicy() != nil}, option{"match.path_match_policy", template != nil})
	if template == nil {
		return
	}
	w.atMostOne(option{"match.path_match_policy", true}, option{"route.prefix_rewrite", action.GetPrefixRewrite() != ""})
	if r.GetRedirect().GetPrefixRewrite() != "" {
		w.rejectUpstream("redirect.prefix_rewrite", "prefix_rewrite cannot be used with path_match_policy").with("match.path_match_policy")
	}
	match := unpack[*templatematchv3.UriTemplateMatchConfig](template.GetTypedConfig())
	rewrite := unpack[*templaterewritev3.UriTemplateRewriteConfig](action.GetPathRewritePolicy().GetTypedConfig())
	for _, variable := range templateVariable.FindAllStringSubmatch(rewrite.GetPathTemplateRewrite(), -1) {
		t := match.GetPathTemplate()
		defined := strings.Contains(t, "{"+variable[1]+"}") || strings.Contains(t, "{"+variable[1]+"=")
		if match != nil && !defined {
			w.reject("route.path_rewrite_policy", "the match has no variable %q", variable[1]).with("match.path_match_policy")
		}
	}
}

const templateLiteral = `[a-zA-Z0-9._~%!$&'()+,;:@=-]`

var (
	templateVariable = regexp.MustCompile(`\{([^{}=]*)(=[^{}]*)?\}`)
	// These pass some templates that Envoy refuses, and must refuse none that it takes.
	matchTemplateSyntax   = regexp.MustCompile(`^/(` + templateLiteral + `|[/*]|\{[a-zA-Z]\w*(=(` + templateLiteral + `|[/*])+)?\})*$`)
	rewriteTemplateSyntax = regexp.MustCompile(`^/(` + templateLiteral + `|[/*]|\{[a-zA-Z]\w*\})*$`)
)

func matchTemplate(w *walk, m *templatematchv3.UriTemplateMatchConfig) {
	t := m.GetPathTemplate()
	_, afterRest, _ := strings.Cut(t, "**")
	if t != "" && (!matchTemplateSyntax.MatchString(t) || strings.ContainsAny(afterRest, "*{")) {
		w.reject("path_template", "%q is not a valid path template", t).
			fix("start with /, use *, ** or {name} as whole segments, and put ** last")
	}
}

func rewriteTemplate(w *walk, r *templaterewritev3.UriTemplateRewriteConfig) {
	if t := r.GetPathTemplateRewrite(); t != "" && !rewriteTemplateSyntax.MatchString(t) {
		w.reject("path_template_rewrite", "%q is not a valid path rewrite", t).fix("start with /, and write variables as {name}")
	}
}

func weights(w *walk, clusters *routev3.WeightedCluster) {
	var sum uint64
	for i, c := range clusters.GetClusters() {
		path := compiled.Index("clusters", i)
		w.exactlyOne(option{path + ".name", c.GetName() != ""}, option{path + ".cluster_header", c.GetClusterHeader() != ""})
		if c.GetWeight() == nil {
			w.reject(path+".weight", "the weighted cluster has no weight").fix("set weight")
		}
		sum += uint64(c.GetWeight().GetValue())
	}
	if len(clusters.GetClusters()) > 0 && (sum == 0 || sum > math.MaxUint32) {
		w.reject("clusters", "the weights sum to %d", sum).fix("make them sum to between 1 and 4294967295; they need not sum to 100")
	}
}

func routeBackOff(w *walk, b *routev3.RetryPolicy_RetryBackOff) {
	if b.GetMaxInterval() != nil && max(1, millis(b.GetMaxInterval())) < max(1, millis(b.GetBaseInterval())) {
		w.intervalsReversed()
	}
}

func backOff(w *walk, b *corev3.BackoffStrategy) {
	if b.GetMaxInterval() != nil && millis(b.GetMaxInterval()) < millis(b.GetBaseInterval()) {
		w.intervalsReversed()
	}
}

func (w *walk) intervalsReversed() {
	w.reject("max_interval", "max_interval is less than base_interval").with("base_interval").fix("raise max_interval, or leave it out")
}

func mirrorTarget(w *walk, m *routev3.RouteAction_RequestMirrorPolicy) {
	w.exactlyOne(option{"cluster", m.GetCluster() != ""}, option{"cluster_header", m.GetClusterHeader() != ""})
}

func connectUpgrade(w *walk, u *routev3.RouteAction_UpgradeConfig) {
	if kind := upgradeType(u); u.GetConnectConfig() != nil && kind != "connect" && kind != "connect-udp" {
		w.reject("connect_config", "connect_config is only for the upgrade types CONNECT and CONNECT-UDP").with("upgrade_type")
	}
}

func virtualCluster(w *walk, c *routev3.VirtualCluster) {
	if len(c.GetHeaders()) == 0 {
		w.reject("headers", "a virtual cluster needs headers to match").fix("add a header matcher")
	}
}

func hostRoutes(w *walk, h *routev3.VirtualHost) {
	w.atMostOne(option{"routes", len(h.GetRoutes()) > 0}, option{"matcher", h.GetMatcher() != nil})
}

func (w *walk) needCluster(path, name string) {
	if name != "" {
		w.clusters = append(w.clusters, reference{compiled.Join(w.here(), path), name})
	}
}
