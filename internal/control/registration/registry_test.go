package registration

import (
	"bytes"
	"context"
	"log/slog"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"telltale/internal/base/finding"
	"telltale/internal/model/resource"
	"telltale/internal/protocol/link"
	"telltale/internal/protocol/spiffe"
)

const group = `{"apiVersion": "networking.istio.io/v1", "kind": "WorkloadGroup", "metadata": {"name": "db", "namespace": "shop"},
	"spec": {"metadata": {"labels": {"app": "db"}}, "template": {"serviceAccount": "db", "ports": {"sql": 5432}}}}`

var vm = Claim{Identity: spiffe.Identity{Namespace: "shop", ServiceAccount: "db"}, Group: "db", Address: "10.0.0.5",
	Labels: map[string]string{"app": "mine", "rack": "7"}}

// world stands for the objects in effect. Its clock is synctest's.
type world struct {
	*Registry
	t       *testing.T
	stop    context.CancelFunc
	objects sync.Map
}

func start(t *testing.T, file string, documents ...string) *world {
	w := &world{t: t}
	w.write(documents...)
	w.Registry = New(Options{Lookup: w.lookup, Emit: w.apply, File: file, Log: slog.New(slog.DiscardHandler)})
	var ctx context.Context
	ctx, w.stop = context.WithCancel(t.Context())
	go w.Run(ctx)
	return w
}

func (w *world) write(documents ...string) {
	for _, document := range documents {
		o, err := resource.FromJSON([]byte(document), resource.Options{})
		if err != nil {
			w.t.Fatal(err)
		}
		w.objects.Store(o.Ref, o)
	}
}

func (w *world) lookup(ref finding.Ref) *resource.Object {
	stored, _ := w.objects.Load(ref)
	o, _ := stored.(*resource.Object)
	return o
}

func (w *world) apply(batch resource.Batch) {
	for _, ref := range batch.Deletes {
		w.objects.Delete(ref)
	}
	for _, o := range batch.Upserts {
		w.objects.Store(o.Ref, o)
	}
}

func (w *world) after(wait time.Duration, want string) {
	w.t.Helper()
	time.Sleep(wait)
	synctest.Wait()
	got := "absent"
	if o := w.lookup(vm.entryRef()); o != nil && bytes.Contains(o.JSON, []byte(`"True"`)) {
		got = "healthy"
	} else if o != nil {
		got = "unhealthy"
	}
	if got != want {
		w.t.Errorf("the entry is %s, want %s", got, want)
	}
}

func (w *world) refused(m link.Member, want string) {
	w.t.Helper()
	if got := (<-m.Terms()).Refusal; !strings.Contains(got, want) || got != "" && want == "" {
		w.t.Errorf("the refusal is %q, want %q", got, want)
	}
}

func TestAnEntryOutlivesItsAgentByTheGracePeriod(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := start(t, "", group)
		first := w.Join(vm)
		w.after(0, "unhealthy")
		first.SetHealthy(true)
		for _, part := range []string{`"app":"db"`, `"rack":"7"`, `"sql":5432`, `"name":"db-10.0.0.5"`} {
			if text := w.lookup(vm.entryRef()).JSON; !bytes.Contains(text, []byte(part)) {
				t.Errorf("no %s in %s", part, text)
			}
		}
		second := w.Join(vm) // before the first is seen to end
		first.Leave()
		first.SetHealthy(false)
		w.after(time.Hour, "healthy")
		second.Leave()
		w.after(DefaultGrace-time.Second, "healthy")
		w.after(2*time.Second, "absent")
	})
}

func TestAnEntryFollowsItsGroup(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := start(t, "")
		m := w.Join(vm)
		m.SetHealthy(true)
		w.refused(m, "there is no valid WorkloadGroup shop/db")
		w.write(group)
		w.after(time.Second, "healthy")
		w.refused(m, "")
		w.write(strings.Replace(group, `"serviceAccount": "db"`, `"serviceAccount": "new"`, 1))
		w.after(time.Second, "absent")
		w.refused(m, `is for the service account "new"`)
	})
}

func TestAnotherIdentityCannotTouchAnEntry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := start(t, "", group)
		owner, claim := w.Join(vm), vm
		owner.SetHealthy(true)
		claim.ServiceAccount = "guest"
		guest := w.Join(claim)
		guest.SetHealthy(false)
		w.refused(guest, "the workload proved shop/guest")
		w.after(time.Minute, "healthy")
		owner.Leave()
		w.after(DefaultGrace+time.Second, "absent")
	})
}

func TestAWrittenEntryIsLeftAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := start(t, "", group, `{"apiVersion": "networking.istio.io/v1", "kind": "WorkloadEntry",
			"metadata": {"name": "db-10.0.0.5", "namespace": "shop"}, "spec": {"address": "10.9.9.9"}}`)
		m := w.Join(vm)
		m.SetHealthy(true)
		w.refused(m, "already exists")
		m.Leave()
		w.after(time.Minute, "unhealthy") // it has no status
	})
}

func TestEntriesOutliveARestart(t *testing.T) {
	file := filepath.Join(t.TempDir(), "workloads.json")
	synctest.Test(t, func(t *testing.T) {
		w := start(t, file, group)
		w.Join(vm).SetHealthy(true)
		w.after(time.Second, "healthy")
		w.stop()

		w = start(t, file, group)
		w.after(DefaultGrace/2, "healthy")
		w.Join(vm)
		w.after(time.Hour, "healthy")
		w.stop()

		w = start(t, file, group)
		w.after(DefaultGrace+time.Second, "absent")
		start(t, file, group).after(0, "absent")
	})
}
