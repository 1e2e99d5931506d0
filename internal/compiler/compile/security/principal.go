package security

import (
	"regexp"
	"strings"

	rbacv3 "github.com/envoyproxy/go-control-plane/envoy/config/rbac/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"

	"telltale/internal/base/lists"
	"telltale/internal/model/mesh"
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

// callerMatcher is nil unless the condition is on the caller.
func callerMatcher(t mesh.AuthzCondition) matcher[*rbacv3.Principal] {
	switch t.Key {
	case mesh.KeySourceIP:
		return principals.anyOf(peerAddress)
	case mesh.KeyRemoteIP:
		return principals.anyOf(clientAddress)
	case mesh.KeyNamespace, mesh.KeyServiceAccount, mesh.KeyTrustDomain:
		return principals.anyOf(func(value string) *rbacv3.Principal { return authenticated(regex(t.PeerRegex(value))) })
	case mesh.KeyPrincipal:
		return principals.anyOf(peerPrincipal)
	case mesh.KeyRequestPrincipal:
		return tokenPrincipals
	case "request.auth.audiences":
		return claim("aud")
	case "request.auth.presenter":
		return claim("azp")
	}
	if path, ok := bracketed(t.Key, "request.auth.claims"); ok {
		return claim(path...)
	}
	if name, ok := bracketed(t.Key, "request.headers"); ok {
		return principals.anyOf(func(value string) *rbacv3.Principal {
			header := headerMatcher(strings.Join(name, "]["), value, false)
			return &rbacv3.Principal{Identifier: &rbacv3.Principal_Header{Header: header}}
		})
	}
	return nil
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
	return principals.or(lists.Map(values, tokenPrincipal))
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
