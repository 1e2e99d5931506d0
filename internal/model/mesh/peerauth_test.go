package mesh_test

import (
	"testing"

	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
	"telltale/test/policytest"
)

func TestPeerModeIsTheNarrowestThatIsSet(t *testing.T) {
	const kind = resource.PeerAuthentication
	m := policytest.New(t)
	expect := func(namespace, app string, port uint32, mode mesh.MTLS, decidedBy string) {
		t.Helper()
		got := mesh.PeerModeOf(m.Ctx, namespace, policytest.Workload(namespace, app).Labels, port)
		if got.Mode != mode || got.Origin.Object.Name != decidedBy {
			t.Errorf("%s/%s:%d is %v, want %v from %q", namespace, app, port, got, mode, decidedBy)
		}
	}
	m.Put(kind, "istio-system", "ignored", `spec: {selector: {matchLabels: {app: api}}, mtls: {mode: DISABLE}}`)
	expect("shop", "api", 80, mesh.Permissive, "")

	m.Put(kind, "istio-system", "mesh", `spec: {mtls: {mode: STRICT}}`)
	m.Put(kind, "shop", "a-namespace", `spec: {mtls: {mode: PERMISSIVE}}`)
	m.Put(kind, "shop", "b-namespace", `spec: {mtls: {mode: DISABLE}}`)
	m.Put(kind, "shop", "api", `spec: {selector: {matchLabels: {app: api}}, portLevelMtls: {"90": {mode: DISABLE}, "91": {mode: UNSET}}}`)
	expect("bank", "api", 90, mesh.Strict, "mesh")
	expect("shop", "cart", 90, mesh.Permissive, "a-namespace")
	expect("shop", "api", 90, mesh.Disable, "api")
	expect("shop", "api", 91, mesh.Permissive, "a-namespace")

	m.PutInvalid(kind, "shop", "younger", `spec: {selector: {matchLabels: {app: api}}, mtls: {mode: STRIC}}`)
	expect("shop", "api", 90, mesh.Strict, "younger")
	expect("shop", "cart", 90, mesh.Permissive, "a-namespace")
	m.PutInvalid(kind, "shop", "unreadable", `spec: {selector: 7}`)
	expect("shop", "cart", 90, mesh.Strict, "unreadable")
}
