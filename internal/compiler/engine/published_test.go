package engine

import (
	"slices"
	"strings"
	"testing"

	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"

	"github.com/google/go-cmp/cmp"

	"telltale/internal/base/memo"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// duringEdit runs do while an edit that has applied text is unfinished.
func duringEdit(t *testing.T, e *Engine, text string, do func()) {
	e.Edit(func(tx *Tx) {
		tx.Apply(resource.Batch{Upserts: parse(t, text)})
		tx.Affected()
		do()
	})
}

func addressesOf(t failer, s *Session) (addresses []string) {
	r := configOf(t, s).Snapshot[compiled.Endpoint].Get("outbound|80||app1.team1.svc.cluster.local")
	for _, group := range compiled.Decode[*endpointv3.ClusterLoadAssignment](r).GetEndpoints() {
		for _, e := range group.GetLbEndpoints() {
			addresses = append(addresses, e.GetEndpoint().GetAddress().GetSocketAddress().GetAddress())
		}
	}
	return addresses
}

func TestAPreviewReachesProxiesDuringAnEdit(t *testing.T) {
	a := app{1, 2}
	moved := strings.ReplaceAll(a.pod()+a.endpoints(true), a.ip(), "10.244.9.9")
	otherAccount := strings.Replace(moved, "spec: {", "spec: {serviceAccountName: new, ", 1)
	for name, test := range map[string]struct{ change, want string }{
		"a pod that moves":                    {moved, "10.244.9.9"},
		"an identity that no cluster lists":   {otherAccount, a.ip()},
		"a change that leaves no healthy one": {a.endpoints(false), a.ip()},
	} {
		t.Run(name, func(t *testing.T) {
			e, notices := New(mesh.Options{}), 0
			e.Apply(resource.Batch{Upserts: generated(t, 4, 2)})
			s := connect(t, e, nodes[0], func() { notices++ })
			clusters := configOf(t, s).Snapshot[compiled.Cluster]
			expect := func(when, want string) {
				t.Helper()
				if got := addressesOf(t, s); !slices.Equal(got, []string{want}) {
					t.Errorf("%s the endpoints are %v, want %s", when, got, want)
				}
			}
			duringEdit(t, e, a.rule("connectionPool: {tcp: {maxConnections: 5}}"), func() {
				e.Preview(resource.Batch{Upserts: parse(t, test.change)})
				expect("during the edit", test.want)
				if told, changed := notices > 0, test.want != a.ip(); told != changed {
					t.Errorf("the session was notified %d times", notices)
				}
				if !configOf(t, s).Snapshot[compiled.Cluster].Equal(clusters) {
					t.Error("a part of the unfinished edit was published")
				}
			})
			expect("after the edit", test.want)
			e.Preview(resource.Batch{})
			expect("once the preview is withdrawn", a.ip())
		})
	}
}

func TestPeekSeesTheLastFinishedEdit(t *testing.T) {
	e, a := New(mesh.Options{}), app{1, 2}
	services := func() (count int) {
		e.Peek(func(c *memo.Ctx) { count = len(mesh.RefsOfKind(c, resource.Service)) })
		return count
	}
	duringEdit(t, e, a.whole(), func() {
		if services() != 0 {
			t.Error("an unfinished edit shows")
		}
	})
	if services() != 1 {
		t.Error("a finished edit does not show")
	}
}

func TestANewSessionIsServedDuringAnEditAndThenGetsItsResult(t *testing.T) {
	objects, a := generated(t, 4, 2), app{1, 2}
	limit := a.rule("connectionPool: {tcp: {maxConnections: 5}}")
	e, notices := Load(objects, mesh.Options{}), 0
	s := connect(t, e, nodes[0], func() { notices++ })
	duringEdit(t, e, limit, func() {
		if diff := cmp.Diff(fresh(t, objects)[0], fingerprint(s.Early())); diff != "" || notices > 0 {
			t.Errorf("during the edit, with %d notices: %s", notices, diff)
		}
	})
	if notices != 1 || s.Early() != nil || e.EditEnded() != nil {
		t.Errorf("after the edit: %d notices, or it still counts as running", notices)
	}
	if diff := cmp.Diff(fresh(t, append(objects, parse(t, limit)...))[0], fingerprint(configOf(t, s))); diff != "" {
		t.Errorf("after the edit: %s", diff)
	}
}
