package security

import (
	"strconv"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	rbacv3 "github.com/envoyproxy/go-control-plane/envoy/config/rbac/v3"
	templatev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/path/match/uri_template/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"

	"telltale/internal/envoy/compiled"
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

// The attributes that an operation can name.
var (
	hostAttribute   = attribute[*rbacv3.Permission]{http: true, match: permissions.anyOf(requestHeader(":authority", true))}
	methodAttribute = attribute[*rbacv3.Permission]{http: true, match: permissions.anyOf(requestHeader(":method", false))}
	pathAttribute   = attribute[*rbacv3.Permission]{http: true, match: permissions.anyOf(requestPath)}
	portAttribute   = attribute[*rbacv3.Permission]{match: permissions.anyOf(destinationPort)}
)

// targetAttribute returns the attribute of the destination that a condition's key names.
func targetAttribute(key string) (attribute[*rbacv3.Permission], bool) {
	type of = attribute[*rbacv3.Permission]
	switch key {
	case "destination.ip":
		return of{match: permissions.anyOf(destinationAddress)}, true
	case "destination.port":
		return portAttribute, true
	case "connection.sni":
		return of{match: permissions.anyOf(serverName)}, true
	}
	name, _, _ := strings.Cut(key, "[")
	path, ok := bracketed(key, name)
	if !ok || !strings.HasPrefix(name, "experimental.envoy.filters.") {
		return of{}, false
	}
	return of{match: func(values []string) *rbacv3.Permission {
		field := metadataMatcher(strings.TrimPrefix(name, "experimental."), path, anyValue(each(values, metadataValue)...))
		//nolint:staticcheck // Istio sets the deprecated field, and patches are written against it.
		return &rbacv3.Permission{Rule: &rbacv3.Permission_Metadata{Metadata: field}}
	}}, true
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
