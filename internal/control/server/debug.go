package server

import (
	"context"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/pprof"
	"net/netip"
	"slices"
	"strings"
	"time"

	"telltale/internal/control/debugapi"
	"telltale/internal/control/xds"
	"telltale/internal/envoy/redact"
	"telltale/internal/protocol/tap"
)

func (s *Server) attachDebug() {
	s.routes.HandleFunc("GET /ready", s.serveReady)
	s.routes.HandleFunc("GET "+debugapi.StatusPath, func(w http.ResponseWriter, _ *http.Request) {
		writeJSON(w, s.status(s.xds.Status()))
	})
	s.routes.HandleFunc("POST "+debugapi.WaitPath, s.serveWait)
	s.routes.HandleFunc("GET "+debugapi.ProxyPath, s.serveAdminPage)
	s.routes.HandleFunc("GET "+debugapi.DumpPath, s.serveDump)
	s.routes.HandleFunc("GET /debug/pprof/", pprof.Index)
	s.routes.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
	s.routes.HandleFunc("GET /debug/pprof/trace", pprof.Trace)
}

// guard lets anyone have /ready, /live and /metrics. Every other route shows config, and needs loopback or the token.
func (s *Server) guard(routes http.Handler) http.Handler {
	return http.NewCrossOriginProtection().Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		token, _ := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
		if _, password, ok := r.BasicAuth(); ok {
			token = password
		}
		switch {
		case r.URL.Path == "/ready" || r.URL.Path == "/live" || r.URL.Path == "/metrics":
		// The Host header keeps out a web page whose own name has been made to resolve to loopback.
		case isLoopback(r.RemoteAddr) && isLoopback(r.Host):
		case s.options.DebugToken == "":
			http.Error(w, "this route is served on loopback only, unless serve has --debug-token-file", http.StatusForbidden)
			return
		case subtle.ConstantTimeCompare([]byte(token), []byte(s.options.DebugToken)) != 1:
			w.Header().Set("WWW-Authenticate", `Basic realm="telltale"`)
			http.Error(w, "this route needs the token in serve's --debug-token-file", http.StatusUnauthorized)
			return
		}
		routes.ServeHTTP(w, r)
	}))
}

// isLoopback takes a host with or without a port.
func isLoopback(address string) bool {
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		host = strings.Trim(address, "[]")
	}
	ip, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && ip.IsLoopback()
}

func (s *Server) serveReady(w http.ResponseWriter, r *http.Request) {
	switch {
	case r.Context().Err() != nil:
		http.Error(w, "draining", http.StatusServiceUnavailable)
	case s.watchdog.stuck() != nil:
		http.Error(w, "stuck; see /live", http.StatusServiceUnavailable)
	case s.isReady():
		_, _ = fmt.Fprintln(w, "ready") // a caller that has gone needs no answer
	case len(s.unreadable()) > 0:
		http.Error(w, "some input cannot be read; see the log or telltale proxy-status", http.StatusServiceUnavailable)
	default:
		http.Error(w, "loading", http.StatusServiceUnavailable)
	}
}

func (s *Server) serveWait(w http.ResponseWriter, r *http.Request) {
	timeout, err := time.ParseDuration(r.FormValue("timeout"))
	if err != nil || timeout <= 0 {
		http.Error(w, "timeout must be a duration such as 30s", http.StatusBadRequest)
		return
	}
	ctx, cancel := context.WithTimeout(r.Context(), timeout)
	defer cancel()
	outcome := s.wait(ctx)
	if r.Context().Err() != nil { // the proxies were sent away, so their absence means nothing
		http.Error(w, "the control plane is shutting down", http.StatusServiceUnavailable)
		return
	}
	writeJSON(w, outcome)
}

func (s *Server) serveAdminPage(w http.ResponseWriter, r *http.Request) {
	page := tap.Page(r.FormValue("page"))
	if !page.Known() {
		http.Error(w, fmt.Sprintf("page must be %s or %s", tap.ConfigDump, tap.Clusters), http.StatusBadRequest)
		return
	}
	streams := slices.DeleteFunc(s.xds.Status(), func(stream xds.Status) bool {
		p := stream.Session.(*session).Proxy()
		return p.Name != r.FormValue("name") || p.Namespace != r.FormValue("namespace")
	})
	if len(streams) == 0 {
		http.Error(w, debugapi.ErrNoProxy.Error(), http.StatusNotFound)
		return
	}
	newest := slices.MaxFunc(streams, func(a, b xds.Status) int { return a.Connected.Compare(b.Connected) })
	body, err := s.xds.Fetch(r.Context(), newest, page)
	if err == nil {
		body, err = redact.JSON(body)
	}
	switch {
	case errors.Is(err, xds.ErrNoAgent):
		http.Error(w, err.Error()+"; save its /config_dump and pass that with --file", http.StatusConflict)
	case err != nil:
		http.Error(w, err.Error(), http.StatusBadGateway)
	default:
		writeJSON(w, json.RawMessage(body))
	}
}

func writeJSON[T any](w http.ResponseWriter, value T) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	_ = json.NewEncoder(w).Encode(value) // a caller that has gone needs no answer
}
