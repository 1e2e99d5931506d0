package security

import (
	"strconv"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	rbacv3 "github.com/envoyproxy/go-control-plane/envoy/config/rbac/v3"
	templatev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/path/match/uri_template/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"

	"telltale/internal/base/lists"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
)

// permissions is Boolean logic over what is asked for.
var permissions = logic[*rbacv3.Permission]{
	always: func() *rbacv3.Permission { return &rbacv3.Permission{Rule: &rbacv3.Permission_Any{Any: true}} },
	not: func(rule *rbacv3.Permission) *rbacv3.Permission {
		return &rbacv3.Permission{Rule: &rbacv3.Permission_NotRule{NotRule: rule}}
	},
	and: func(rules []*rbacv3.Permission) *rbacv3.Permission {
		return &rbacv3.Permission{Rule: &rbacv3.Permission_AndRules{AndRules: &rbacv3.Permission_Set{Rules: rules}}}
	},
	or: func(rules []*rbacv3.Permission) *rbacv3.Permission {
		return &rbacv3.Permission{Rule: &rbacv3.Permission_OrRules{OrRules: &rbacv3.Permission_Set{Rules: rules}}}
	},
	list: "permissions", terms: "and_rules.rules",
}

// targetMatcher is nil unless the condition is on the operation or the destination.
func targetMatcher(t mesh.AuthzCondition) matcher[*rbacv3.Permission] {
	switch t.Key {
	case mesh.KeyHost:
		return permissions.anyOf(requestHeader(":authority", true))
	case mesh.KeyMethod:
		return permissions.anyOf(requestHeader(":method", false))
	case mesh.KeyPath:
		return permissions.anyOf(requestPath)
	case mesh.KeyPort:
		return permissions.anyOf(destinationPort)
	case "destination.ip":
		return permissions.anyOf(destinationAddress)
	case "connection.sni":
		return permissions.anyOf(serverName)
	}
	name, _, _ := strings.Cut(t.Key, "[")
	path, ok := bracketed(t.Key, name)
	if !ok || !strings.HasPrefix(name, "experimental.envoy.filters.") {
		return nil
	}
	return func(values []string) *rbacv3.Permission {
		field := metadataMatcher(strings.TrimPrefix(name, "experimental."), path, anyValue(lists.Map(values, metadataValue)...))
		//nolint:staticcheck // Istio sets the deprecated field, and patches are written against it.
		return &rbacv3.Permission{Rule: &rbacv3.Permission_Metadata{Metadata: field}}
	}
}

// metadataValue reads [pattern] as a list that holds a match.
func metadataValue(value string) *matcherv3.ValueMatcher {
	if strings.HasPrefix(value, "[") && strings.HasSuffix(value, "]") {
		return listHolding(stringValue(wildcard(strings.Trim(value, "[]"))))
	}
	return stringValue(wildcard(value))
}

func requestHeader(name string, ignoreCase bool) func(string) *rbacv3.Permission {
	return func(value string) *rbacv3.Permission {
		return &rbacv3.Permission{Rule: &rbacv3.Permission_Header{Header: headerMatcher(name, value, ignoreCase)}}
	}
}

var templateOperators = strings.NewReplacer("{*}", "*", "{**}", "**")

func requestPath(value string) *rbacv3.Permission {
	if template := templateOperators.Replace(value); template != value {
		return &rbacv3.Permission{Rule: &rbacv3.Permission_UriTemplate{UriTemplate: &corev3.TypedExtensionConfig{
			Name:        "uri-template",
			TypedConfig: compiled.Any(&templatev3.UriTemplateMatchConfig{PathTemplate: template}),
		}}}
	}
	path := &matcherv3.PathMatcher{Rule: &matcherv3.PathMatcher_Path{Path: wildcard(value)}}
	return &rbacv3.Permission{Rule: &rbacv3.Permission_UrlPath{UrlPath: path}}
}

func destinationPort(value string) *rbacv3.Permission {
	port, err := strconv.ParseUint(value, 10, 16)
	if err != nil {
		return nil
	}
	return &rbacv3.Permission{Rule: &rbacv3.Permission_DestinationPort{DestinationPort: uint32(port)}}
}

func destinationAddress(value string) *rbacv3.Permission {
	if block := cidr(value); block != nil {
		return &rbacv3.Permission{Rule: &rbacv3.Permission_DestinationIp{DestinationIp: block}}
	}
	return nil
}

func serverName(value string) *rbacv3.Permission {
	return &rbacv3.Permission{Rule: &rbacv3.Permission_RequestedServerName{RequestedServerName: wildcard(value)}}
}
