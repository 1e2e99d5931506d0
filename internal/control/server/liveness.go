package server

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/peer"

	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/base/retry"
	"telltale/internal/control/xds"
	"telltale/internal/envoy/compiled"
	"telltale/internal/protocol/link"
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

// stuck returns why the server does no work, or nil. It takes no lock.
func (w *watchdog) stuck() error {
	if wait := w.waiting.Load(); wait != nil && time.Since(wait.since) > stuckAfter {
		return fmt.Errorf("%s has not answered for %s", wait.part, time.Since(wait.since).Round(time.Second))
	}
	return nil
}

// attachLiveness answers the kubelet's liveness probe and the agents' heartbeats.
func (s *Server) attachLiveness() {
	s.tasks = append(s.tasks, func(ctx context.Context) error {
		// The first load of a large mesh holds the locks for long, and a restart would only repeat it.
		select {
		case <-s.ready:
		case <-ctx.Done():
		}
		for retry.Sleep(ctx, watchdogPause) {
			s.watchdog.pass("the compiler", func() { s.engine.Read(func(*memo.Ctx) {}) })
			s.watchdog.pass("the rollout of edits", func() { s.rollout.Ready() })
			s.watchdog.pass("the xDS server", func() { s.xds.StatusAt("") })
		}
		return nil
	})
	s.routes.HandleFunc("GET /live", func(w http.ResponseWriter, _ *http.Request) {
		if err := s.watchdog.stuck(); err != nil {
			s.log.Error("failing the liveness probe", "reason", err)
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		}
	})
	heart := link.Heart{Stuck: s.watchdog.stuck, Explain: s.explainWait}
	heart.Register(s.plain)
	if s.secure != nil {
		heart.Register(s.secure)
	}
}

// explainWait tells an agent whose proxy is not ready what keeps its config away.
func (s *Server) explainWait(ctx context.Context) string {
	if !s.isReady() {
		return "the control plane is not ready: it is loading, or cannot use some of its input"
	}
	caller, ok := peer.FromContext(ctx)
	if !ok {
		return ""
	}
	var reasons []string
	for _, stream := range s.xds.StatusAt(caller.Addr.String()) {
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
