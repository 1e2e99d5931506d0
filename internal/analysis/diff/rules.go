package diff

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	security "istio.io/api/security/v1beta1"

	"telltale/internal/analysis/trace"
	"telltale/internal/base/lists"
	"telltale/internal/base/memo"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// ruleSamples returns requests that each of a workload's JWT and authorization rules matches, and some that it just misses.
func ruleSamples(c *memo.Ctx, namespace string, labels mesh.Labels) (samples []sample) {
	var issuers []*security.JWTRule
	for _, o := range mesh.AudienceOf(c, resource.RequestAuthentication, namespace, labels).Policies(c) {
		issuers = append(issuers, resource.Spec[*security.RequestAuthentication](o).GetJwtRules()...)
	}
	for _, issuer := range issuers {
		for _, audience := range orElse(issuer.GetAudiences(), "") {
			samples = append(samples,
				sample{claims: mergeClaims(claimAt("aud", audience), claimAt("sub", "x"))}.signedBy([]*security.JWTRule{issuer}))
		}
	}
	for _, o := range mesh.AudienceOf(c, resource.AuthorizationPolicy, namespace, labels).Policies(c) {
		for _, rule := range mesh.AuthzRulesOf(o) {
			for _, s := range vary(choicesOf(rule)) {
				samples = append(samples, s.signedBy(issuers))
			}
		}
	}
	return samples
}

// orElse is the values, or the one given if there are none.
func orElse[T any](values []T, otherwise T) []T {
	if len(values) == 0 {
		return []T{otherwise}
	}
	return values
}

// choice is the ways to meet one condition of a rule, followed by ways to miss it.
type choice []sample

// vary meets all conditions in their first way, and then takes each other way of one condition at a time.
func vary(choices []choice) (samples []sample) {
	build := func(varied, way int) (s sample) {
		for i, c := range choices {
			next := c[0]
			if i == varied {
				next = c[way]
			}
			name, _, _ := strings.Cut(next.authority, ":")
			source := cmp.Or(next.source, s.source)
			s = s.with(next, name)
			s.source = source
		}
		return s
	}
	samples = append(samples, build(-1, 0))
	for i, c := range choices {
		for way := 1; way < len(c); way++ {
			samples = append(samples, build(i, way))
		}
	}
	return samples
}

// ways turns a rule's conditions on one attribute into a choice. A value that is excluded is a way to miss it.
func ways(conditions []mesh.AuthzCondition, key string) (c choice) {
	for _, condition := range conditions {
		if condition.Key != key {
			continue
		}
		if condition.Negated && c == nil {
			c = append(c, sample{})
		}
		for _, value := range condition.Values {
			c = append(c, conditionSample(key, value))
		}
	}
	return c
}

// fillWildcards returns an example of a text that a value with a wildcard matches.
var fillWildcards = strings.NewReplacer("{**}", "x/x", "{*}", "x", "*", "x").Replace

func choicesOf(rule mesh.AuthzRule) []choice {
	var operations, sources choice
	for _, to := range rule.To {
		operations = append(operations, vary(nonEmpty(methodWays(to), ways(to, mesh.KeyPath), ways(to, mesh.KeyHost)))...)
	}
	for _, from := range rule.From {
		known := nonEmpty(ways(from, mesh.KeyRequestPrincipal), ways(from, mesh.KeySourceIP), ways(from, mesh.KeyRemoteIP))
		sources = append(sources, vary(known)...)
	}
	choices := []choice{operations, sources}
	for _, when := range lists.FirstOfEach(rule.When, func(c mesh.AuthzCondition) string { return c.Key }) {
		choices = append(choices, ways(rule.When, when.Key))
	}
	// Leaving out a condition is a way to miss it. An operation that is left out is the plain GET / that is always tried.
	for i := 1; i < len(choices); i++ {
		if len(choices[i]) > 0 && !slices.Contains(choices[i], sample{}) {
			choices[i] = append(choices[i], sample{})
		}
	}
	return nonEmpty(choices...)
}

func nonEmpty(choices ...choice) []choice {
	return slices.DeleteFunc(choices, func(c choice) bool { return len(c) == 0 })
}

// methodWays adds to the methods that are listed one that is not.
func methodWays(operation []mesh.AuthzCondition) choice {
	methods := ways(operation, mesh.KeyMethod)
	for _, other := range []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodDelete, http.MethodPatch} {
		if len(methods) > 0 && !slices.Contains(methods, sample{method: other}) {
			return append(methods, sample{method: other})
		}
	}
	return methods
}

func sourceSample(block string) sample {
	address, _, _ := strings.Cut(block, "/")
	return sample{source: address}
}

// principalSample returns a token for a request principal. If the issuer has a wildcard, signedBy picks one.
func principalSample(principal string) sample {
	slash := strings.LastIndexByte(principal, '/')
	issuer := principal[:max(slash, 0)]
	if strings.Contains(issuer, "*") {
		issuer = ""
	}
	return sample{claims: mergeClaims(claimAt("iss", issuer), claimAt("sub", fillWildcards(principal[slash+1:])))}
}

func conditionSample(key, value string) sample {
	if name, ok := strings.CutPrefix(key, "request.headers"); ok {
		return sample{headers: strings.Trim(name, "[]") + ": " + fillWildcards(value) + "\n"}
	}
	if claim, ok := strings.CutPrefix(key, "request.auth.claims"); ok {
		return sample{claims: claimAt(claim, fillWildcards(value))}
	}
	switch key {
	case mesh.KeyMethod:
		return sample{method: strings.Trim(value, "*")}
	case mesh.KeyHost:
		return sample{authority: strings.TrimRight(value, ":.*")}
	case mesh.KeyPath:
		if prefix, wild := strings.CutSuffix(value, "*"); wild {
			return sample{path: pathBelow(prefix)}
		}
		return sample{path: fillWildcards(value)}
	case mesh.KeyRequestPrincipal:
		return principalSample(value)
	case "request.auth.audiences":
		return sample{claims: claimAt("aud", fillWildcards(value))}
	case "request.auth.presenter":
		return sample{claims: claimAt("azp", fillWildcards(value))}
	case mesh.KeySourceIP, mesh.KeyRemoteIP:
		return sourceSample(value)
	}
	return sample{}
}

// signedBy makes the sample's claims, if it has any, a token that one of the issuers accepts, and puts it where that one looks.
func (s sample) signedBy(issuers []*security.JWTRule) sample {
	if s.claims == "" || len(issuers) == 0 {
		return s
	}
	named := slices.IndexFunc(issuers, func(r *security.JWTRule) bool {
		return string(decodeClaims(s.claims)["iss"]) == strconv.Quote(r.GetIssuer())
	})
	rule := issuers[max(named, 0)]
	s.claims = mergeClaims(mergeClaims(claimAt("iss", rule.GetIssuer()), claimAt("aud", orElse(rule.GetAudiences(), "")[0])), s.claims)
	switch {
	case len(rule.GetFromHeaders()) > 0:
		s.headers += rule.GetFromHeaders()[0].GetName() + ": " + rule.GetFromHeaders()[0].GetPrefix() + trace.TokenPlace + "\n"
	case len(rule.GetFromParams()) > 0:
		s.query += "&" + rule.GetFromParams()[0] + "=" + trace.TokenPlace
	case len(rule.GetFromCookies()) > 0:
		s.headers += "cookie: " + rule.GetFromCookies()[0] + "=" + trace.TokenPlace + "\n"
	}
	return s
}

// claimAt is the JSON with a value at a path written as a.b or [a][b]; empty for no value.
func claimAt(path, value string) string {
	if value == "" {
		return ""
	}
	keys := strings.Split(strings.TrimPrefix(path, "."), ".")
	if strings.HasPrefix(path, "[") {
		keys = strings.Split(strings.Trim(path, "[]"), "][")
	}
	text, _ := json.Marshal(value) // strings always marshal
	for _, key := range slices.Backward(keys) {
		text, _ = json.Marshal(map[string]json.RawMessage{key: text})
	}
	return string(text)
}

func decodeClaims(text string) map[string]json.RawMessage {
	claims := map[string]json.RawMessage{}
	_ = json.Unmarshal([]byte(text), &claims) // it is from claimAt
	return claims
}

// mergeClaims joins two JSON objects of claims. The second wins where both have a claim.
func mergeClaims(a, b string) string {
	if a == "" || b == "" {
		return a + b
	}
	claims := decodeClaims(a)
	maps.Copy(claims, decodeClaims(b))
	text, _ := json.Marshal(claims)
	return string(text)
}
