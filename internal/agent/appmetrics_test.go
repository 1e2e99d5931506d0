package agent

import (
	"net/http"
	"testing"
	"time"
)

func TestTheApplicationIsGivenUpOnBeforePrometheusGivesUp(t *testing.T) {
	for header, want := range map[string]time.Duration{"": 9 * time.Second, "soon": 9 * time.Second, "2.5": 2250 * time.Millisecond} {
		if got := appPatience(&http.Request{Header: http.Header{"X-Prometheus-Scrape-Timeout-Seconds": {header}}}); got != want {
			t.Errorf("with a time-out of %q the application gets %v, want %v", header, got, want)
		}
	}
}
