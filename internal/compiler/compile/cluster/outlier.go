package cluster

import (
	"strconv"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	commonv3 "github.com/envoyproxy/go-control-plane/envoy/config/common/matcher/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	httpv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/upstreams/http/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"
	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/model/mesh"
)

func (b *builder) detectOutliers(setting mesh.Setting[networking.OutlierDetection]) {
	written := setting.Value
	if written == nil {
		return
	}
	never, always := wrapperspb.UInt32(0), wrapperspb.UInt32(100)
	// A threshold of 0 turns its check off.
	enforcing := func(threshold *wrapperspb.UInt32Value) *wrapperspb.UInt32Value {
		if threshold.GetValue() > 0 {
			return always
		}
		return threshold
	}
	detection := &clusterv3.OutlierDetection{
		EnforcingSuccessRate:               never, // Envoy has it on, and Istio has no field to tune it
		Consecutive_5Xx:                    written.GetConsecutive_5XxErrors(),
		EnforcingConsecutive_5Xx:           enforcing(written.GetConsecutive_5XxErrors()),
		ConsecutiveGatewayFailure:          written.GetConsecutiveGatewayErrors(),
		EnforcingConsecutiveGatewayFailure: enforcing(written.GetConsecutiveGatewayErrors()),
		FailurePercentageThreshold:         written.GetFailurePercentageThreshold(),
		EnforcingFailurePercentage:         enforcing(written.GetFailurePercentageThreshold()),
		Interval:                           written.GetInterval(),
		BaseEjectionTime:                   written.GetBaseEjectionTime(),
		MaxEjectionPercent:                 positive(written.GetMaxEjectionPercent()),
	}
	if written.GetSplitExternalLocalOriginErrors() {
		detection.SplitExternalLocalOriginErrors, detection.EnforcingLocalOriginSuccessRate = true, never
		if failures := written.GetConsecutiveLocalOriginFailures(); failures.GetValue() > 0 {
			detection.ConsecutiveLocalOriginFailure, detection.EnforcingConsecutiveLocalOriginFailure = failures, always
		}
	}
	b.OutlierDetection = detection
	b.marks.Add("outlier_detection", setting.Origin)
	if codes := written.GetOutlierDetectionHttpErrorCodes(); len(codes) > 0 {
		b.http.errors = &httpv3.HttpProtocolOptions_OutlierDetection{ErrorMatcher: anyStatus(codes)}
		b.marks.Add(httpOptionsPath+".outlier_detection", setting.Origin.At(".outlierDetectionHttpErrorCodes"))
	}
}

func anyStatus(codes []uint32) *commonv3.MatchPredicate {
	each := make([]*commonv3.MatchPredicate, len(codes))
	for i, code := range codes {
		status := &routev3.HeaderMatcher{Name: ":status", HeaderMatchSpecifier: &routev3.HeaderMatcher_StringMatch{
			StringMatch: &matcherv3.StringMatcher{MatchPattern: &matcherv3.StringMatcher_Exact{Exact: strconv.Itoa(int(code))}},
		}}
		each[i] = &commonv3.MatchPredicate{Rule: &commonv3.MatchPredicate_HttpResponseHeadersMatch{
			HttpResponseHeadersMatch: &commonv3.HttpHeadersMatch{Headers: []*routev3.HeaderMatcher{status}},
		}}
	}
	if len(each) == 1 { // Envoy refuses a set of one
		return each[0]
	}
	return &commonv3.MatchPredicate{Rule: &commonv3.MatchPredicate_OrMatch{OrMatch: &commonv3.MatchPredicate_MatchSet{Rules: each}}}
}
