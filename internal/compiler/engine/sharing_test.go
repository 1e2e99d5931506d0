package engine

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"github.com/google/go-cmp/cmp"

	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

func TestWorkloadsShareTheirListenersAndKeepTheirOwnNames(t *testing.T) {
	const apps = 4
	e := Load(append(generated(t, apps, 2), parse(t, `{apiVersion: networking.istio.io/v1alpha3, kind: EnvoyFilter,
  metadata: {name: name, namespace: istio-system}, spec: {configPatches: [{applyTo: NETWORK_FILTER,
  match: {listener: {filterChain: {filter: {name: envoy.filters.network.http_connection_manager}}}},
  patch: {operation: MERGE, value: {typed_config: {server_name: patched,
    "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager}}}}]}}`)...), mesh.Options{})
	for i := range apps {
		config := configOf(t, connect(t, e, app{i, 2}.node("sidecar"), func() {}))
		for _, name := range []string{"0.0.0.0_80", "virtualInbound"} {
			listener := config.Snapshot[compiled.Listener].Get(name).Bytes()
			for text, want := range map[string]bool{"patched": true, config.Proxy.Namespace: true, compiled.Placeholders.Namespace: false} {
				if bytes.Contains(listener, []byte(text)) != want {
					t.Errorf("%s of app%d: has %q is %v", name, i, text, !want)
				}
			}
		}
	}
	if runs := e.graph.Computed()["listener.outboundHTTP"]; runs != 1 {
		t.Errorf("the outbound chain was compiled %d times", runs)
	}
}

func TestEachNamespaceHasItsOwnVariantOfATable(t *testing.T) {
	const apps, namespaces = 20, 10
	objects := generated(t, apps, namespaces)
	e := Load(objects, mesh.Options{})
	sessions := []*Session{
		connect(t, e, app{1, namespaces}.node("sidecar"), func() {}), connect(t, e, app{2, namespaces}.node("sidecar"), func() {}),
	}
	table := configOf(t, sessions[0]).Snapshot[compiled.Route].Get("80")
	if other := configOf(t, sessions[1]).Snapshot[compiled.Route].Get("80"); table.Base == nil || table.Base != other.Base {
		t.Fatal("the two tables have no base in common")
	}
	var bareNames []string
	for _, host := range compiled.Decode[*routev3.RouteConfiguration](table).GetVirtualHosts() {
		bareNames = append(bareNames, slices.DeleteFunc(host.GetDomains(), func(d string) bool { return strings.ContainsAny(d, ".*") })...)
	}
	if diff := cmp.Diff([]string{"app1", "app11"}, bareNames); diff != "" {
		t.Error(diff)
	}

	// The host of app1 is the first namespace's own, and comes from the base in the second.
	broken := parse(t, app{1, namespaces}.istio("networking", "VirtualService",
		`{hosts: [$host], http: [{headers: {request: {set: {x-a: "%NO_SUCH_COMMAND%"}}}, route: [{destination: {host: $host}}]}]}`))
	e.Apply(resource.Batch{Upserts: broken})
	for i, s := range sessions {
		config := configOf(t, s)
		if len(config.Refused) != 1 || config.Refused[0].Blame[0].Object != broken[0].Ref {
			t.Errorf("session %d: refused %+v", i, config.Refused)
		}
		again := Load(append(objects, broken...), mesh.Options{})
		want := configOf(t, connect(t, again, app{i + 1, namespaces}.node("sidecar"), func() {}))
		if diff := cmp.Diff(fingerprint(want), fingerprint(config)); diff != "" {
			t.Error(diff)
		}
	}
}
