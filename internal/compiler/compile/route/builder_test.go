package route_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"github.com/google/go-cmp/cmp"
	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/encoding/protojson"

	"telltale/internal/envoy/compiled"
	"telltale/test/routetest"
)

const (
	toCart = "route: [{destination: {host: cart}}]"
	sticky = `DestinationRule shop/cart {host: cart, subsets: [
		{name: sticky, labels: {v: a}, trafficPolicy: {loadBalancer: {consistentHash: {httpHeaderName: x-user}}}}]}`
)

// Each case is a rule, a part of the Envoy route, and what that part must be.
func TestRules(t *testing.T) {
	for _, c := range []struct{ name, rule, part, want string }{
		{"headers are sorted, and a missing one passes withoutHeaders",
			"match: [{method: {exact: GET}, headers: {b: {}}, withoutHeaders: {a: {prefix: x}}}], " + toCart, "match.headers",
			`[{name: a, stringMatch: {prefix: x}, invertMatch: true, treatMissingHeaderAsEmpty: true}, {name: b, presentMatch: true},
			{name: ":method", stringMatch: {exact: GET}}]`},
		{"query and case", "match: [{uri: {prefix: /a}, ignoreUriCase: true, queryParams: {q: {regex: a+}}}], " + toCart, "match",
			"{prefix: /a, caseSensitive: false, queryParameters: [{name: q, stringMatch: {safeRegex: {regex: a+}}}]}"},
		{"a redirect leaves out the scheme's own port", "redirect: {scheme: https, port: 443, uri: /b, redirectCode: 308}", "redirect",
			"{schemeRedirect: https, pathRedirect: /b, responseCode: PERMANENT_REDIRECT}"},
		{"a redirect keeps the request's port", "redirect: {scheme: https, derivePort: FROM_REQUEST_PORT}", "redirect.portRedirect", "80"},
		{"regex rewrite", `rewrite: {uriRegexRewrite: {match: "^/(a)", rewrite: /b}}, ` + toCart, "route.regexRewrite",
			`{pattern: {regex: "^/(a)"}, substitution: /b}`},
		{"setting Host is a rewrite", "headers: {request: {set: {host: inner}}}, " + toCart, "route.hostRewriteLiteral", "inner"},
		{"set comes before add", "headers: {response: {add: {a: x}, set: {b: z}}}, " + toCart, "responseHeadersToAdd",
			"[{header: {key: b, value: z}, appendAction: OVERWRITE_IF_EXISTS_OR_ADD}, {header: {key: a, value: x}}]"},
		{"no timeout unless asked", toCart, "route.timeout", "0s"},
		{"statuses in retryOn", `retries: {attempts: 3, retryOn: "reset,503", retryIgnorePreviousHosts: false}, ` + toCart,
			"route.retryPolicy",
			`{numRetries: 3, retryOn: "reset,retriable-status-codes", retriableStatusCodes: [503], hostSelectionRetryMaxAttempts: "5"}`},
		{"zero attempts turn retries off", "retries: {attempts: 0}, " + toCart, "route.retryPolicy", "null"},
		{"a subset's hash key", "route: [{destination: {host: cart, subset: sticky}}]", "route.hashPolicy",
			"[{header: {headerName: x-user}}]"},
		{"a sticky route retries on the same host", "route: [{destination: {host: cart, subset: sticky}}]",
			"route.retryPolicy.retryHostPredicate", "null"},
		{"a mirror of nothing is left out",
			"mirrors: [{destination: {host: a}, percentage: {value: 0}}, {destination: {host: b}, percentage: {value: 1.5}}], " + toCart,
			"route.requestMirrorPolicies",
			`[{cluster: "outbound|80||b.shop.svc.cluster.local", runtimeFraction: {defaultValue: {numerator: 15000, denominator: MILLION}},
			traceSampled: false, disableShadowHostSuffixAppend: true}]`},
		{"gRPC abort", "fault: {abort: {grpcStatus: UNAVAILABLE, percentage: {value: 50}}}, " + toCart, "typedPerFilterConfig",
			`{envoy.filters.http.fault: {"@type": type.googleapis.com/envoy.extensions.filters.http.fault.v3.HTTPFault,
			abort: {grpcStatus: 14, percentage: {numerator: 500000, denominator: MILLION}}}}`},
		{"CORS", "corsPolicy: {allowOrigin: [a.com], allowMethods: [GET, PUT], maxAge: 1m}, " + toCart, "typedPerFilterConfig",
			`{envoy.filters.http.cors: {"@type": type.googleapis.com/envoy.extensions.filters.http.cors.v3.CorsPolicy, maxAge: "60",
			allowOriginStringMatch: [{exact: a.com}], allowMethods: "GET,PUT", filterEnabled: {defaultValue: {numerator: 100}},
			forwardNotMatchingPreflights: true}}`},
	} {
		t.Run(c.name, func(t *testing.T) {
			m := routetest.New(t, service("shop/cart", 80), sticky, "VirtualService shop/cart {hosts: [cart], http: [{"+c.rule+"}]}")
			config := compiled.Decode[*routev3.RouteConfiguration](table(m, "shop", "client", "80"))
			if err := config.ValidateAll(); err != nil {
				t.Fatal(err)
			}
			var got, want any
			if err := json.Unmarshal([]byte(protojson.Format(config.VirtualHosts[0].Routes[0])), &got); err != nil {
				t.Fatal(err)
			}
			for field := range strings.SplitSeq(c.part, ".") {
				got = got.(map[string]any)[field]
			}
			if err := yaml.Unmarshal([]byte(c.want), &want); err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(asJSON(t, want), asJSON(t, got)); diff != "" {
				t.Errorf("(-want +got)\n%s", diff)
			}
		})
	}
}

func asJSON(t *testing.T, value any) string {
	text, err := json.MarshalIndent(value, "", " ")
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestBlameGoesToTheObjectThatWroteTheField(t *testing.T) {
	m := routetest.New(t, service("shop/cart", 80), sticky,
		`VirtualService shop/root {hosts: [cart], http: [{match: [{uri: {exact: /x}}, {headers: {a: {regex: a+}}}], `+
			`timeout: 1s, delegate: {name: leaf}}]}`,
		`VirtualService shop/leaf {http: [{match: [{uri: {regex: /y.*}}], directResponse: {status: 200}}, {match: [{uri: {prefix: /b}}],
			route: [
			{destination: {host: none}}, {destination: {host: cart, subset: sticky}, weight: 1, headers: {request: {set: {k: v}}}}]}]}`)
	r := table(m, "shop", "client", "80")
	for path, want := range map[string]string{
		"domains":                                            "root spec.hosts",
		"routes[0].match.safe_regex.regex":                   "leaf spec.http[0].match[0].uri.regex",
		"routes[1].name":                                     "leaf spec.http[1]",
		"routes[1].match.headers[0].string_match":            `root spec.http[0].match[1].headers["a"].regex`,
		"routes[1].route.timeout":                            "root spec.http[0].timeout",
		"routes[1].route.hash_policy[0]":                     "cart spec.subsets[0].trafficPolicy.loadBalancer.consistentHash",
		"routes[1].route.weighted_clusters.clusters[0].name": "leaf spec.http[1].route[1].destination",
		"routes[1].route.weighted_clusters.clusters[0].request_headers_to_add[0]": `leaf spec.http[1].route[1].headers.request.set["k"]`,
	} {
		origins := r.Blame("virtual_hosts[0]." + path)
		if len(origins) == 0 || fmt.Sprint(origins[0].Object.Name, " ", origins[0].Field) != want {
			t.Errorf("%s is blamed on %v, want %s", path, origins, want)
		}
	}
}
