package route

import (
	"maps"
	"slices"
	"strings"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"
	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/envoy/compiled"
)

func (b *builder) match(in *networking.HTTPMatchRequest, field string) {
	b.mark("match", field)
	if in.GetName() != "" {
		b.route.Name += "." + in.GetName()
	}
	b.route.StatPrefix = in.GetStatPrefix()
	out := b.route.Match
	out.CaseSensitive = wrapperspb.Bool(!in.GetIgnoreUriCase())
	switch uri := in.GetUri().GetMatchType().(type) {
	case *networking.StringMatch_Exact:
		out.PathSpecifier = &routev3.RouteMatch_Path{Path: uri.Exact}
		b.mark("match.path", field+".uri.exact")
	case *networking.StringMatch_Prefix:
		out.PathSpecifier = &routev3.RouteMatch_Prefix{Prefix: uri.Prefix}
		b.mark("match.prefix", field+".uri.prefix")
	case *networking.StringMatch_Regex:
		out.PathSpecifier = &routev3.RouteMatch_SafeRegex{SafeRegex: &matcherv3.RegexMatcher{Regex: uri.Regex}}
		b.mark("match.safe_regex", field+".uri.regex")
	}
	for _, test := range headerTests(in, field) {
		if claim := ClaimPath(test.name); claim != nil {
			b.markString(compiled.Index("match.dynamic_metadata", len(out.DynamicMetadata)), test.field, test.value)
			out.DynamicMetadata = append(out.DynamicMetadata, test.claimMatcher(claim))
		} else {
			b.markString(compiled.Index("match.headers", len(out.Headers)), test.field, test.value)
			out.Headers = append(out.Headers, test.headerMatcher())
		}
	}
	for i, name := range slices.Sorted(maps.Keys(in.GetQueryParams())) {
		value := in.GetQueryParams()[name]
		b.markString(compiled.Index("match.query_parameters", i), compiled.Key(field+".queryParams", name), value)
		out.QueryParameters = append(out.QueryParameters, queryMatcher(name, value))
	}
}

// markString blames a regex itself, since that is what Envoy may refuse.
func (b *builder) markString(path, field string, value *networking.StringMatch) {
	if value.GetRegex() != "" {
		field += ".regex"
	}
	b.mark(path, field)
}

type headerTest struct {
	name   string
	value  *networking.StringMatch
	invert bool
	field  string
}

// headerTests lists headers by name, then JWT claims, then the pseudo-headers.
func headerTests(in *networking.HTTPMatchRequest, field string) []headerTest {
	var headers, claims []headerTest
	collect := func(values map[string]*networking.StringMatch, invert bool, field string) {
		for _, name := range slices.Sorted(maps.Keys(values)) {
			test := headerTest{name, values[name], invert, compiled.Key(field, name)}
			if ClaimPath(name) != nil {
				claims = append(claims, test)
			} else {
				headers = append(headers, test)
			}
		}
	}
	collect(in.GetHeaders(), false, field+".headers")
	collect(in.GetWithoutHeaders(), true, field+".withoutHeaders")
	slices.SortStableFunc(headers, func(a, b headerTest) int { return strings.Compare(a.name, b.name) })
	pseudo := func(name string, value *networking.StringMatch) {
		if value != nil {
			headers = append(headers, headerTest{name: ":" + name, value: value, field: field + "." + name})
		}
	}
	pseudo("method", in.GetMethod())
	pseudo("authority", in.GetAuthority())
	pseudo("scheme", in.GetScheme())
	return append(headers, claims...)
}

func (t headerTest) headerMatcher() *routev3.HeaderMatcher {
	out := &routev3.HeaderMatcher{Name: t.name, InvertMatch: t.invert}
	if asksOnlyPresence(t.value) {
		out.HeaderMatchSpecifier = &routev3.HeaderMatcher_PresentMatch{PresentMatch: true}
		return out
	}
	out.HeaderMatchSpecifier = &routev3.HeaderMatcher_StringMatch{StringMatch: stringMatcher(t.value)}
	// Otherwise a request without the header would fail the inverted test too.
	out.TreatMissingHeaderAsEmpty = t.invert
	return out
}

// claimMatcher accepts a claim that is the value, or a list that holds it.
func (t headerTest) claimMatcher(claim []string) *matcherv3.MetadataMatcher {
	is := &matcherv3.ValueMatcher{MatchPattern: &matcherv3.ValueMatcher_StringMatch{StringMatch: stringMatcher(t.value)}}
	holds := &matcherv3.ValueMatcher{MatchPattern: &matcherv3.ValueMatcher_ListMatch{
		ListMatch: &matcherv3.ListMatcher{MatchPattern: &matcherv3.ListMatcher_OneOf{OneOf: is}},
	}}
	out := &matcherv3.MetadataMatcher{
		Filter: "envoy.filters.http.jwt_authn",
		Invert: t.invert,
		Value: &matcherv3.ValueMatcher{MatchPattern: &matcherv3.ValueMatcher_OrMatch{
			OrMatch: &matcherv3.OrMatcher{ValueMatchers: []*matcherv3.ValueMatcher{holds, is}},
		}},
	}
	if t.value.GetMatchType() == nil {
		out.Value.MatchPattern = &matcherv3.ValueMatcher_PresentMatch{PresentMatch: true}
	}
	for _, key := range append([]string{"payload"}, claim...) {
		out.Path = append(out.Path, &matcherv3.MetadataMatcher_PathSegment{
			Segment: &matcherv3.MetadataMatcher_PathSegment_Key{Key: key},
		})
	}
	return out
}

// ClaimPath reads @request.auth.claims.a.b or @request.auth.claims[a][b]. It is nil for a real header's name.
func ClaimPath(header string) []string {
	const prefix = "@request.auth.claims"
	if len(header) <= len(prefix)+1 || !strings.EqualFold(header[:len(prefix)], prefix) {
		return nil
	}
	rest := header[len(prefix):]
	switch {
	case rest[0] == '.':
		return strings.Split(rest[1:], ".")
	case rest[0] == '[' && strings.HasSuffix(rest, "]"):
		return strings.Split(rest[1:len(rest)-1], "][")
	}
	return nil
}

func queryMatcher(name string, value *networking.StringMatch) *routev3.QueryParameterMatcher {
	out := &routev3.QueryParameterMatcher{Name: name}
	if asksOnlyPresence(value) {
		out.QueryParameterMatchSpecifier = &routev3.QueryParameterMatcher_PresentMatch{PresentMatch: true}
	} else {
		out.QueryParameterMatchSpecifier = &routev3.QueryParameterMatcher_StringMatch{StringMatch: stringMatcher(value)}
	}
	return out
}

func asksOnlyPresence(value *networking.StringMatch) bool {
	return value.GetMatchType() == nil || value.GetRegex() == "*"
}

// stringMatcher is nil for a match that names no kind.
func stringMatcher(in *networking.StringMatch) *matcherv3.StringMatcher {
	switch m := in.GetMatchType().(type) {
	case *networking.StringMatch_Exact:
		return &matcherv3.StringMatcher{MatchPattern: &matcherv3.StringMatcher_Exact{Exact: m.Exact}}
	case *networking.StringMatch_Prefix:
		return &matcherv3.StringMatcher{MatchPattern: &matcherv3.StringMatcher_Prefix{Prefix: m.Prefix}}
	case *networking.StringMatch_Regex:
		return &matcherv3.StringMatcher{MatchPattern: &matcherv3.StringMatcher_SafeRegex{SafeRegex: &matcherv3.RegexMatcher{Regex: m.Regex}}}
	}
	return nil
}

func matchesAll(m *routev3.RouteMatch) bool {
	anyPath := m.GetPrefix() == "/" || m.GetSafeRegex().GetRegex() == ".*"
	return anyPath && len(m.GetHeaders())+len(m.GetQueryParameters())+len(m.GetDynamicMetadata()) == 0
}
