package scope

import (
	"encoding/json"
	"slices"
	"strings"

	meshconfig "istio.io/api/mesh/v1alpha1"

	"telltale/internal/analysis/check/facts"
	"telltale/internal/analysis/check/rule"
	"telltale/internal/base/finding"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

func meshSettings(p *rule.Pass) {
	if p.Ref != resource.MeshConfigRef {
		return
	}
	config := mesh.Config(p.Ctx)
	logs := config.GetAccessLogFile() != "" || len(config.GetDefaultProviders().GetAccessLogging()) > 0 ||
		slices.ContainsFunc(facts.ObjectsOf(p.Ctx, resource.Telemetry), func(o *resource.Object) bool {
			return len(facts.Telemetry(o).GetAccessLogging()) > 0
		})
	sure := slices.ContainsFunc(facts.SidecarNamespaces(p.Ctx), func(namespace string) bool { return facts.HasAll(p.Ctx, namespace) })
	switch format, at := config.GetAccessLogFormat(), p.At("data.mesh.accessLogFormat"); {
	case format == "":
	case config.GetAccessLogEncoding() == meshconfig.MeshConfig_JSON && !json.Valid([]byte(format)):
		p.Report(finding.TelemetryInert, at, "the encoding is JSON and the format is not, so the default format is used").Istio("").
			Help("write the format as a JSON object, or use TEXT")
	case !logs:
		p.Report(finding.TelemetryInert, at, "nothing turns access logs on").Istio("").Help("set accessLogFile: /dev/stdout").IfSure(sure)
	}
	locality := config.GetLocalityLbSetting()
	failsOver := len(locality.GetFailover())+len(locality.GetFailoverPriority()) > 0
	detects := func(o *resource.Object) bool {
		return strings.Contains(facts.DestinationRule(o).String(), "outlier_detection")
	}
	if failsOver && !slices.ContainsFunc(facts.ObjectsOf(p.Ctx, resource.DestinationRule), detects) {
		p.Report(finding.TrafficSettingInert, p.At("data.mesh.localityLbSetting"),
			"locality failover needs outlierDetection, and no DestinationRule has it").
			Note("traffic is spread over all localities").Help("add outlierDetection to the rule of each service that should fail over").
			IfSure(sure)
	}
}
