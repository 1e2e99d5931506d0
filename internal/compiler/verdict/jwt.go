package verdict

import (
	"maps"
	"slices"
	"strings"

	jwtv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/jwt_authn/v3"

	"telltale/internal/envoy/compiled"
	"telltale/internal/envoy/keyset"
)

func jwtProvider(w *walk, p *jwtv3.JwtProvider) {
	for i, c := range p.GetClaimToHeaders() {
		path := compiled.Index("claim_to_headers", i)
		w.exactlyOne(option{path + ".claim_name", c.GetClaimName() != ""}, option{path + ".claim_path", len(c.GetClaimPath()) > 0})
	}
	if uri := p.GetRemoteJwks().GetHttpUri().GetUri(); uri != "" && !strings.Contains(uri, "://") && !strings.HasPrefix(uri, "/") {
		w.reject("remote_jwks.http_uri.uri", "%q is not an absolute URL", uri).fix("start it with https://")
	}
	if text, ok := inline(p.GetLocalJwks()); ok && text != "" {
		if err := keyset.Check(text); err != nil {
			w.reject("local_jwks", "the JWKS is not valid: %v", err).
				fix(`give a JSON object such as {"keys": [{"kty": "RSA", "n": "...", "e": "AQAB"}]}`)
		}
	}
}

func jwtNames(w *walk, a *jwtv3.JwtAuthentication) {
	for i, r := range a.GetRules() {
		path := compiled.Index("rules", i)
		w.requirement(path+".requires", r.GetRequires(), a)
		if _, ok := a.GetRequirementMap()[r.GetRequirementName()]; !ok && r.GetRequirementName() != "" {
			w.reject(path+".requirement_name", "requirement_map has no %q", r.GetRequirementName())
		}
	}
	each := func(field string, requirements map[string]*jwtv3.JwtRequirement) {
		for _, name := range slices.Sorted(maps.Keys(requirements)) {
			w.requirement(compiled.Key(field, name), requirements[name], a)
		}
	}
	each("requirement_map", a.GetRequirementMap())
	each("filter_state_rules.requires", a.GetFilterStateRules().GetRequires())
}

func (w *walk) requirement(path string, r *jwtv3.JwtRequirement, a *jwtv3.JwtAuthentication) {
	switch r.GetRequiresType().(type) {
	case *jwtv3.JwtRequirement_ProviderName, *jwtv3.JwtRequirement_ProviderAndAudiences:
		if name := r.GetProviderName() + r.GetProviderAndAudiences().GetProviderName(); a.GetProviders()[name] == nil {
			w.reject(path, "the filter has no provider %q", name).with("providers").fix("name one of providers")
		}
	}
	for i, inner := range r.GetRequiresAny().GetRequirements() {
		w.requirement(path+".requires_any."+compiled.Index("requirements", i), inner, a)
	}
	for i, inner := range r.GetRequiresAll().GetRequirements() {
		w.requirement(path+".requires_all."+compiled.Index("requirements", i), inner, a)
	}
}
