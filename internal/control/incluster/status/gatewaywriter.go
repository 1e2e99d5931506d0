package status

import (
	"cmp"
	"context"
	"encoding/json"
	"log/slog"
	"slices"
	"time"

	"telltale/internal/base/finding"
	"telltale/internal/compiler/engine"
	"telltale/internal/control/incluster/deployer"
	"telltale/internal/control/incluster/periodic"
	"telltale/internal/control/incluster/scope"
	"telltale/internal/model/resource"
	"telltale/internal/source/kube"
)

// A step is short, so that a Gateway's count of routes never waits long behind the routes' own status.
const (
	writesPerGatewayStep = 2 * concurrentWrites
	gatewayPause         = 250 * time.Millisecond
)

// GatewayWriter keeps the status of the Gateway API's objects true. Only the leader runs it.
// An object is looked at when it changes, or when something that its status was computed from does.
type GatewayWriter struct {
	Client *kube.Client
	Source *kube.Source
	Scope  scope.Scope
	// Controllers are the names whose entries are this installation's to write and to remove.
	Controllers []string
	// Type is that of the condition which is added to an object that has a verdict.
	Type     string
	Verdicts func() []Verdict
	Faults   func() map[finding.Ref]deployer.Fault
	Log      *slog.Logger

	alarm    periodic.Alarm
	changes  *kube.Changes
	computed *engine.Tracker[computed]
	verdicts verdictSet
	faults   map[finding.Ref]deployer.Fault
	// asked is when verdicts and faults were last read.
	asked   time.Time
	pending map[finding.Ref]bool
	written map[finding.Ref]*lastWrite
}

type lastWrite struct {
	version uint64 // that the write gave the object
	// notBefore keeps two controllers that claim the same entry from rewriting it as fast as they can.
	notBefore time.Time
}

type statusWrite struct {
	live   kube.Live
	status json.RawMessage
	record *lastWrite
}

func hasGatewayStatus(kind string) bool {
	return kind != resource.ReferenceGrant && slices.Contains(resource.GatewayAPIKinds, kind)
}

// Run writes until ctx ends.
func (w *GatewayWriter) Run(ctx context.Context) {
	w.alarm, w.pending, w.written = periodic.NewAlarm(), map[finding.Ref]bool{}, map[finding.Ref]*lastWrite{}
	w.changes = w.Source.Follow(func(ref finding.Ref) {
		if hasGatewayStatus(ref.Kind) {
			w.alarm.Ring()
		}
	})
	defer w.changes.Stop()
	w.computed = engine.Track(w.Scope.Engine, w.compute, w.alarm.Ring)
	defer w.computed.Close()
	for _, kind := range resource.GatewayAPIKinds {
		for _, live := range w.Source.Live(kind) {
			w.lookAt(live.Object.Ref)
		}
	}
	w.alarm.Run(ctx, w.Log, "write the Gateway API's status", gatewayPause, w.step)
}

func (w *GatewayWriter) lookAt(ref finding.Ref) {
	if hasGatewayStatus(ref.Kind) {
		w.pending[ref] = true
	}
}

func (w *GatewayWriter) step(ctx context.Context) error {
	w.takeChanges()
	writes := w.due()
	err := writeAll(writes, func(write statusWrite) (err error) {
		write.record.version, err = w.Client.SetStatus(ctx, write.live, write.status)
		err = failureOf(err)
		write.record.notBefore = time.Now().Add(pauseAfter(err))
		return err
	})
	if err != nil { // otherwise the watch brings each new version
		for _, write := range writes {
			w.lookAt(write.live.Object.Ref)
		}
	}
	return err
}

func (w *GatewayWriter) takeChanges() {
	for ref := range w.changes.Take() {
		w.lookAt(ref)
	}
	for ref := range w.computed.TakeStale() {
		if w.lookAt(ref); w.written[ref] != nil {
			w.written[ref].notBefore = time.Time{}
		}
	}
	if time.Since(w.asked) < gatewayPause/2 { // on every beat, but not at every alarm
		return
	}
	w.asked = time.Now()
	for _, ref := range w.verdicts.replace(w.Verdicts()) {
		w.lookAt(ref)
	}
	before := w.faults
	w.faults = w.Faults()
	for _, ref := range changedKeys(before, w.faults) {
		w.lookAt(ref)
	}
}

// due returns the next writes, those of routes last. It forgets the objects whose status is right already.
func (w *GatewayWriter) due() (writes []statusWrite) {
	now := time.Now()
	for _, routes := range []bool{false, true} {
		for ref := range w.pending {
			record := cmp.Or(w.written[ref], &lastWrite{})
			if resource.IsRoute(ref.Kind) != routes || now.Before(record.notBefore) {
				continue
			}
			if len(writes) == writesPerGatewayStep {
				w.alarm.Ring()
				return writes
			}
			live := w.Source.Get(ref)
			if live.Object != nil && live.Version < record.version {
				continue // our own write has yet to come back
			}
			delete(w.pending, ref)
			delete(w.written, ref)
			if live.Object == nil {
				w.computed.Forget(ref)
			} else if status := w.nextStatus(live); status != nil {
				w.written[ref], writes = record, append(writes, statusWrite{live, status, record})
			}
		}
	}
	return writes
}

// nextStatus returns nil if the object's status is right, or if the engine has yet to take this version of the object.
func (w *GatewayWriter) nextStatus(live kube.Live) json.RawMessage {
	ref := live.Object.Ref
	computed, err := w.computed.Get(ref)
	if err != nil {
		w.Log.Error("cannot compute an object's status", "object", ref.String(), "error", err)
		return nil
	}
	m := merger{
		live: live, computed: computed, verdict: w.verdicts[ref], fault: w.faults[ref],
		controllers: w.Controllers, verdictType: w.Type, now: time.Now(),
	}
	status, err := m.status()
	if err != nil {
		w.Log.Error("cannot read an object's status", "object", ref.String(), "error", err)
	}
	return status
}
