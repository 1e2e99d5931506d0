package trace

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	jwtv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/jwt_authn/v3"
	"github.com/go-jose/go-jose/v4"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/types/known/structpb"

	"telltale/internal/compiler/compile/security"
	"telltale/internal/envoy/keyset"
	"telltale/internal/model/mesh"
)

const (
	jwtMetadata = "envoy.filters.http.jwt_authn"
	// assumedSignature ends the token that stands for a request's claims.
	assumedSignature = "assumed-valid"
	defaultClockSkew = 60
)

// tokenError is why a requirement is not met. When several are not, the greatest is reported.
type tokenError int

const (
	noFault tokenError = iota
	missingToken
	otherIssuer
	badToken
	otherAudience
)

type tokenVerdict struct {
	fault   tokenError
	message string
	at      place
}

// tokenCheck is one run of the JWT filter.
type tokenCheck struct {
	*exchange
	config   *jwtv3.JwtAuthentication
	at       place
	arrived  *message // tokens are read before any is removed
	accepted []string // providers
}

// authenticate runs the JWT filter, and reports whether the request goes on.
func (x *exchange) authenticate(config *jwtv3.JwtAuthentication, at place, perRoute *jwtv3.PerRouteConfig) bool {
	check := &tokenCheck{exchange: x, config: config, at: at, arrived: x.message}
	x.message = x.message.edited(func(headers map[string]string) { // a caller must not be able to forge these
		for _, provider := range config.GetProviders() {
			delete(headers, strings.ToLower(provider.GetForwardPayloadHeader()))
			for _, copied := range provider.GetClaimToHeaders() {
				delete(headers, strings.ToLower(copied.GetHeaderName()))
			}
		}
	})
	requirement := x.requirementOf(config, perRoute)
	if requirement == nil || perRoute.GetDisabled() || config.GetBypassCorsPreflight() && x.preflight() {
		return true
	}
	verdict := check.meets(requirement)
	if verdict.fault == noFault {
		if len(check.accepted) == 0 {
			x.step(StageJWT, at.blame(), "no token is where the rules look, so the request has no principal")
		}
		return true
	}
	x.step(StageJWT, firstOf(verdict.at.blame(), at.blame()), "%s", verdict.message)
	if verdict.fault == otherAudience {
		x.reply(http.StatusForbidden, "")
	} else {
		x.reply(http.StatusUnauthorized, "")
	}
	return false
}

func (x *exchange) requirementOf(config *jwtv3.JwtAuthentication, perRoute *jwtv3.PerRouteConfig) *jwtv3.JwtRequirement {
	if name := perRoute.GetRequirementName(); name != "" {
		return config.GetRequirementMap()[name]
	}
	for _, rule := range config.GetRules() {
		if x.routeMatches(rule.GetMatch()) {
			return cmp.Or(rule.GetRequires(), config.GetRequirementMap()[rule.GetRequirementName()])
		}
	}
	return nil
}

func (c *tokenCheck) meets(r *jwtv3.JwtRequirement) tokenVerdict {
	switch kind := r.GetRequiresType().(type) {
	case *jwtv3.JwtRequirement_ProviderName:
		return c.verify(kind.ProviderName, c.config.GetProviders()[kind.ProviderName].GetAudiences())
	case *jwtv3.JwtRequirement_ProviderAndAudiences:
		return c.verify(kind.ProviderAndAudiences.GetProviderName(), kind.ProviderAndAudiences.GetAudiences())
	case *jwtv3.JwtRequirement_RequiresAny:
		return c.meetsAny(kind.RequiresAny.GetRequirements())
	case *jwtv3.JwtRequirement_RequiresAll:
		for _, one := range kind.RequiresAll.GetRequirements() {
			if verdict := c.meets(one); verdict.fault != noFault {
				return verdict
			}
		}
	case *jwtv3.JwtRequirement_AllowMissing, *jwtv3.JwtRequirement_AllowMissingOrFailed:
		options := []*jwtv3.JwtRequirement{r}
		for _, name := range slices.Sorted(maps.Keys(c.config.GetProviders())) {
			options = append(options, &jwtv3.JwtRequirement{RequiresType: &jwtv3.JwtRequirement_ProviderName{ProviderName: name}})
		}
		return c.meetsAny(options)
	}
	return tokenVerdict{}
}

func (c *tokenCheck) meetsAny(options []*jwtv3.JwtRequirement) tokenVerdict {
	worst, tolerated := tokenVerdict{fault: missingToken, message: "a token is required, and there is none"}, noFault
	for _, option := range options {
		if option.GetAllowMissing() != nil {
			tolerated = max(tolerated, missingToken)
		} else if option.GetAllowMissingOrFailed() != nil {
			tolerated = otherAudience
		} else if verdict := c.meets(option); verdict.fault == noFault {
			return verdict
		} else if verdict.fault >= min(worst.fault, badToken) {
			worst = verdict
		}
	}
	if worst.fault <= tolerated {
		return tokenVerdict{}
	}
	return worst
}

// token is one that a provider found, and the header or query parameter that it is in.
type token struct{ text, header, parameter string }

func (c *tokenCheck) tokensFor(provider *jwtv3.JwtProvider) (tokens []token) {
	headers, parameters := provider.GetFromHeaders(), provider.GetFromParams()
	if len(headers)+len(parameters)+len(provider.GetFromCookies()) == 0 {
		headers, parameters = []*jwtv3.JwtHeader{{Name: "authorization", ValuePrefix: "Bearer "}}, []string{"access_token"}
	}
	for _, from := range headers {
		name := strings.ToLower(from.GetName())
		if _, present := c.arrived.headers[name]; present {
			if _, text, found := strings.Cut(c.arrived.get(name), from.GetValuePrefix()); found {
				tokens = append(tokens, token{text: text, header: name})
			}
		}
	}
	for _, name := range parameters {
		if text, present := parameter(c.arrived.get(":path"), name); present {
			tokens = append(tokens, token{text: text, parameter: name})
		}
	}
	for cookie := range strings.SplitSeq(c.arrived.get("cookie"), ";") {
		if name, text, _ := strings.Cut(strings.TrimSpace(cookie), "="); slices.Contains(provider.GetFromCookies(), name) {
			tokens = append(tokens, token{text: strings.Trim(text, `"`)})
		}
	}
	return tokens
}

// verify accepts a request only if every token in the places where the provider looks is valid.
func (c *tokenCheck) verify(name string, audiences []string) tokenVerdict {
	provider, at := c.config.GetProviders()[name], c.at.key("providers", name)
	tokens := c.tokensFor(provider)
	if len(tokens) == 0 {
		return tokenVerdict{missingToken, "a token is required, and there is none", at}
	}
	for _, t := range tokens {
		claims := claimsOf(t.text)
		if fault, message := c.examine(provider, claims, audiences); fault != noFault {
			return tokenVerdict{fault, message, at}
		}
		keys := provider.GetLocalJwks().GetInlineString()
		unchecked := strings.HasSuffix(t.text, "."+assumedSignature) || keys == "" ||
			security.KeysMissing(keys) && mesh.OptionsOf(c.c).Offline
		switch who := claims.GetFields()["iss"].GetStringValue() + "/" + claims.GetFields()["sub"].GetStringValue(); {
		case security.KeysMissing(keys) && !mesh.OptionsOf(c.c).Offline:
			return tokenVerdict{badToken, "the issuer's keys have not been fetched, so no token verifies", at}
		case !unchecked && !signedBy(keys, t.text):
			return tokenVerdict{badToken, "the token is not signed by a key of its issuer", at}
		case slices.Contains(c.accepted, name):
		case unchecked:
			c.assume(StageJWT, at.blame(), "accepts the token of %s; assumed that its signature is good", who)
		default:
			c.step(StageJWT, at.blame(), "accepts the token of %s", who)
		}
		c.accept(name, t, claims)
	}
	return tokenVerdict{}
}

// claimsOf is nil for what is no token.
func claimsOf(text string) *structpb.Struct {
	parts, claims := strings.Split(text, "."), &structpb.Struct{}
	if len(parts) != 3 {
		return nil
	}
	payload, err := base64.RawURLEncoding.DecodeString(strings.TrimRight(parts[1], "="))
	if err != nil || protojson.Unmarshal(payload, claims) != nil {
		return nil
	}
	return claims
}

func (c *tokenCheck) examine(provider *jwtv3.JwtProvider, claims *structpb.Struct, audiences []string) (tokenError, string) {
	fields, now := claims.GetFields(), float64(c.now.Unix())
	skew := float64(cmp.Or(provider.GetClockSkewSeconds(), defaultClockSkew))
	meant := append(slices.Clone(fields["aud"].GetListValue().GetValues()), fields["aud"])
	switch issuer, expiry := fields["iss"].GetStringValue(), fields["exp"].GetNumberValue(); {
	case claims == nil:
		return badToken, "the token is not a JWT"
	case provider.GetIssuer() != "" && issuer != provider.GetIssuer():
		return otherIssuer, fmt.Sprintf("no rule accepts a token from issuer %q", issuer)
	case expiry != 0 && now > expiry+skew:
		return badToken, "the token has expired"
	case now+skew < fields["nbf"].GetNumberValue():
		return badToken, "the token is not valid yet"
	case len(audiences) > 0 && !slices.ContainsFunc(audiences, func(wanted string) bool {
		return slices.ContainsFunc(meant, func(v *structpb.Value) bool { return bareAudience(v.GetStringValue()) == bareAudience(wanted) })
	}):
		return otherAudience, "the token is not for audience " + list(audiences)
	}
	return noFault, ""
}

// bareAudience drops what Envoy ignores when it compares audiences.
func bareAudience(audience string) string {
	return strings.TrimSuffix(strings.TrimPrefix(strings.TrimPrefix(audience, "http://"), "https://"), "/")
}

var algorithms = []jose.SignatureAlgorithm{
	jose.ES256, jose.ES384, jose.ES512, jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512,
	jose.HS256, jose.HS384, jose.HS512, jose.EdDSA,
}

func signedBy(jwks, text string) bool {
	keys, _ := keyset.Parse(jwks) // none if Envoy would refuse them
	signed, err := jose.ParseSignedCompact(text, algorithms)
	if err != nil {
		return false
	}
	header := signed.Signatures[0].Header
	return slices.ContainsFunc(keys, func(key keyset.Key) bool {
		otherID := header.KeyID != "" && key.ID != "" && key.ID != header.KeyID
		if otherID || key.Algorithm != "" && key.Algorithm != header.Algorithm {
			return false
		}
		_, err := signed.Verify(key.Public)
		return err == nil
	})
}

// accept hands the claims on, and takes the token out of the request unless it is to be forwarded.
func (c *tokenCheck) accept(name string, t token, claims *structpb.Struct) {
	provider := c.config.GetProviders()[name]
	c.accepted = append(c.accepted, name)
	c.message = c.message.edited(func(headers map[string]string) {
		if header := provider.GetForwardPayloadHeader(); header != "" {
			headers[strings.ToLower(header)] = strings.Split(t.text, ".")[1]
		}
		for _, copied := range provider.GetClaimToHeaders() {
			if value := claimText(claims, copied.GetClaimName()); value != "" {
				headers[strings.ToLower(copied.GetHeaderName())] = value
			}
		}
		if !provider.GetForward() {
			delete(headers, t.header)
			headers[":path"] = withoutParameter(headers[":path"], t.parameter)
		}
	})
	for _, claim := range provider.GetNormalizePayloadInMetadata().GetSpaceDelimitedClaims() {
		if text, ok := claims.GetFields()[claim].GetKind().(*structpb.Value_StringValue); ok {
			words := &structpb.ListValue{}
			for word := range strings.FieldsSeq(text.StringValue) {
				words.Values = append(words.Values, structpb.NewStringValue(word))
			}
			claims.Fields[claim] = structpb.NewListValue(words)
		}
	}
	if key := provider.GetPayloadInMetadata(); key != "" {
		c.setMetadata(jwtMetadata, key, structpb.NewStructValue(claims))
	}
	c.stale = c.stale || provider.GetClearRouteCache()
}

func claimText(claims *structpb.Struct, path string) string {
	value := structpb.NewStructValue(claims)
	for key := range strings.SplitSeq(path, ".") {
		value = value.GetStructValue().GetFields()[key]
	}
	text, err := json.Marshal(value.AsInterface())
	switch value.GetKind().(type) {
	case *structpb.Value_NumberValue, *structpb.Value_BoolValue:
		return string(text)
	case *structpb.Value_ListValue, *structpb.Value_StructValue:
		if err == nil {
			return base64.StdEncoding.EncodeToString(text)
		}
	}
	return value.GetStringValue()
}

// withoutParameter leaves the other parameters sorted by name, as Envoy does.
func withoutParameter(path, name string) string {
	bare, query := split(path)
	if name == "" || query == "" {
		return path
	}
	key := func(pair string) string { key, _, _ := strings.Cut(pair, "="); return key }
	pairs := slices.DeleteFunc(strings.Split(query[1:], "&"), func(pair string) bool { return key(pair) == name })
	slices.SortStableFunc(pairs, func(a, b string) int { return strings.Compare(key(a), key(b)) })
	return strings.TrimSuffix(bare+"?"+strings.Join(pairs, "&"), "?")
}
