package agent

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"syscall"
	"time"

	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/agent/probe"
)

// appMetrics is where the application serves the metrics that are merged with the proxy's.
type appMetrics struct {
	prober       probe.Prober
	scheme, path string
	port         uint32
}

// newAppMetrics reads $ISTIO_PROMETHEUS_ANNOTATIONS, the pod's prometheus.io annotations from before injection.
// It returns nil if there is nothing to merge.
func newAppMetrics(text string, prober probe.Prober) (*appMetrics, error) {
	var scrape struct{ Scrape, Scheme, Path, Port string }
	if err := json.Unmarshal([]byte(cmp.Or(text, "{}")), &scrape); err != nil {
		return nil, fmt.Errorf("$ISTIO_PROMETHEUS_ANNOTATIONS: %w", err)
	}
	if scrape.Scrape == "false" || scrape.Scrape+scrape.Path+scrape.Port == "" {
		return nil, nil
	}
	port, err := strconv.ParseUint(cmp.Or(scrape.Port, "80"), 10, 16)
	if err != nil {
		return nil, fmt.Errorf("$ISTIO_PROMETHEUS_ANNOTATIONS: %q is not a port", scrape.Port)
	}
	return &appMetrics{prober, scrape.Scheme, "/" + strings.TrimPrefix(cmp.Or(scrape.Path, "metrics"), "/"), uint32(port)}, nil
}

// appPatience ends before Prometheus gives up, so that an application that hangs does not take the proxy's metrics with it.
func appPatience(scrape *http.Request) time.Duration {
	timeout, err := time.ParseDuration(scrape.Header.Get("X-Prometheus-Scrape-Timeout-Seconds") + "s")
	if err != nil || timeout <= 0 {
		timeout = adminTimeout
	}
	return timeout - timeout/10
}

// scrape asks on loopback, and if nothing listens there at the workload's address, where Prometheus would have asked.
func (m *appMetrics) scrape(ctx context.Context, deadline time.Time) ([]byte, error) {
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	page, err := m.scrapeAt(ctx, "127.0.0.1")
	if errors.Is(err, syscall.ECONNREFUSED) {
		return m.scrapeAt(ctx, m.prober.Host)
	}
	return page, err
}

func (m *appMetrics) scrapeAt(ctx context.Context, host string) ([]byte, error) {
	get := &networking.HTTPHealthCheckConfig{Scheme: m.scheme, Host: host, Port: m.port, Path: m.path}
	response, err := m.prober.Get(ctx, probe.Probe{ReadinessProbe: &networking.ReadinessProbe{
		HealthCheckMethod: &networking.ReadinessProbe_HttpGet{HttpGet: get},
	}})
	if err != nil {
		return nil, err
	}
	return bodyOf(response)
}
