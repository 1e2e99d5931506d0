package validate

import (
	"github.com/google/cel-go/common"
	"github.com/google/cel-go/parser"
	telemetry "istio.io/api/telemetry/v1alpha1"
)

func telemetryPolicy(f field, policy *telemetry.Telemetry) {
	targets(f, policy.TargetRef, policy.TargetRefs)
	each(f, "tracing", policy.Tracing, func(f field, tracing *telemetry.Tracing) {
		if _, unnamed := tracing.CustomTags[""]; unnamed {
			f.at("customTags").key("").refuse("a tag has no name", "name it")
		}
	})
	each(f, "metrics", policy.Metrics, func(f field, metrics *telemetry.Metrics) {
		each(f, "overrides", metrics.Overrides, func(f field, override *telemetry.MetricsOverrides) {
			for name, tag := range sorted(override.TagOverrides) {
				f.at("tagOverrides").key(name).need(tag.Value != "" || tag.Operation == telemetry.MetricsOverrides_TagOverride_REMOVE,
					"value", " unless the operation is REMOVE")
			}
		})
	})
	each(f, "accessLogging", policy.AccessLogging, func(f field, logging *telemetry.AccessLogging) {
		if logging.Filter == nil {
			return
		}
		if _, issues := parser.Parse(common.NewTextSource(logging.Filter.Expression)); len(issues.GetErrors()) > 0 {
			f.at("filter.expression").refuse("expression is not CEL: "+issues.GetErrors()[0].Message,
				"write a condition such as response.code >= 400")
		}
	})
}
