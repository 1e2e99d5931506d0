package check

import (
	"encoding/json"
	"slices"
	"strings"

	meshconfig "istio.io/api/mesh/v1alpha1"

	"telltale/internal/base/finding"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// meshSettings asks whether each setting of the mesh config has the others that it needs.
func meshSettings(p *pass) {
	if p.o.Ref != resource.MeshConfigRef {
		return
	}
	config := mesh.Config(p.c)
	anyOf := func(kind string, holds func(*resource.Object) bool) bool {
		return slices.ContainsFunc(mesh.RefsOfKind(p.c, kind), func(ref finding.Ref) bool { return holds(mesh.Object(p.c, ref)) })
	}
	sure := slices.ContainsFunc(meshed.Get(p.c, struct{}{}), func(namespace string) bool { return whole(p.c, namespace) })
	switch format, at := config.GetAccessLogFormat(), p.o.At("data.mesh.accessLogFormat"); {
	case format == "":
	case config.GetAccessLogEncoding() == meshconfig.MeshConfig_JSON && !json.Valid([]byte(format)):
		p.report(finding.TelemetryInert, at, "the encoding is JSON and the format is not, so the default format is used").istio("").fix("write the format as a JSON object, or use TEXT")
	case config.GetAccessLogFile() == "" && len(config.GetDefaultProviders().GetAccessLogging()) == 0 &&
		!anyOf(resource.Telemetry, func(o *resource.Object) bool { return len(telemetry(o).GetAccessLogging()) > 0 }):
		p.report(finding.TelemetryInert, at, "nothing turns access logs on").istio("").fix("set accessLogFile: /dev/stdout").ifSure(sure)
	}
	if locality := config.GetLocalityLbSetting(); len(locality.GetFailover())+len(locality.GetFailoverPriority()) > 0 &&
		!anyOf(resource.DestinationRule, func(o *resource.Object) bool {
			return strings.Contains(destinationRule(o).String(), "outlier_detection")
		}) {
		p.report(finding.TrafficSettingInert, p.o.At("data.mesh.localityLbSetting"), "locality failover needs outlierDetection, and no DestinationRule has it").
			so("traffic is spread over all localities").fix("add outlierDetection to the rule of each service that should fail over").ifSure(sure)
	}
}
