package extension

import (
	"slices"

	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/analysis/check/facts"
	"telltale/internal/analysis/check/rule"
	"telltale/internal/base/finding"
	"telltale/internal/compiler/patch"
)

const localRateLimit, globalRateLimit = "http.local_ratelimit.v3.LocalRateLimit", "http.ratelimit.v3.RateLimit"

// switchedOff finds a local rate limit that applies to no share of the requests.
func switchedOff(p *rule.Pass, limit jsonValue) {
	for _, name := range []string{"filter_enabled", "filter_enforced"} {
		share := limit.field(fold(name))
		if !share.set() {
			p.Report(finding.FilterConfigInert, limit.field("tokenbucket").at,
				"the rate limit has no %s, which defaults to 0%% of requests", name).
				Note("the filter loads and never limits a request").
				Help("set filter_enabled and filter_enforced, each with default_value: {numerator: 100}")
		} else if !share.field("defaultvalue").field("numerator").set() {
			p.Report(finding.FilterConfigInert, share.at, "%s has no numerator, which defaults to 0", name).
				Note("the filter loads and never limits a request").Help("set default_value: {numerator: 100}")
		}
	}
}

func halfRateLimit(p *proxyPass, fate patch.Fate) {
	written := func(holds func(jsonValue) bool) bool {
		return slices.ContainsFunc(p.config.Plan.Patches, func(other *patch.Patch) bool {
			return slices.ContainsFunc(valuesOf(other), holds)
		})
	}
	actions := func(v jsonValue) bool { return v.is(".ratelimits") && v.GetStructValue() != nil }
	inert := func(at finding.Origin, format string, args ...any) *finding.Draft {
		return p.Report(finding.FilterConfigInert, at, format, args...).
			IfSure(!p.assumed() && facts.HasAll(p.Ctx, fate.Patch.Origin.Object.Namespace))
	}
	const addActions = "add rate_limits actions with a VIRTUAL_HOST or HTTP_ROUTE patch"
	added := fate.Patch.Spec.GetApplyTo() == networking.EnvoyFilter_HTTP_FILTER && inserts(fate.Patch)
	for _, value := range valuesOf(fate.Patch) {
		global, isGlobal := value.config(globalRateLimit)
		local, isLocal := value.config(localRateLimit)
		switch stage := global.field("stage").GetNumberValue(); {
		case isGlobal && added && !written(actions):
			inert(value.at, "no route or virtual host has rate_limits, so the rate limit service is never asked").Help(addActions)
		case isGlobal && added && !written(func(v jsonValue) bool { return actions(v) && v.field("stage").GetNumberValue() == stage }):
			inert(value.at, "the filter reads only the rate_limits of stage %v, and there are none", stage).Help("use one stage in both")
		case isLocal && added && !written(func(v jsonValue) bool { return v.is(".tokenbucket") }):
			inert(value.at, "neither the filter nor any route has a token_bucket, so nothing is limited").
				Help("add a token_bucket, here or in a route's typed_per_filter_config")
		case isLocal && local.field("descriptors").set() && !written(actions):
			inert(local.field("descriptors").at, "no rate_limits produce descriptors, so these buckets are never used").Help(addActions)
		case actions(value) && !written(func(v jsonValue) bool {
			_, a := v.config(globalRateLimit)
			_, b := v.config(localRateLimit)
			return a || b
		}):
			inert(value.at, "the proxy has no rate limit filter to read these actions").Help("insert one with an HTTP_FILTER patch")
		}
	}
}
