package meshload

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"telltale/test/testbed"
)

var tiny = Shape{Services: 6, Pods: 12, Namespaces: 3, Scoped: true}

// serve starts telltale on a folder that holds the tiny mesh.
func serve(t *testing.T) (*Mesh, Server) {
	s := testbed.NewServe(t)
	mesh, err := NewMesh(tiny, Folder(s.ConfigDir))
	testbed.Must(t, err)
	s.Start()
	return mesh, Server{Addr: s.XDSAddr, PID: s.PID()}
}

func TestEachChangeReachesTheProxiesThatItConcerns(t *testing.T) {
	t.Parallel()
	for name, delta := range map[string]bool{"delta": true, "state of the world": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			mesh, server := serve(t)
			report, err := mesh.Run(t.Context(), server, Load{Proxies: 12, Delta: delta, Rounds: 1, Namespace: 1})
			testbed.Must(t, err)
			reached := map[string]int{}
			for _, row := range report.Rows {
				if reached[row.Change] = row.Audience; row.Responses < float64(row.Audience) || row.CPU <= 0 {
					t.Errorf("too little was counted: %+v", row)
				}
			}
			want := map[string]int{
				"start-up": 0, "initial-sync": 12, "endpoint": 4, "virtualservice": 4, "destinationrule": 4, "authorization": 2,
				"new-service": 4, "no-op": 0, "burst": 12,
			}
			if diff := cmp.Diff(want, reached); diff != "" || report.End.PeakMiB == 0 {
				t.Errorf("%s\n%s", report, diff)
			}
		})
	}
}

func TestAChangeThatNeverArrivesFailsTheRun(t *testing.T) {
	t.Parallel()
	mesh, server := serve(t)
	mesh.store = Folder(t.TempDir()) // The server never sees the edits.
	r := &runner{mesh: mesh, server: server}
	ctx, fail := context.WithCancelCause(t.Context())
	defer fail(nil)
	_, err := r.connect(ctx, Load{Proxies: 1}, fail)
	testbed.Must(t, err)

	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	_, err = r.change(ctx, mesh.services[:1], []edit{new(editor).route})
	if err == nil || !strings.Contains(err.Error(), `RouteConfiguration "", marker "~1~"`) {
		t.Errorf("got %v, want an error that names the missing route", err)
	}
}
