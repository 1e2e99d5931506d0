package debugapi

import (
	"net/http"
	"net/http/httptest"
	"reflect"
	"sync/atomic"
	"testing"
	"time"

	"telltale/internal/base/finding"
	"telltale/internal/control/health"
	"telltale/internal/control/rollout"
)

// serverSaying answers as one server that is not of a group. It gives the answers in turn, and repeats the last.
func serverSaying[T any](t *testing.T, answers ...T) string {
	var asked atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == ReplicasPath {
			WriteJSON(w, []string{})
		} else {
			WriteJSON(w, answers[min(int(asked.Add(1)), len(answers))-1])
		}
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func TestStatusHasEachProblemOnce(t *testing.T) {
	waiting := rollout.Hold{Object: finding.Ref{Kind: "VirtualService", Namespace: "shop", Name: "cart"}, Reason: "waiting"}
	rejected := rollout.Hold{Object: finding.Ref{Kind: "EnvoyFilter", Namespace: "shop", Name: "late"}, Reason: "rejected"}
	nack := func(proxies ...string) health.Problem {
		return health.Problem{Kind: health.KindRejected, Severity: health.Error, Message: "no", Proxies: proxies}
	}
	moved := health.Problem{Kind: health.KindAbsent, Severity: health.Pending, Proxies: []string{"b.shop"}}
	unsaved := health.Problem{Kind: health.KindUnsaved, Severity: health.Warning}
	client := Client{Servers: []string{
		serverSaying(t, health.Status{Holds: []rollout.Hold{waiting}, Problems: []health.Problem{nack("a.shop"), moved}}),
		serverSaying(t, health.Status{
			Holds: []rollout.Hold{rejected, waiting}, Problems: []health.Problem{unsaved, nack("b.shop")},
			Proxies: []health.Proxy{{Name: "b", Namespace: "shop"}},
		}),
	}}
	all, err := client.Status(t.Context())
	unsaved.Server = client.Servers[1]
	if err != nil || !reflect.DeepEqual(all.Problems, []health.Problem{nack("a.shop", "b.shop"), unsaved}) {
		t.Errorf("got %+v, %v", all.Problems, err)
	}
	if !reflect.DeepEqual(all.Holds, []rollout.Hold{waiting, rejected}) {
		t.Errorf("the holds are %+v", all.Holds)
	}
	if all.Narrowed("c", "shop").Failing() || !all.Narrowed("", "shop").Failing() {
		t.Error("a rejection counts for the wrong proxies")
	}
}

func TestWaitTrustsNoPartialAnswer(t *testing.T) {
	ok := health.Outcome{OK: true, Status: health.Status{Problems: []health.Problem{}}}
	unasked, older, draining := ok, health.Outcome{OK: true}, health.Outcome{TimedOut: true}
	unasked.Peers = []string{"another"}
	draining.Problems = []health.Problem{{Kind: health.KindDraining, Severity: health.Pending, Until: time.Now().Add(time.Hour)}}
	for _, c := range []struct {
		name          string
		answers       []health.Outcome
		outlast, want bool
	}{
		{"a replica was not asked", []health.Outcome{unasked}, false, false},
		{"the server lists no problems", []health.Outcome{older}, false, false},
		{"a drain outlasts the timeout that was given", []health.Outcome{draining, ok}, false, false},
		{"a drain outlasts the default timeout", []health.Outcome{draining, ok}, true, true},
	} {
		client := Client{Servers: []string{serverSaying(t, c.answers...)}}
		if got, err := client.Wait(t.Context(), WaitOptions{Timeout: time.Millisecond, OutlastDrain: c.outlast}); err != nil || got.OK != c.want {
			t.Errorf("%s: got %+v, %v", c.name, got, err)
		}
	}
}
