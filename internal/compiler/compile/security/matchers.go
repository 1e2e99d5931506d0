package security

import (
	"net/netip"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"telltale/internal/base/lists"
)

func exact(s string) *matcherv3.StringMatcher {
	return &matcherv3.StringMatcher{MatchPattern: &matcherv3.StringMatcher_Exact{Exact: s}}
}

func prefix(s string) *matcherv3.StringMatcher {
	return &matcherv3.StringMatcher{MatchPattern: &matcherv3.StringMatcher_Prefix{Prefix: s}}
}

func suffix(s string) *matcherv3.StringMatcher {
	return &matcherv3.StringMatcher{MatchPattern: &matcherv3.StringMatcher_Suffix{Suffix: s}}
}

func regex(s string) *matcherv3.StringMatcher {
	return &matcherv3.StringMatcher{MatchPattern: &matcherv3.StringMatcher_SafeRegex{SafeRegex: &matcherv3.RegexMatcher{Regex: s}}}
}

// wildcard reads a policy's four forms of string: *, *suffix, prefix* and exact.
func wildcard(pattern string) *matcherv3.StringMatcher {
	switch {
	case pattern == "*":
		return regex(".+")
	case strings.HasPrefix(pattern, "*"):
		return suffix(pattern[1:])
	case strings.HasSuffix(pattern, "*"):
		return prefix(pattern[:len(pattern)-1])
	}
	return exact(pattern)
}

func headerMatcher(name, pattern string, ignoreCase bool) *routev3.HeaderMatcher {
	if pattern == "*" {
		return &routev3.HeaderMatcher{Name: name, HeaderMatchSpecifier: &routev3.HeaderMatcher_PresentMatch{PresentMatch: true}}
	}
	value := wildcard(pattern)
	value.IgnoreCase = ignoreCase
	return &routev3.HeaderMatcher{Name: name, HeaderMatchSpecifier: &routev3.HeaderMatcher_StringMatch{StringMatch: value}}
}

// cidr reads an address or a range. It returns nil for anything else.
func cidr(text string) *corev3.CidrRange {
	block, err := netip.ParsePrefix(text)
	if err != nil {
		address, err := netip.ParseAddr(text)
		if err != nil {
			return nil
		}
		block = netip.PrefixFrom(address, address.BitLen())
	}
	return &corev3.CidrRange{AddressPrefix: block.Addr().String(), PrefixLen: wrapperspb.UInt32(uint32(block.Bits()))}
}

func metadataMatcher(filter string, path []string, value *matcherv3.ValueMatcher) *matcherv3.MetadataMatcher {
	segments := lists.Map(path, func(key string) *matcherv3.MetadataMatcher_PathSegment {
		return &matcherv3.MetadataMatcher_PathSegment{Segment: &matcherv3.MetadataMatcher_PathSegment_Key{Key: key}}
	})
	return &matcherv3.MetadataMatcher{Filter: filter, Path: segments, Value: value}
}

func stringValue(m *matcherv3.StringMatcher) *matcherv3.ValueMatcher {
	return &matcherv3.ValueMatcher{MatchPattern: &matcherv3.ValueMatcher_StringMatch{StringMatch: m}}
}

func listHolding(m *matcherv3.ValueMatcher) *matcherv3.ValueMatcher {
	list := &matcherv3.ListMatcher{MatchPattern: &matcherv3.ListMatcher_OneOf{OneOf: m}}
	return &matcherv3.ValueMatcher{MatchPattern: &matcherv3.ValueMatcher_ListMatch{ListMatch: list}}
}

func anyValue(matchers ...*matcherv3.ValueMatcher) *matcherv3.ValueMatcher {
	if len(matchers) == 1 {
		return matchers[0]
	}
	return &matcherv3.ValueMatcher{MatchPattern: &matcherv3.ValueMatcher_OrMatch{OrMatch: &matcherv3.OrMatcher{ValueMatchers: matchers}}}
}

// stringOrList matches a string that fits one of the patterns, or a list that holds such a string.
func stringOrList(patterns []string) *matcherv3.ValueMatcher {
	one := anyValue(lists.Map(lists.Map(patterns, wildcard), stringValue)...)
	return anyValue(listHolding(one), one)
}
