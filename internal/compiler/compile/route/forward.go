package route

import (
	"cmp"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"
	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/envoy/compiled"
)

// forward starts an action. With no timeout there is none, where Envoy's own default is 15 s.
func (s Style) forward(timeout *durationpb.Duration) *routev3.RouteAction {
	timeout = cmp.Or(timeout, &durationpb.Duration{})
	action := &routev3.RouteAction{Timeout: timeout}
	if s.grpc {
		action.MaxStreamDuration = &routev3.RouteAction_MaxStreamDuration{MaxStreamDuration: timeout}
	} else {
		action.MaxGrpcTimeout = timeout //nolint:staticcheck // its successor resets the stream instead of answering DEADLINE_EXCEEDED
	}
	return action
}

// forward sends the request on to the rule's destinations.
func (b *builder) forward(host hostRewrite) {
	action := b.style.forward(b.rule.GetTimeout())
	b.route.Action = &routev3.Route_Route{Route: action}
	if b.rule.GetTimeout() != nil {
		b.mark("route.timeout", "timeout")
	}
	b.rewritePath(action)
	action.AppendXForwardedHost = b.style.forwardHost && b.rule.GetRewrite() != nil
	if authority := b.rule.GetRewrite().GetAuthority(); authority != "" {
		host = hostRewrite{authority, "rewrite.authority"}
	}
	if destinations := b.rule.GetRoute(); len(destinations) == 1 {
		action.ClusterSpecifier = &routev3.RouteAction_Cluster{Cluster: b.destination(action, 0, "route.cluster")}
		own := b.headers(routeHeaders(b.route), "", destinations[0].GetHeaders(), "route[0].headers")
		host = cmp.Or(host, own)
	} else {
		action.ClusterSpecifier = &routev3.RouteAction_WeightedClusters{WeightedClusters: b.split(action)}
	}
	if host.host != "" {
		action.HostRewriteSpecifier = &routev3.RouteAction_HostRewriteLiteral{HostRewriteLiteral: host.host}
		b.mark("route.host_rewrite_literal", host.field)
	}
	sticky := len(action.HashPolicy) > 0 && action.GetWeightedClusters() == nil
	action.RetryPolicy = retryPolicy(cmp.Or(b.rule.GetRetries(), b.defaultRetries), sticky)
	if b.rule.GetRetries() != nil {
		b.mark("route.retry_policy", "retries")
	}
	b.mirrors(action)
}

func (b *builder) rewritePath(action *routev3.RouteAction) {
	switch rewrite := b.rule.GetRewrite(); {
	case rewrite.GetUriRegexRewrite() != nil:
		action.RegexRewrite = &matcherv3.RegexMatchAndSubstitute{
			Pattern:      &matcherv3.RegexMatcher{Regex: rewrite.UriRegexRewrite.GetMatch()},
			Substitution: rewrite.UriRegexRewrite.GetRewrite(),
		}
		b.mark("route.regex_rewrite", "rewrite.uriRegexRewrite")
		b.mark("route.regex_rewrite.pattern", "rewrite.uriRegexRewrite.match")
	case rewrite.GetUri() != "":
		action.PrefixRewrite = rewrite.GetUri()
		b.mark("route.prefix_rewrite", "rewrite.uri")
	}
}

// destination returns the cluster of the rule's route[i], which goes at path, and adds its hash policy to the action.
func (b *builder) destination(action *routev3.RouteAction, i int, path string) string {
	d := b.rule.GetRoute()[i].GetDestination()
	to := b.source.target(d)
	b.mark(path, compiled.Index("route", i)+".destination")
	if policy, origin := hashPolicy(to.rule, d.GetSubset(), d.GetPort().GetNumber()); policy != nil {
		b.marks.Add(compiled.Index("route.hash_policy", len(action.HashPolicy)), origin)
		action.HashPolicy = append(action.HashPolicy, policy)
	}
	return to.cluster(d.GetSubset())
}

func (b *builder) split(action *routev3.RouteAction) *routev3.WeightedCluster {
	out := &routev3.WeightedCluster{}
	b.mark("route.weighted_clusters", "route")
	for i, share := range b.rule.GetRoute() {
		if share.GetWeight() <= 0 {
			continue
		}
		path, field := compiled.Index("route.weighted_clusters.clusters", len(out.Clusters)), compiled.Index("route", i)
		b.mark(path, field)
		cluster := &routev3.WeightedCluster_ClusterWeight{
			Name: b.destination(action, i, path+".name"), Weight: wrapperspb.UInt32(uint32(share.GetWeight())),
		}
		if host := b.headers(clusterHeaders(cluster), path, share.GetHeaders(), field+".headers"); host.host != "" {
			cluster.HostRewriteSpecifier = &routev3.WeightedCluster_ClusterWeight_HostRewriteLiteral{HostRewriteLiteral: host.host}
			b.mark(path+".host_rewrite_literal", host.field)
		}
		out.Clusters = append(out.Clusters, cluster)
	}
	return out
}

func (b *builder) mirrors(action *routev3.RouteAction) {
	add := func(d *networking.Destination, share *typev3.FractionalPercent, field string) {
		if d == nil || share == nil {
			return
		}
		b.mark(compiled.Index("route.request_mirror_policies", len(action.RequestMirrorPolicies)), field)
		action.RequestMirrorPolicies = append(action.RequestMirrorPolicies, &routev3.RouteAction_RequestMirrorPolicy{
			Cluster:                       b.source.target(d).cluster(d.GetSubset()),
			RuntimeFraction:               &corev3.RuntimeFractionalPercent{DefaultValue: share},
			TraceSampled:                  wrapperspb.Bool(false),
			DisableShadowHostSuffixAppend: true,
		})
	}
	add(b.rule.GetMirror(), mirrorShare(b.rule.GetMirrorPercentage(), b.rule.GetMirrorPercent()), "mirror") //nolint:staticcheck // still honoured
	for i, mirror := range b.rule.GetMirrors() {
		add(mirror.GetDestination(), mirrorShare(mirror.GetPercentage(), nil), compiled.Index("mirrors", i)+".destination")
	}
}

// mirrorShare is nil if nothing is to be mirrored.
func mirrorShare(percentage *networking.Percent, whole *wrapperspb.UInt32Value) *typev3.FractionalPercent {
	switch {
	case percentage.GetValue() > 0:
		return fraction(percentage)
	case percentage != nil:
		return nil
	case whole == nil:
		return &typev3.FractionalPercent{Numerator: 100}
	case whole.GetValue() > 0:
		return &typev3.FractionalPercent{Numerator: whole.GetValue()}
	}
	return nil
}

func fraction(percentage *networking.Percent) *typev3.FractionalPercent {
	return &typev3.FractionalPercent{Numerator: uint32(percentage.GetValue() * 10_000), Denominator: typev3.FractionalPercent_MILLION}
}
