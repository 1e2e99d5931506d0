package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"telltale/test/testbed"
)

const pluginGateway = `
apiVersion: networking.istio.io/v1
kind: Gateway
metadata: {name: edge-%[1]d, namespace: default}
spec:
  selector: {app: edge}
  servers: [{port: {number: %[1]d, name: http, protocol: HTTP}, hosts: ["*"], bind: %[2]s}]
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: edge-%[1]d, namespace: default}
spec: {hosts: ["*"], gateways: [edge-%[1]d], http: [{directResponse: {status: 200}}]}
`

func TestAPluginThatCannotBeLoadedKeepsNoPolicyFromARunningProxy(t *testing.T) {
	t.Parallel()
	module, _ := testbed.BuildStamp(t)
	for _, protocol := range []string{"delta", "sotw"} {
		t.Run(protocol, func(t *testing.T) {
			t.Parallel()
			var published atomic.Bool
			files := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				switch {
				case r.URL.Path == "/stamp.wasm" && published.Load():
					http.ServeFile(w, r, module)
				case r.URL.Path == "/garbled.wasm":
					_, _ = fmt.Fprint(w, "\x00asm and nothing that runs")
				default:
					http.NotFound(w, r)
				}
			}))
			t.Cleanup(files.Close)
			m, port := testbed.NewMesh(t, testbed.MeshOptions{}), testbed.FreePort(t)
			options := testbed.WorkloadOptions{Name: "edge", Router: true, Args: []string{"--xds-protocol", protocol}}
			edge := m.Join(options)
			m.Apply("gateway.yaml", fmt.Sprintf(pluginGateway, port, edge.IP))
			url := "http://" + edge.Addr(port)
			plugin := func(name, spec string) {
				m.Write(name+".yaml", fmt.Sprintf("apiVersion: extensions.istio.io/v1alpha1\nkind: WasmPlugin\n"+
					"metadata: {name: %s, namespace: default}\nspec: {pluginConfig: {at: edge}, %s}\n", name, spec))
			}
			refused := func(reason string) {
				t.Helper()
				testbed.Eventually(t, func() error {
					_, err := m.Ask("proxy-status")
					return wantError(err, reason)
				})
			}
			denyArrives := func(path string) {
				t.Helper()
				m.Write("deny-"+path+".yaml", fmt.Sprintf("apiVersion: security.istio.io/v1\nkind: AuthorizationPolicy\n"+
					"metadata: {name: %[1]s, namespace: default}\nspec: {action: DENY, rules: [{to: [{operation: {paths: [/%[1]s]}}]}]}\n", path))
				testbed.Eventually(t, edge.Expect(http.StatusForbidden, url+"/"+path))
				testbed.Eventually(t, edge.Expect(http.StatusOK, url))
			}
			stamped := func() error {
				reply, err := edge.Call(url)
				if err == nil && reply.Header.Get("x-stamp") == "" {
					err = fmt.Errorf("the plugin did not see a request that got %d", reply.Status)
				}
				return err
			}

			plugin("stamp", "url: "+files.URL+"/stamp.wasm")
			refused("default.stamp: fetching")
			denyArrives("first")
			m.Restart()
			refused("default.stamp: fetching")
			denyArrives("second")

			published.Store(true)
			testbed.Eventually(t, stamped)
			testbed.Eventually(t, func() error {
				_, err := m.Ask("wait")
				return err
			})

			// A plugin that has been loaded goes on guarding, whatever becomes of its next module.
			plugin("stamp", "url: "+files.URL+"/gone.wasm")
			refused("default.stamp: fetching")
			denyArrives("third")
			testbed.Must(t, stamped())
			plugin("stamp", "url: "+files.URL+"/garbled.wasm")
			refused("default.stamp: rejected by Envoy")
			denyArrives("fourth")
			testbed.Must(t, stamped())

			// A new one that Envoy cannot start fails closed.
			plugin("garbled", "url: "+files.URL+"/garbled.wasm")
			refused("default.garbled: rejected by Envoy")
			testbed.Eventually(t, edge.Expect(http.StatusInternalServerError, url))

			// A proxy that has never served without the plugin does not start to.
			edge.Agent.Stop()
			edge.StartAgent()
			edge.Agent.Eventually(func() error { return wantError(edge.Ready(), "default.garbled: rejected by Envoy") })
			if reply, _ := edge.Call(url); reply.Status == http.StatusOK {
				t.Error("a new proxy served a request without its plugin")
			}
		})
	}
}

func TestAPortDoesNotOpenWithoutThePluginThatCameWithIt(t *testing.T) {
	t.Parallel()
	m, port := testbed.NewMesh(t, testbed.MeshOptions{Files: map[string]string{"plugin.yaml": `
apiVersion: extensions.istio.io/v1alpha1
kind: WasmPlugin
metadata: {name: login, namespace: default}
spec: {url: "http://` + testbed.FreeAddr(t) + `/login.wasm"}
`}}), testbed.FreePort(t)
	edge := m.Join(testbed.WorkloadOptions{Name: "edge", Router: true})
	m.Write("gateway.yaml", fmt.Sprintf(pluginGateway, port, edge.IP))
	testbed.Eventually(t, func() error {
		_, err := m.Ask("proxy-status")
		return wantError(err, "default.login: fetching")
	})
	stats, err := edge.Admin.Get("/stats?filter=listener_manager.total")
	wantInPage(t, stats, err, "total_listeners_active: 0", "total_listeners_warming: 1")
}
