// Package livecheck keeps check's findings about a running engine up to date, off the push path.
//
// Two loops follow every edit. One applies the rules, and the other compiles the proxies that EnvoyFilters and
// WasmPlugins select, which costs far more. Each rests in proportion to its last pass, so neither can crowd out pushes.
package livecheck

import (
	"context"
	"log/slog"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"telltale/internal/analysis/check"
	"telltale/internal/base/finding"
	"telltale/internal/compiler/engine"
	"telltale/internal/control/health"
)

const (
	// An edit is checked after this long, so that its push goes first and a burst is checked once.
	settleTime = time.Second
	// After a pass, a loop rests this many times as long as the pass took, up to longestRest.
	rulesRest, extensionsRest = 10, 30
	longestRest               = time.Minute
)

// Checker holds the findings about the objects in effect.
type Checker struct {
	engine   *engine.Engine
	sessions func() []*engine.Session
	log      *slog.Logger
	live     *check.Live

	// The loops wake on these. extensionEdited also ends the extensions loop's rest, since telltale wait waits for that loop.
	wakeRules, wakeExtensions, extensionEdited signal

	// The counts of edits made, and of those that the findings take in.
	edits, editsChecked                  atomic.Int64
	extensionEdits, extensionEditsJudged atomic.Int64

	mu        sync.Mutex // guards what follows
	ruled     []finding.Finding
	judgement check.Judgement
}

// signal wakes one goroutine, once for any number of calls.
type signal chan struct{}

func (s signal) send() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// New starts to note the edits of an engine that has no objects yet. Sessions returns the connected proxies, in a stable order.
func New(e *engine.Engine, sessions func() []*engine.Session, log *slog.Logger) *Checker {
	k := &Checker{
		engine: e, sessions: sessions, log: log, live: check.NewLive(e),
		wakeRules: make(signal, 1), wakeExtensions: make(signal, 1), extensionEdited: make(signal, 1),
	}
	e.OnApply(k.noteEdit)
	return k
}

// noteEdit runs under the engine's lock.
func (k *Checker) noteEdit(ref finding.Ref) {
	k.live.Touch(ref)
	k.edits.Add(1)
	k.wakeRules.send()
	k.wakeExtensions.send()
	if slices.Contains(check.ExtensionKinds, ref.Kind) {
		k.extensionEdits.Add(1)
		k.extensionEdited.send()
	}
}

// Findings returns what the latest passes found, unsorted.
func (k *Checker) Findings() []finding.Finding {
	k.mu.Lock()
	defer k.mu.Unlock()
	return slices.Concat(k.ruled, k.judgement.Findings)
}

// Problems returns what Envoy would certainly refuse for workloads that are not connected, or else that it is too early to tell.
func (k *Checker) Problems() (problems []health.Problem) {
	if k.unjudged() {
		return []health.Problem{{Kind: health.KindStale, Severity: health.Pending, Message: unjudgedMessage}}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, f := range k.judgement.Rejections {
		problems = append(problems, health.Problem{
			Kind: health.KindRejected, Severity: health.Error, Object: f.Object, Findings: []finding.Finding{f},
			Message: f.Object.String() + " would be rejected by proxies that are not connected, so they could not start",
		})
	}
	return problems
}

const unjudgedMessage = "an edit of an EnvoyFilter or WasmPlugin is being judged for the proxies that are not connected"

func (k *Checker) unjudged() bool { return k.extensionEditsJudged.Load() != k.extensionEdits.Load() }

// Behind reports whether the findings are yet to catch up with an edit of any kind.
func (k *Checker) Behind() bool { return k.editsChecked.Load() != k.edits.Load() || k.unjudged() }

// Run checks until ctx ends.
func (k *Checker) Run(ctx context.Context) {
	var loops sync.WaitGroup
	loops.Go(func() { k.followRules(ctx) })
	loops.Go(func() { k.followExtensions(ctx) })
	loops.Wait()
}

func (k *Checker) followRules(ctx context.Context) {
	var restsUntil time.Time
	for {
		select {
		case <-k.wakeRules:
		case <-ctx.Done():
			return
		}
		select {
		case <-time.After(max(settleTime, time.Until(restsUntil))):
		case <-ctx.Done():
			return
		}
		restsUntil = k.pass(rulesRest, func() {
			edits := k.edits.Load()
			found := k.live.Refresh(ctx)
			k.publish(ctx, func() {
				k.ruled = found
				k.editsChecked.Store(edits)
			})
		})
	}
}

func (k *Checker) followExtensions(ctx context.Context) {
	var restsUntil time.Time
	var judged []*engine.Session
	// What a patch does also depends on what proxies say of themselves, and no edit announces that one has connected.
	connections := time.NewTicker(longestRest)
	defer connections.Stop()
	for {
		select {
		case <-k.wakeExtensions:
		case <-connections.C:
			if !check.HasExtensions(k.engine) || slices.Equal(judged, k.sessions()) {
				continue
			}
		case <-ctx.Done():
			return
		}
		select {
		case <-time.After(max(settleTime, time.Until(restsUntil))):
		case <-k.extensionEdited:
		case <-ctx.Done():
			return
		}
		restsUntil = k.pass(extensionsRest, func() {
			edits := k.extensionEdits.Load()
			var judgement check.Judgement
			if judged = nil; check.HasExtensions(k.engine) {
				judged = k.sessions()
				judgement = check.JudgeExtensions(ctx, k.engine, judged)
			}
			k.publish(ctx, func() {
				k.judgement = judgement
				k.extensionEditsJudged.Store(edits)
			})
		})
	}
}

// pass does one loop's work, and returns when the rest after it ends.
func (k *Checker) pass(restFactor time.Duration, work func()) (restsUntil time.Time) {
	start := time.Now()
	defer func() {
		// A fault in a rule must not bring the control plane down. The findings stay behind until a pass ends well.
		if cause := recover(); cause != nil {
			k.log.Error("checking the config panicked; findings are out of date", "cause", cause, "stack", string(debug.Stack()))
		}
		restsUntil = time.Now().Add(min(restFactor*time.Since(start), longestRest))
	}()
	work()
	return restsUntil
}

// publish stores the result of a pass, unless that was cut short, and logs the findings that have come or gone.
func (k *Checker) publish(ctx context.Context, store func()) {
	if ctx.Err() != nil {
		return
	}
	k.mu.Lock()
	before := slices.Concat(k.ruled, k.judgement.Findings)
	store()
	now := slices.Concat(k.ruled, k.judgement.Findings)
	k.mu.Unlock()
	for _, f := range without(now, before) {
		k.log.Warn("finding", "severity", f.Severity, "code", f.Code, "object", f.Object.String(), "at", f.Position.String(),
			"problem", f.Message, "fix", f.Fix)
	}
	for _, f := range without(before, now) {
		k.log.Info("finding resolved", "code", f.Code, "object", f.Object.String())
	}
}

// without returns the errors and warnings in a that b does not have.
func without(a, b []finding.Finding) []finding.Finding {
	fresh, _ := check.BaselineOf(b).Filter(a)
	return slices.DeleteFunc(fresh, func(f finding.Finding) bool { return f.Severity == finding.Info })
}
