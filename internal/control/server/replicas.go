package server

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httputil"
	"slices"
	"strings"
	"syscall"
	"time"

	"telltale/internal/control/debugapi"
	"telltale/internal/control/incluster/replica"
)

// attachReplicas lets a command that has reached one replica, as through kubectl port-forward, ask them all.
func (s *Server) attachReplicas() {
	s.routes.HandleFunc("GET "+debugapi.ReplicasPath, func(w http.ResponseWriter, _ *http.Request) {
		ids := []string{}
		for _, r := range s.replicas() {
			if r.Address != "" && !refusesConnections(r.Address) {
				ids = append(ids, r.ID)
			}
		}
		writeJSON(w, ids)
	})
	s.routes.HandleFunc(debugapi.ReplicasPath+"/{id}/debug/{route}", s.relay)
}

func (s *Server) replicas() []replica.Replica {
	if c := s.options.cluster; c != nil && c.group != nil {
		return c.group.Distinct()
	}
	return nil
}

// A replica that was killed keeps its Lease for a while. One that merely does not answer may still have proxies, and is not left out.
func refusesConnections(address string) bool {
	conn, err := net.DialTimeout("tcp", address, 2*time.Second)
	if err == nil {
		_ = conn.Close() // nothing was written
	}
	return errors.Is(err, syscall.ECONNREFUSED)
}

// Replicas are reached directly, whatever proxy the environment names.
var betweenReplicas = &http.Transport{DialContext: (&net.Dialer{Timeout: 5 * time.Second}).DialContext, DisableKeepAlives: true}

func (s *Server) relay(w http.ResponseWriter, r *http.Request) {
	all, id, route := s.replicas(), r.PathValue("id"), r.PathValue("route")
	i := slices.IndexFunc(all, func(other replica.Replica) bool { return other.ID == id })
	if i < 0 || strings.Contains(route, "/") {
		http.Error(w, "no such replica is running", http.StatusNotFound)
		return
	}
	(&httputil.ReverseProxy{
		Transport: betweenReplicas,
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL.Scheme, p.Out.URL.Host, p.Out.Host = "http", all[i].Address, ""
			p.Out.URL.Path, p.Out.URL.RawPath = "/debug/"+route, ""
			p.Out.Header.Set("Authorization", "Bearer "+s.options.DebugToken)
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			http.Error(w, fmt.Sprintf("replica %s cannot be reached: %v", id, err), http.StatusBadGateway)
		},
	}).ServeHTTP(w, r)
}
