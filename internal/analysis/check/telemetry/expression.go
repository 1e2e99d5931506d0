package telemetry

import (
	"regexp"
	"slices"
	"strings"

	api "istio.io/api/telemetry/v1alpha1"

	"telltale/internal/analysis/check/facts"
	"telltale/internal/analysis/check/rule"
	"telltale/internal/analysis/check/words"
	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/compiler/compile/upstream"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// attributes are the members of those objects in Envoy's CEL environment that have a fixed set.
var attributes = map[string][]string{
	"request": strings.Fields(`path url_path host scheme method headers headers_bytes referer useragent time id protocol query
		duration size total_size`),
	"response": strings.Fields("code code_details flags grpc_status headers headers_bytes trailers size total_size backend_latency"),
}

var (
	quoted    = regexp.MustCompile(`"[^"]*"|'[^']*'`)
	attribute = regexp.MustCompile(`(?:^|[^\w.])(request|response)\.(\w+)`)
	bareWord  = regexp.MustCompile(`^[A-Za-z][\w-]*$`)
)

func expressions(p *rule.Pass) {
	for i, logging := range facts.Telemetry(p.Object).GetAccessLogging() {
		unknownAttributes(p, logging.GetFilter().GetExpression(), p.At("spec.accessLogging[%d].filter.expression", i),
			"the test is never true, so those requests are not logged")
	}
	for i, metrics := range facts.Telemetry(p.Object).GetMetrics() {
		for j, override := range metrics.GetOverrides() {
			at := p.At("spec.metrics[%d].overrides[%d]", i, j)
			if name := override.GetMatch().GetCustomMetric(); strings.HasPrefix(name, "istio_") {
				p.Report(finding.TelemetryInert, at.At(".match.customMetric"),
					"the proxy adds istio_ to a name only on export, so no metric is called %s", name).
					Istio("").
					Help("use metric, such as REQUEST_COUNT, or the name without the prefix")
			}
			for _, tag := range lists.SortedKeys(override.GetTagOverrides()) {
				const unknown = "the tag is reported as unknown"
				value, at := override.GetTagOverrides()[tag].GetValue(), at.At(".tagOverrides").Key(tag).At(".value")
				unknownAttributes(p, value, at, unknown)
				if override.GetTagOverrides()[tag].GetOperation() == api.MetricsOverrides_TagOverride_REMOVE {
					removedTag(p, tag, p.At("spec.metrics[%d].overrides[%d].tagOverrides", i, j).Key(tag))
				}
				if bareWord.MatchString(value) && value != "true" && value != "false" {
					p.Report(finding.TelemetryInert, at, "the value is a CEL expression, and %s is no attribute", value).Istio("").
						Note(unknown).Help(`quote it twice: "'%s'"`, value)
				}
				if override.GetTagOverrides()[tag].GetOperation() == api.MetricsOverrides_TagOverride_UPSERT {
					leftOutTag(p, tag, value, at)
				}
			}
		}
	}
}

// leftOutTag is for stock Envoy, which is what a control plane's own agents run.
func leftOutTag(p *rule.Pass, tag, expression string, at finding.Origin) {
	if options := mesh.OptionsOf(p.Ctx); options.Offline && options.Build != mesh.Upstream {
		return
	}
	if _, usable := upstream.LabelName(tag); !usable {
		p.Report(finding.TelemetryInert, at, "on stock Envoy the tag is left out: a label cannot be called %q", tag).
			Help("rename it").OfVariant(finding.OnlyOnStockEnvoy)
	} else if _, err := upstream.LabelFormat(expression); err != nil {
		p.Report(finding.TelemetryInert, at, "on stock Envoy this value of %s is left out: %v", tag, err).
			Help("use only Envoy's attributes, comparisons and conditions; the standard labels already name the peer").
			OfVariant(finding.OnlyOnStockEnvoy)
	}
}

func unknownAttributes(p *rule.Pass, expression string, at finding.Origin, consequence string) {
	for _, use := range attribute.FindAllStringSubmatch(quoted.ReplaceAllString(expression, ""), -1) {
		if known := attributes[use[1]]; !slices.Contains(known, use[2]) {
			p.Report(finding.TelemetryInert, at, "Envoy has no attribute %s.%s", use[1], use[2]).Istio("").Note("%s", consequence).
				Help("use one of %s", strings.Join(known, ", ")).Suggest(words.Nearest(use[2], known))
		}
	}
}

// standardTags are the labels of Istio's standard metrics.
var standardTags = strings.Fields(`reporter request_protocol response_code grpc_response_status response_flags connection_security_policy
	source_workload source_workload_namespace source_principal source_app source_version source_cluster
	source_canonical_service source_canonical_revision destination_canonical_service destination_canonical_revision
	destination_workload destination_workload_namespace destination_principal destination_app destination_version destination_cluster
	destination_service destination_service_name destination_service_namespace`)

// removedTag asks whether there is such a tag to remove. Only a near miss is sure, since a Telemetry outside the input may add any.
func removedTag(p *rule.Pass, tag string, at finding.Origin) {
	if slices.Contains(standardTags, tag) {
		return
	}
	for _, ref := range mesh.RefsOfKind(p.Ctx, resource.Telemetry) {
		for _, metrics := range facts.Telemetry(mesh.Object(p.Ctx, ref)).GetMetrics() {
			for _, override := range metrics.GetOverrides() {
				if override.GetTagOverrides()[tag].GetValue() != "" {
					return
				}
			}
		}
	}
	meant := words.Nearest(tag, standardTags)
	p.Report(finding.TelemetryInert, at, "no metric has a tag %s to remove", tag).Istio("").
		Help("name a standard tag, or one that a Telemetry adds").Suggest(meant).IfSure(meant != "")
}

func logFilters(p *rule.Pass) {
	entries := facts.Telemetry(p.Object).GetAccessLogging()
	unfiltered := slices.IndexFunc(entries, func(e *api.AccessLogging) bool { return len(e.GetProviders()) > 0 && e.GetFilter() == nil })
	for i, e := range entries {
		if unfiltered >= 0 && e.GetFilter() != nil && len(e.GetProviders()) == 0 {
			p.Report(finding.TelemetryInert, p.At("spec.accessLogging[%d].filter", i),
				"a filter applies only to the providers of its own entry, and this entry names none").
				Note("every request is logged").See(p.At("spec.accessLogging[%d].providers", unfiltered), "the providers").
				Help("remove the dash, so that providers and filter are in one entry")
		}
	}
}
