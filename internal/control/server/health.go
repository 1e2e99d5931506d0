package server

import (
	"context"
	"fmt"
	"net/http"
	"strings"

	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"telltale/internal/control/debugapi"
	"telltale/internal/control/health"
	"telltale/internal/control/xds"
)

// attachHealth adds the account of what is wrong, and the routes that give it out.
func (s *Server) attachHealth() {
	parts := health.Parts{
		Engine: s.engine, Rollout: s.rollout, XDS: s.xds, Blame: s.blame, Roster: s.roster,
		Ready: s.isReady, CatchUp: s.catchUp, CAExpiry: s.caExpiry,
		KeyFailure: func(uri string) error { return s.keys.Failure(uri) },
	}
	var replicas debugapi.Replicas
	if c := s.options.cluster; c != nil {
		replicas = debugapi.Replicas{Group: c.group, Token: s.options.DebugToken}
		parts.Cluster = &health.Cluster{Revision: c.Inject.Revision, Unreachable: c.source.Unreachable, Peers: replicas.Peers}
	}
	s.health = health.New(parts)
	s.health.Include(s.identityProblems)
	s.tasks = append(s.tasks, s.onceReady(func(ctx context.Context) error { s.roster.Run(ctx); return nil }))

	s.registry.MustRegister(s.health, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	s.routes.Handle("GET /metrics", promhttp.HandlerFor(s.registry, promhttp.HandlerOpts{MaxRequestsInFlight: 8}))
	s.routes.HandleFunc("GET /ready", s.serveReady)
	debugapi.Routes{Health: s.health, Objects: s.engine.Objects, Replicas: replicas}.Register(s.routes)
}

func (s *Server) serveReady(w http.ResponseWriter, r *http.Request) {
	switch expiry := s.caExpiry(); {
	case r.Context().Err() != nil:
		http.Error(w, "draining", http.StatusServiceUnavailable)
	case s.watchdog.stuck() != nil:
		http.Error(w, "stuck; see /live", http.StatusServiceUnavailable)
	case expiry != nil && expiry.Expired:
		http.Error(w, "the CA has expired", http.StatusServiceUnavailable)
	case s.isReady():
		_, _ = fmt.Fprintln(w, "ready") // a caller that has gone needs no answer
	default:
		http.Error(w, s.health.WhyNotReady(), http.StatusServiceUnavailable)
	}
}

func (s *Server) logRejection(proxy xds.Info, rejection xds.Rejection) {
	fault := s.blame.Explain(rejection)
	causes := make([]string, len(fault.Causes))
	for i, cause := range fault.Causes {
		causes[i] = cause.String()
	}
	s.log.Error("a proxy rejected its config", "proxy", proxy.ID, "type", rejection.Type.String(),
		"resources", strings.Join(fault.Resources, ", "), "reason", fault.Reason, "from", strings.Join(causes, "; "))
}
