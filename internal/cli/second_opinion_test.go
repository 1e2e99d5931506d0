package cli

import (
	"strings"
	"testing"

	"telltale/test/testbed"
)

func TestEnvoyIsNotAskedAboutADownloadThatTheAgentMakes(t *testing.T) {
	t.Setenv("TELLTALE_ENVOY", testbed.EnvoyPath(t))
	const plugins = `--- WasmPlugin image
selector: {matchLabels: {app: web}}
url: oci://registry.example/plugin:1
--- WasmPlugin network
selector: {matchLabels: {app: web}}
type: NETWORK
url: https://files.example/plugin.wasm
--- EnvoyFilter discovered
workloadSelector: {labels: {app: web}}
configPatches:
- applyTo: EXTENSION_CONFIG
  patch:
    operation: ADD
    value:
      name: plugin
      typed_config:
        '@type': type.googleapis.com/udpa.type.v1.TypedStruct
        type_url: type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm
        value: {config: {vm_config: {runtime: envoy.wasm.runtime.v8, code: {remote: {http_uri: {uri: "https://files.example/a.wasm"}}}}}}
- applyTo: HTTP_FILTER
  match: {context: SIDECAR_INBOUND}
  patch:
    operation: INSERT_FIRST
    value:
      name: plugin
      config_discovery: {config_source: {ads: {}}, type_urls: [type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm]}
`
	if out, code := runInProcess(t, manifests(t, plugins, "<"), "check", "--envoy", "-"); code != 0 || strings.Contains(out, "Envoy says") {
		t.Errorf("exit %d\n%s", code, out)
	}
}
