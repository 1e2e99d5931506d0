package trustdomain

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"telltale/internal/base/records"
	"telltale/internal/model/resource"
)

// world is the replicas of one control plane, each with one proxy, on the test's own clock.
type world struct {
	records.Store
	t *testing.T

	mu       sync.Mutex
	wanted   string
	replicas []string
	behind   string // the replica whose proxy takes no config
	failure  error  // of the store
}

type replica struct {
	*Keeper
	*world
	applied resource.TrustDomains
	stop    func()
}

func newWorld(t *testing.T, replicas ...string) *world {
	return &world{Store: records.Memory(), t: t, wanted: "old", replicas: replicas}
}

func (w *world) set(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
}

func get[T any](w *world, field *T) (value T) {
	w.set(func() { value = *field })
	return value
}

func (w *world) Update(ctx context.Context, name string, change records.Change) error {
	if err := get(w, &w.failure); err != nil {
		return err
	}
	return w.Store.Update(ctx, name, change)
}

func (w *world) start(id string, lifetime time.Duration) *replica {
	ctx, stop := context.WithCancel(w.t.Context())
	r := &replica{world: w, stop: stop}
	var err error
	r.Keeper, err = Open(ctx, Options{
		State: w, Lifetime: lifetime, Self: id, Log: slog.New(slog.DiscardHandler),
		Wanted:   func() string { return get(w, &w.wanted) },
		Replicas: func() []string { return slices.Clone(w.replicas) },
		Proxies:  func() ([]Proxy, bool) { return []Proxy{{Name: id + "-proxy", UpToDate: get(w, &w.behind) != id}}, true },
		Apply: func(b resource.Batch) {
			w.set(func() { r.applied = *resource.Spec[*resource.TrustDomains](b.Upserts[0]) })
		},
	})
	if err != nil {
		w.t.Fatal(err)
	}
	r.Domains()
	go r.Run(ctx)
	return r
}

// after lets time pass, and checks the domain that signs, those in use and those retired.
func (r *replica) after(pause time.Duration, want string) {
	r.t.Helper()
	time.Sleep(pause)
	synctest.Wait()
	applied := get(r.world, &r.applied)
	if got := fmt.Sprint(r.Domains()[0], " ", applied.InUse, applied.Retired); got != want {
		r.t.Errorf("got %s, want %s", got, want)
	}
}

func (r *replica) wantFault(part string) {
	r.t.Helper()
	if !strings.Contains(fmt.Sprint(r.Fault()), part) {
		r.t.Errorf("the fault is %v, want %q", r.Fault(), part)
	}
}

func TestNoReplicaSwitchesUntilAllProxiesAccept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, "a", "b")
		a, b := w.start("a", time.Hour), w.start("b", time.Hour)
		w.set(func() { w.wanted, w.behind = "new", "b" })
		a.after(2*time.Minute, "old [old] []")
		a.wantFault("these replicas may not accept it: b")
		b.wantFault("not taken the config that accepts it: b-proxy")
		w.set(func() { w.behind = "" })
		a.after(5*time.Second, "new [new old] []")
		b.after(59*time.Minute, "new [new old] []")
		b.wantFault("<nil>")
		a.after(2*time.Minute, "new [new] [old]")
	})
}

func TestAnEditWhileDownWaitsForProxiesToReconnect(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, "a")
		w.start("a", time.Hour).stop()
		w.set(func() { w.wanted = "new" })
		a := w.start("a", time.Minute) // the certificates of before last longer
		a.after(10*time.Second, "old [old] []")
		a.after(time.Second, "new [new old] []")
		a.stop()
		a = w.start("a", time.Minute)
		a.after(59*time.Minute, "new [new old] []")
		a.after(time.Minute, "new [new] [old]")
	})
}

func TestAChangeOfMind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, "a")
		a := w.start("a", time.Hour)
		for _, step := range []struct {
			wanted string
			pause  time.Duration
			want   string
		}{
			{"typo", 2 * time.Second, "old [old] []"}, {"new", 30 * time.Minute, "new [new old] []"},
			{"third", 40 * time.Minute, "third [new third] [old]"}, {"old", time.Minute, "old [new old third] []"},
		} {
			w.set(func() { w.wanted = step.wanted })
			a.after(step.pause, step.want)
		}
	})
}

func TestAChangeThatCannotBeSavedIsNotMade(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, "a")
		a := w.start("a", time.Hour)
		w.set(func() { w.wanted, w.failure = "new", errors.New("the disk is full") })
		a.after(20*time.Second, "old [old] []")
		a.wantFault("the disk is full")
		w.set(func() { w.failure = nil })
		a.after(time.Second, "new [new old] []")
		w.set(func() { w.failure = errors.New("the disk is full") })
		a.after(61*time.Minute, "new [new] [old]")
	})
}
