package debugapi

import (
	"fmt"
	"net/http"
)

func (s Routes) serveReady(w http.ResponseWriter, r *http.Request) {
	switch reason := s.Health.WhyUnfit(); {
	case r.Context().Err() != nil:
		http.Error(w, "draining", http.StatusServiceUnavailable)
	case reason != "":
		http.Error(w, reason, http.StatusServiceUnavailable)
	default:
		_, _ = fmt.Fprintln(w, "ready") // a caller that has gone needs no answer
	}
}

func (s Routes) serveLive(w http.ResponseWriter, _ *http.Request) {
	if err := s.Health.Stuck(); err != nil {
		s.Log.Error("failing the liveness probe", "reason", err)
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
	}
}
