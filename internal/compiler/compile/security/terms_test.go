package security

import (
	"testing"

	rbacv3 "github.com/envoyproxy/go-control-plane/envoy/config/rbac/v3"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"telltale/internal/base/finding"
	"telltale/internal/model/mesh"
)

// The shapes are istiod's, since EnvoyFilters are written against them.
func TestConditionTerms(t *testing.T) {
	peer := func(match string) string { return `or_ids {ids {authenticated {principal_name {` + match + `}}}}` }
	field := func(name, value string) string {
		return `metadata {filter: "envoy.filters.http.jwt_authn" path {key: "payload"} path {key: "` + name + `"} value {` + value + `}}`
	}
	token := func(iss, sub string) string {
		return `and_ids {ids {` + field("iss", `string_match {`+iss+`}`) + `} ids {` + field("sub", `string_match {`+sub+`}`) + `}}`
	}
	const anything = `safe_regex {regex: ".+"}`
	for _, c := range []struct{ key, value, want string }{
		{"source.principal", "*", peer(anything)},
		{"source.principal", "*/sa/a.b", peer(`safe_regex {regex: "spiffe://.*/sa/a\\.b"}`)},
		{"source.principal", "td/ns/*", peer(`prefix: "spiffe://td/ns/"`)},
		{"source.namespace", "team-*", peer(`safe_regex {regex: ".*/ns/team-.*/.*"}`)},
		{"source.serviceAccount", "cart", peer(`safe_regex {regex: "spiffe://.+/ns/shop/(.+/|)sa/cart(/.+)?"}`)},
		{"source.trustDomain", "*.example", peer(`safe_regex {regex: "spiffe://[^/]*\\.example/.*"}`)},
		{"source.ip", "::1", `or_ids {ids {direct_remote_ip {address_prefix: "::1" prefix_len {value: 128}}}}`},
		{"remote.ip", "10.0.0.0/8", `or_ids {ids {remote_ip {address_prefix: "10.0.0.0" prefix_len {value: 8}}}}`},
		{"request.headers[x-a]", "*", `or_ids {ids {header {name: "x-a" present_match: true}}}`},
		{"request.auth.principal", "https://sso/ana", token(`exact: "https://sso"`, `exact: "ana"`)},
		{"request.auth.principal", "https://sso/*", token(`exact: "https://sso"`, anything)},
		{"request.auth.principal", "*sso/ana", token(`suffix: "sso"`, `exact: "ana"`)},
		{"request.auth.principal", "*ana", token(anything, `suffix: "ana"`)},
		{"request.auth.principal", "sso*", token(`prefix: "sso"`, anything)},
		{"request.auth.audiences", "shop", field("aud",
			`or_match {value_matchers {list_match {one_of {string_match {exact: "shop"}}}} value_matchers {string_match `+
				`{exact: "shop"}}}`)},
	} {
		condition := mesh.AuthzCondition{Key: c.key, At: finding.Ref{Namespace: "shop"}.At("spec")}
		expectMessage(t, c.key, callerMatcher(condition)([]string{c.value}), &rbacv3.Principal{}, c.want)
	}
	for _, c := range []struct{ key, value, want string }{
		{"connection.sni", "*.example", `or_rules {rules {requested_server_name {suffix: ".example"}}}`},
		{"destination.ip", "10.0.0.1", `or_rules {rules {destination_ip {address_prefix: "10.0.0.1" prefix_len {value: 32}}}}`},
		{"experimental.envoy.filters.network.mysql_proxy[db.table]", "[update]", `metadata {filter: "envoy.filters.network.mysql_proxy"
			path {key: "db.table"} value {list_match {one_of {string_match {exact: "update"}}}}}`},
	} {
		expectMessage(t, c.key, targetMatcher(mesh.AuthzCondition{Key: c.key})([]string{c.value}), &rbacv3.Permission{}, c.want)
	}
}

func expectMessage(t *testing.T, name string, got, want proto.Message, text string) {
	t.Helper()
	if err := prototext.Unmarshal([]byte(text), want); err != nil {
		t.Fatal(err)
	}
	if !proto.Equal(got, want) {
		t.Errorf("%s:\n got %v\nwant %v", name, got, want)
	}
}
