package health

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/peer"

	"telltale/internal/base/beat"
	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/control/xds"
	"telltale/internal/envoy/compiled"
)

const (
	watchdogPause = 500 * time.Millisecond
	stuckAfter    = 4 * time.Second
)

// watchdog tells a server that is deadlocked from one that is idle, by taking in turn each lock that an edit must pass.
type watchdog struct {
	waiting atomic.Pointer[lockWait] // nil between turns
}

type lockWait struct {
	part  string
	since time.Time
}

func (w *watchdog) pass(part string, take func()) {
	w.waiting.Store(&lockWait{part, time.Now()})
	take()
	w.waiting.Store(nil)
}

// Stuck returns why the server does no work, or nil. It takes no lock.
func (m *Monitor) Stuck() error {
	if wait := m.watchdog.waiting.Load(); wait != nil && time.Since(wait.since) > stuckAfter {
		return fmt.Errorf("%s has not answered for %s", wait.part, time.Since(wait.since).Round(time.Second))
	}
	return nil
}

// Watch keeps Stuck up to date until ctx ends.
func (m *Monitor) Watch(ctx context.Context) {
	for beat.Wait(ctx, watchdogPause) {
		m.watchdog.pass("the compiler", func() { m.Engine.Read(func(*memo.Ctx) {}) })
		m.watchdog.pass("the rollout of edits", func() { m.Feed.Rollout.Ready() })
		m.watchdog.pass("the xDS server", func() { m.XDS.Count() })
	}
}

// WhyUnfit says why new proxies should not be sent to this server, or is empty.
func (m *Monitor) WhyUnfit() string {
	switch expiry := m.CAExpiry(); {
	case m.Stuck() != nil:
		return "stuck; see /live"
	case expiry != nil && expiry.Expired:
		return "the CA has expired"
	case !m.Feed.IsReady():
		return m.whyNotReady()
	}
	return ""
}

// WhyProxyWaits tells the calling agent what keeps config from its proxy.
func (m *Monitor) WhyProxyWaits(ctx context.Context) string {
	if !m.Feed.IsReady() {
		return "the control plane is not ready: " + m.whyNotReady()
	}
	caller, ok := peer.FromContext(ctx)
	if !ok {
		return ""
	}
	var reasons []string
	for _, stream := range m.XDS.StatusAt(caller.Addr.String()) {
		reasons = append(reasons, obstacles(stream)...)
	}
	return strings.Join(reasons, "; ")
}

// obstacles gives the first fault of each type of resource. proxy-status lists them all.
func obstacles(stream xds.Status) (reasons []string) {
	if stream.Err != nil {
		reasons = append(reasons, "the control plane cannot compile this proxy's config")
	}
	for t, of := range stream.Types {
		if len(of.Refused) > 0 {
			first := of.Refused[0]
			reasons = append(reasons, fmt.Sprintf("the control plane withholds %s %s%s, which Envoy would reject: %s",
				first.Type, first.Name, becauseOf(first.Blame), first.Reason))
		} else if of.Rejection != nil {
			reasons = append(reasons, fmt.Sprintf("the proxy rejected its %s: %s", compiled.Type(t), strings.TrimSpace(of.Rejection.Reason)))
		}
	}
	return reasons
}

func becauseOf(blame []finding.Origin) string {
	var objects []string
	for _, origin := range blame {
		if name := origin.Object.String(); !slices.Contains(objects, name) {
			objects = append(objects, name)
		}
	}
	if objects == nil {
		return ""
	}
	return " from " + strings.Join(objects, " and ")
}
