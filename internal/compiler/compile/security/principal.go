package security

import (
	"regexp"
	"strings"

	rbacv3 "github.com/envoyproxy/go-control-plane/envoy/config/rbac/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
)

// principals is Boolean logic over who is calling.
var principals = logic[*rbacv3.Principal]{
	always: func() *rbacv3.Principal { return &rbacv3.Principal{Identifier: &rbacv3.Principal_Any{Any: true}} },
	not: func(id *rbacv3.Principal) *rbacv3.Principal {
		return &rbacv3.Principal{Identifier: &rbacv3.Principal_NotId{NotId: id}}
	},
	and: func(ids []*rbacv3.Principal) *rbacv3.Principal {
		return &rbacv3.Principal{Identifier: &rbacv3.Principal_AndIds{AndIds: &rbacv3.Principal_Set{Ids: ids}}}
	},
	or: func(ids []*rbacv3.Principal) *rbacv3.Principal {
		return &rbacv3.Principal{Identifier: &rbacv3.Principal_OrIds{OrIds: &rbacv3.Principal_Set{Ids: ids}}}
	},
	list: "principals", terms: "and_ids.ids",
}

// callerAttribute returns the attribute of the caller that a condition's key names.
func (s ruleScope) callerAttribute(key string) (attribute[*rbacv3.Principal], bool) {
	type of = attribute[*rbacv3.Principal]
	switch key {
	case "source.ip":
		return of{match: principals.anyOf(peerAddress)}, true
	case "remote.ip":
		return of{match: principals.anyOf(clientAddress)}, true
	case "source.namespace":
		return of{match: principals.anyOf(peerNamespace)}, true
	case "source.serviceAccount":
		return of{match: principals.anyOf(s.peerAccount)}, true
	case "source.principal":
		return of{match: func(values []string) *rbacv3.Principal {
			return principals.anyOf(peerPrincipal)(s.trustDomains.principals(values))
		}}, true
	case "source.trustDomain":
		return of{match: func(values []string) *rbacv3.Principal {
			return principals.anyOf(peerDomain)(s.trustDomains.domains(values))
		}}, true
	case "request.auth.principal":
		return of{http: true, match: tokenPrincipals}, true
	case "request.auth.audiences":
		return of{http: true, match: claim("aud")}, true
	case "request.auth.presenter":
		return of{http: true, match: claim("azp")}, true
	}
	if path, ok := bracketed(key, "request.auth.claims"); ok {
		return of{http: true, match: claim(path...)}, true
	}
	if name, ok := bracketed(key, "request.headers"); ok {
		return of{http: true, match: principals.anyOf(func(value string) *rbacv3.Principal {
			header := headerMatcher(strings.Join(name, "]["), value, false)
			return &rbacv3.Principal{Identifier: &rbacv3.Principal_Header{Header: header}}
		})}, true
	}
	return of{}, false
}

// bracketed splits a key of the form name[a][b].
func bracketed(key, name string) ([]string, bool) {
	inside, opens := strings.CutPrefix(key, name+"[")
	inside, closes := strings.CutSuffix(inside, "]")
	return strings.Split(inside, "]["), opens && closes
}

func peerAddress(value string) *rbacv3.Principal {
	if block := cidr(value); block != nil {
		return &rbacv3.Principal{Identifier: &rbacv3.Principal_DirectRemoteIp{DirectRemoteIp: block}}
	}
	return nil
}

func clientAddress(value string) *rbacv3.Principal {
	if block := cidr(value); block != nil {
		return &rbacv3.Principal{Identifier: &rbacv3.Principal_RemoteIp{RemoteIp: block}}
	}
	return nil
}

func authenticated(id *matcherv3.StringMatcher) *rbacv3.Principal {
	return &rbacv3.Principal{Identifier: &rbacv3.Principal_Authenticated_{
		Authenticated: &rbacv3.Principal_Authenticated{PrincipalName: id},
	}}
}

func peerNamespace(value string) *rbacv3.Principal {
	return authenticated(regex(".*/ns/" + globRegex(value, ".*") + "/.*"))
}

func peerDomain(value string) *rbacv3.Principal {
	return authenticated(regex(spiffe + globRegex(value, "[^/]*") + "/.*"))
}

// An account with no namespace is in the policy's.
func (s ruleScope) peerAccount(value string) *rbacv3.Principal {
	namespace, account, qualified := strings.Cut(value, "/")
	if !qualified {
		namespace, account = s.namespace, value
	}
	return authenticated(regex(spiffe + ".+/ns/" + regexp.QuoteMeta(namespace) + "/(.+/|)sa/" + regexp.QuoteMeta(account) + "(/.+)?"))
}

func peerPrincipal(value string) *rbacv3.Principal {
	switch {
	case value == "*":
		return authenticated(wildcard(value))
	case strings.HasPrefix(value, "*"):
		return authenticated(regex(spiffe + ".*" + regexp.QuoteMeta(value[1:])))
	}
	return authenticated(wildcard(spiffe + value))
}

func claim(path ...string) func([]string) *rbacv3.Principal {
	return func(values []string) *rbacv3.Principal { return tokenField(stringOrList(values), path...) }
}

func tokenField(value *matcherv3.ValueMatcher, path ...string) *rbacv3.Principal {
	field := metadataMatcher(jwtFilter, append([]string{jwtPayload}, path...), value)
	//nolint:staticcheck // Istio sets the deprecated field, and patches are written against it.
	return &rbacv3.Principal{Identifier: &rbacv3.Principal_Metadata{Metadata: field}}
}

func tokenPrincipals(values []string) *rbacv3.Principal {
	if len(values) == 1 {
		return tokenPrincipal(values[0])
	}
	return principals.or(each(values, tokenPrincipal))
}

// tokenPrincipal matches ISSUER/SUBJECT. A wildcard belongs to the half that it stands in.
func tokenPrincipal(value string) *rbacv3.Principal {
	issuer, subject := value, ""
	slash := strings.LastIndex(value, "/")
	if slash >= 0 {
		issuer, subject = value[:slash], value[slash+1:]
	}
	iss, sub := exact(issuer), exact(subject)
	switch leading, trailing := strings.HasPrefix(value, "*"), strings.HasSuffix(value, "*"); {
	case leading && slash < 0:
		iss, sub = wildcard("*"), wildcard(value)
	case leading:
		iss = wildcard(issuer)
	case trailing && slash < 0:
		iss, sub = wildcard(value), wildcard("*")
	case trailing && subject == "*":
		sub = wildcard(subject)
	case trailing:
		sub = prefix(strings.TrimSuffix(subject, "*"))
	}
	return principals.and([]*rbacv3.Principal{tokenField(stringValue(iss), "iss"), tokenField(stringValue(sub), "sub")})
}
