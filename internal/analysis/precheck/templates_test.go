package precheck

import (
	"fmt"
	"testing"

	"telltale/internal/model/resource"
	"telltale/internal/source/target"
)

// Istio's own templates are not in this project, so one of ours stands in. make migrate checks a real installation.
func TestAStockTemplateDrawsNothingHoweverItIsSpaced(t *testing.T) {
	known := stockReleases
	t.Cleanup(func() { stockReleases = known })
	stockReleases = []stockRelease{{28, 0, "a15f651dd2"}, {29, 6, ""}} // of "spec: {a: b}", by the command that the table gives

	const injector = `{apiVersion: v1, kind: ConfigMap, data: {config: %q},
  metadata: {name: istio-sidecar-injector, namespace: istio-system, labels: {app.kubernetes.io/version: 1.29.6}}}`
	for template, want := range map[string]int{"spec: {a: b}": 0, "spec:\r\n    {a: b}\r\n": 0, "spec: {a: c}": 1} {
		text := fmt.Sprintf(injector, fmt.Sprintf("templates: {sidecar: %q}", template))
		var input target.Target
		input.Upserts, input.Unreadable = resource.Parse("injector.yaml", []byte(text), resource.Options{})
		if found := Run(&input, Options{}).Findings(); len(found) != want {
			t.Errorf("the template %q draws %v, and should draw %d", template, found, want)
		}
	}
}
