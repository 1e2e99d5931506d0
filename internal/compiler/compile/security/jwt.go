package security

import (
	"slices"
	"strconv"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	jwtv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/jwt_authn/v3"
	"google.golang.org/protobuf/types/known/emptypb"
	api "istio.io/api/security/v1beta1"

	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/base/memo"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

const (
	jwtFilter  = "envoy.filters.http.jwt_authn"
	jwtPayload = "payload" // the metadata key under which RBAC and routes find the claims
)

// noKeys is the placeholder for keys that have not been fetched, since Envoy refuses an empty set. Its x is the first
// on the curve from SHA-256("telltale: no keys") upwards, so nobody has the private key and no token verifies.
const noKeys = `{"keys":[{"kty":"EC","crv":"P-256","alg":"ES256","kid":"keys-not-fetched",` +
	`"x":"MTvtlXDQ67X9j6AGk7Di3lpKIX5GV2SwdCbJxtEPQDI","y":"UAiH3j-rEAC85c5WRv4ugb78JQuGHnG1WCEjWvvBr5E"}]}`

type jwtRule struct {
	*api.JWTRule
	origin finding.Origin
}

func jwtFilters(c *memo.Ctx, policies []*resource.Object, gateway bool) []HTTPFilter {
	var rules []jwtRule
	for _, policy := range policies {
		for i, rule := range resource.Spec[*api.RequestAuthentication](policy).GetJwtRules() {
			rules = append(rules, jwtRule{rule, policy.At("spec.jwtRules[%d]", i)})
		}
	}
	if len(rules) == 0 {
		return nil
	}
	slices.SortStableFunc(rules, func(a, b jwtRule) int { return strings.Compare(a.GetIssuer(), b.GetIssuer()) })
	config := &jwtv3.JwtAuthentication{
		BypassCorsPreflight: true,
		Providers:           map[string]*jwtv3.JwtProvider{},
		Rules: []*jwtv3.RequirementRule{{
			Match:           &routev3.RouteMatch{PathSpecifier: &routev3.RouteMatch_Prefix{Prefix: "/"}},
			RequirementType: &jwtv3.RequirementRule_Requires{Requires: requirement(rules)},
		}},
	}
	var marks compiled.Marks
	for i, rule := range rules {
		config.Providers[providerName(i)] = jwtProvider(rule.JWTRule, keysOf(c, rule.JWTRule), gateway)
		path := compiled.Key("typed_config.providers", providerName(i))
		marks.Add("", rule.origin)
		marks.Add(path, rule.origin)
		if rule.GetJwks() != "" {
			marks.Add(compiled.Join(path, "local_jwks"), rule.origin.At(".jwks"))
		}
	}
	return []HTTPFilter{NewHTTPFilter(jwtFilter, config, marks)}
}

func providerName(i int) string { return "origins-" + strconv.Itoa(i) }

func keysOf(c *memo.Ctx, rule *api.JWTRule) string {
	name := mesh.KeySetName(rule)
	if name == "" {
		return rule.GetJwks()
	}
	if keys := resource.Spec[*resource.JWKS](mesh.Object(c, finding.Ref{Kind: resource.KeySet, Name: name})); keys != nil {
		return keys.JSON
	}
	return noKeys
}

func jwtProvider(rule *api.JWTRule, keys string, gateway bool) *jwtv3.JwtProvider {
	spaceDelimited := slices.Concat([]string{"permission", "scope"}, rule.GetSpaceDelimitedClaims())
	slices.Sort(spaceDelimited)
	return &jwtv3.JwtProvider{
		Issuer:    rule.GetIssuer(),
		Audiences: rule.GetAudiences(),
		JwksSourceSpecifier: &jwtv3.JwtProvider_LocalJwks{
			LocalJwks: &corev3.DataSource{Specifier: &corev3.DataSource_InlineString{InlineString: keys}},
		},
		FromHeaders: lists.Map(rule.GetFromHeaders(), func(h *api.JWTHeader) *jwtv3.JwtHeader {
			return &jwtv3.JwtHeader{Name: h.GetName(), ValuePrefix: h.GetPrefix()}
		}),
		FromParams:           rule.GetFromParams(),
		FromCookies:          rule.GetFromCookies(),
		Forward:              rule.GetForwardOriginalToken(),
		ForwardPayloadHeader: rule.GetOutputPayloadToHeader(),
		ClaimToHeaders: lists.Map(rule.GetOutputClaimToHeaders(), func(h *api.ClaimToHeader) *jwtv3.JwtClaimToHeader {
			return &jwtv3.JwtClaimToHeader{HeaderName: h.GetHeader(), ClaimName: h.GetClaim()}
		}),
		PayloadInMetadata:          jwtPayload,
		NormalizePayloadInMetadata: &jwtv3.JwtProvider_NormalizePayload{SpaceDelimitedClaims: slices.Compact(spaceDelimited)},
		ClearRouteCache:            gateway, // only gateways route on claims
	}
}

// requirement passes a request with no token, or with one that some rule accepts; but never one that lacks a REQUIRED token.
func requirement(rules []jwtRule) *jwtv3.JwtRequirement {
	missing := &jwtv3.JwtRequirement{RequiresType: &jwtv3.JwtRequirement_AllowMissing{AllowMissing: &emptypb.Empty{}}}
	var valid, satisfied []*jwtv3.JwtRequirement
	required := false
	for i, rule := range rules {
		token := &jwtv3.JwtRequirement{RequiresType: &jwtv3.JwtRequirement_ProviderName{ProviderName: providerName(i)}}
		valid = append(valid, token)
		if rule.GetPresence() == api.JWTRule_REQUIRED {
			required, satisfied = true, append(satisfied, token)
		} else {
			satisfied = append(satisfied, requireAny(token, missing))
		}
	}
	if len(rules) == 1 {
		return satisfied[0]
	}
	all := &jwtv3.JwtRequirement{
		RequiresType: &jwtv3.JwtRequirement_RequiresAll{RequiresAll: &jwtv3.JwtRequirementAndList{Requirements: satisfied}},
	}
	if required {
		return all
	}
	return requireAny(append(valid, all)...)
}

func requireAny(options ...*jwtv3.JwtRequirement) *jwtv3.JwtRequirement {
	return &jwtv3.JwtRequirement{
		RequiresType: &jwtv3.JwtRequirement_RequiresAny{RequiresAny: &jwtv3.JwtRequirementOrList{Requirements: options}},
	}
}
