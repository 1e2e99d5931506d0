package server

import (
	"context"
	"net/http"
	"runtime/debug"
	"slices"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"telltale/internal/analysis/check"
	"telltale/internal/base/finding"
	"telltale/internal/compiler/engine"
	"telltale/internal/control/debugapi"
	"telltale/internal/control/proxies"
)

// FindingsPath serves the current findings, as `telltale check -o json` prints them.
const FindingsPath = "/debug/findings"

const (
	// An edit is checked after this long, so that its push goes first and a burst is checked once.
	checkDelay = time.Second
	// What follows from pods and proxies coming and going is caught up with this often.
	checkInterval = time.Minute
	// After a pass, checking rests this many times as long as the pass took, up to checkInterval.
	checkRest = 10
)

// checker runs check's rules over the objects in effect, off the push path.
type checker struct {
	server *Server
	latest atomic.Pointer[[]finding.Finding]
}

func (s *Server) attachFindings() {
	s.checker.server = s
	s.checker.latest.Store(new([]finding.Finding))
	s.tasks = append(s.tasks, s.checker.run)
	s.registry.MustRegister(&s.checker)
	s.routes.HandleFunc("GET "+FindingsPath, func(w http.ResponseWriter, _ *http.Request) {
		debugapi.WriteJSON(w, map[string][]finding.Finding{"findings": s.findings()})
	})
}

// findings are those of the last pass, and those about input that is not in effect.
func (s *Server) findings() []finding.Finding {
	all := append([]finding.Finding{}, *s.checker.latest.Load()...)
	all = append(all, s.rollout.Unreadable()...)
	return finding.Sorted(append(all, s.heldFindings()...))
}

func (s *Server) heldFindings() (all []finding.Finding) {
	for _, hold := range s.rollout.Holds() {
		all = append(all, hold.Findings...)
	}
	return all
}

func (k *checker) run(ctx context.Context) error {
	select {
	case <-k.server.Ready():
	case <-ctx.Done():
		return nil
	}
	live, ticker := check.NewLive(k.server.engine), time.NewTicker(checkInterval)
	defer ticker.Stop()
	for pause, thorough := checkDelay, true; ; {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return nil
		}
		start := time.Now()
		k.pass(ctx, live, thorough)
		rested := time.Now().Add(min(checkRest*time.Since(start), checkInterval))
		select {
		case <-live.Changed():
			thorough = false
		case <-ticker.C:
			thorough = true
		case <-ctx.Done():
			return nil
		}
		pause = max(checkDelay, time.Until(rested))
	}
}

func (k *checker) pass(ctx context.Context, live *check.Live, thorough bool) {
	// Advice is not worth a control plane.
	defer func() {
		if cause := recover(); cause != nil {
			k.server.log.Error("checking the config panicked; findings are out of date", "cause", cause, "stack", string(debug.Stack()))
		}
	}()
	now := live.Refresh(ctx, thorough, k.sessions)
	if ctx.Err() != nil {
		return
	}
	before := *k.latest.Swap(&now)
	for _, f := range without(now, before) {
		k.server.log.Warn("finding", "severity", f.Severity, "code", f.Code, "object", f.Object.String(), "at", f.Position.String(), "problem", f.Message, "fix", f.Fix)
	}
	for _, f := range without(before, now) {
		k.server.log.Info("finding resolved", "code", f.Code, "object", f.Object.String())
	}
}

// without returns the errors and warnings in a that b does not have.
func without(a, b []finding.Finding) []finding.Finding {
	fresh, _ := check.BaselineOf(b).Filter(a)
	return slices.DeleteFunc(fresh, func(f finding.Finding) bool { return f.Severity == finding.Info })
}

func (k *checker) sessions() []*engine.Session {
	return proxies.Sessions(k.server.xds.Status())
}

var findingCount = prometheus.NewDesc("telltale_findings", "Findings about the current config.", []string{"code", "severity"}, nil)

func (*checker) Describe(out chan<- *prometheus.Desc) { out <- findingCount }

func (k *checker) Collect(out chan<- prometheus.Metric) {
	counts := map[[2]string]float64{}
	for _, f := range k.server.findings() {
		counts[[2]string{string(f.Code), string(f.Severity)}]++
	}
	for labels, count := range counts {
		out <- prometheus.MustNewConstMetric(findingCount, prometheus.GaugeValue, count, labels[:]...)
	}
}
