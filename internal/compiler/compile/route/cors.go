package route

import (
	"strconv"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	corsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/cors/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"
	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
)

const corsFilter = "envoy.filters.http.cors"

func (b *builder) cors() {
	in := b.rule.CORS
	if in == nil {
		return
	}
	out := &corsv3.CorsPolicy{
		AllowMethods:                 strings.Join(in.GetAllowMethods(), ","),
		AllowHeaders:                 strings.Join(in.GetAllowHeaders(), ","),
		ExposeHeaders:                strings.Join(in.GetExposeHeaders(), ","),
		AllowCredentials:             in.GetAllowCredentials(),
		FilterEnabled:                &corev3.RuntimeFractionalPercent{DefaultValue: &typev3.FractionalPercent{Numerator: 100}},
		ForwardNotMatchingPreflights: wrapperspb.Bool(in.GetUnmatchedPreflights() != networking.CorsPolicy_IGNORE),
	}
	if in.GetMaxAge() != nil {
		out.MaxAge = strconv.FormatInt(in.GetMaxAge().GetSeconds(), 10)
	}
	origins, field := allowedOrigins(in)
	list := compiled.Key("typed_per_filter_config", corsFilter) + ".allow_origin_string_match"
	for i, origin := range origins {
		if matcher := stringMatcher(origin); matcher != nil {
			b.markCondition(compiled.Index(list, len(out.AllowOriginStringMatch)), mesh.RequestMatch{
				StringMatch: origin, Origin: b.rule.At(compiled.Index(field, i)),
			})
			out.AllowOriginStringMatch = append(out.AllowOriginStringMatch, matcher)
		}
	}
	b.configure(corsFilter, out, "corsPolicy")
}

// allowedOrigins falls back on the older list of exact origins.
func allowedOrigins(in *networking.CorsPolicy) (origins []mesh.StringMatch, field string) {
	for _, origin := range in.GetAllowOrigins() {
		origins = append(origins, mesh.StringMatchOf(origin))
	}
	if len(origins) > 0 {
		return origins, "corsPolicy.allowOrigins"
	}
	for _, origin := range in.GetAllowOrigin() { //nolint:staticcheck // still honoured
		origins = append(origins, mesh.StringMatch{Comparison: mesh.Exact, Value: origin})
	}
	return origins, "corsPolicy.allowOrigin"
}
