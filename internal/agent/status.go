package agent

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"time"

	"github.com/prometheus/common/expfmt"

	"telltale/internal/agent/iptables"
	"telltale/internal/base/retry"
	"telltale/internal/protocol/pod"
)

// WaitReady polls an agent's readiness URL until it answers 200. If ctx ends first, the error is the last reason.
func WaitReady(ctx context.Context, url string) error {
	var reason error
	for {
		_, err := fetch(ctx, http.MethodGet, url)
		if err == nil {
			return nil
		}
		if ctx.Err() == nil || reason == nil {
			reason = err
		}
		if !retry.Sleep(ctx, startPoll) {
			return reason
		}
	}
}

// Drain asks the agent with this status port to have its proxy send its clients away, and keep running.
func Drain(ctx context.Context, statusAddr string) error {
	_, err := fetch(ctx, http.MethodPost, "http://"+statusAddr+"/drain")
	return err
}

// serveHealth needs nothing from the control plane, and so can say why that is being waited for.
func (a *agent) serveHealth(ctx context.Context) error {
	health := http.NewServeMux()
	health.HandleFunc("GET "+pod.ReadyPath, a.handleReady)
	return a.servePort(ctx, "--health-port", a.config.HealthPort, health)
}

// serveStatus opens the agent's other HTTP ports.
func (a *agent) serveStatus(ctx context.Context) (err error) {
	if a.appProbes, err = newAppProbes(a.env["ISTIO_KUBE_APP_PROBERS"], a.prober(), a.log); err != nil {
		return err
	}
	if a.appMetrics, err = newAppMetrics(a.env["ISTIO_PROMETHEUS_ANNOTATIONS"], a.prober()); err != nil {
		return err
	}
	stats, all := http.NewServeMux(), http.NewServeMux()
	stats.HandleFunc("GET "+pod.StatsPath, func(w http.ResponseWriter, r *http.Request) { a.handleStats(w, r, nil) })
	all.HandleFunc("GET "+pod.ReadyPath, a.handleReady)
	all.HandleFunc("GET "+pod.StatsPath, func(w http.ResponseWriter, r *http.Request) { a.handleStats(w, r, a.appMetrics) })
	all.HandleFunc("POST /drain", fromThisHost(a.beginDrain))
	all.HandleFunc("POST /quitquitquit", fromThisHost(a.quit))
	all.Handle("GET "+pod.ProbePrefix, a.appProbes)
	if err := a.servePort(ctx, "--status-port", orElse(a.config.StatusPort, int(a.proxy.GetStatusPort())), all); err != nil {
		return err
	}
	return a.servePort(ctx, "--prometheus-port", a.config.PrometheusPort, stats)
}

// servePort serves until ctx ends. Port 0 is off.
func (a *agent) servePort(ctx context.Context, flag string, port int, handler http.Handler) error {
	if port == 0 {
		return nil
	}
	host := ""
	if a.config.ip().IsLoopback() {
		host = a.config.IPs[0] // so that several agents can share a machine
	}
	listener, err := net.Listen("tcp", net.JoinHostPort(host, strconv.Itoa(port)))
	if err != nil {
		return fmt.Errorf("%w; choose another with %s, or 0 for none", err, flag)
	}
	server := &http.Server{Handler: handler, ReadHeaderTimeout: adminTimeout, IdleTimeout: time.Minute}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	a.tasks.Go(func() { _ = server.Serve(listener) })
	return nil
}

func (a *agent) handleReady(w http.ResponseWriter, r *http.Request) {
	if err := a.readySoon(r.Context()); err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
	}
}

// fromThisHost refuses other machines, the passthrough of captured traffic, and web pages.
func fromThisHost(action func()) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		caller, err := netip.ParseAddrPort(r.RemoteAddr)
		ip := caller.Addr().Unmap()
		isLocal := err == nil && ip.IsLoopback() && ip != iptables.IPv4.Passthrough()
		if !isLocal || r.Header.Get("Origin") != "" {
			http.Error(w, "only a program on this host may ask for that", http.StatusForbidden)
			return
		}
		action()
	}
}

const longestScrape = 2 * time.Minute

func (a *agent) handleStats(w http.ResponseWriter, r *http.Request, app *appMetrics) {
	if delay := a.delay.get(); delay != "" {
		http.Error(w, "Envoy has not started: "+delay, http.StatusServiceUnavailable)
		return
	}
	began := time.Now()
	_ = http.NewResponseController(w).SetWriteDeadline(began.Add(longestScrape)) // A reader that stalls would hold Envoy's whole page.
	page, err := a.envoy.statsPage(r.Context())
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	defer func() { _ = page.Close() }()
	w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
	if err := a.reports.Complete(w, page, a.workload()); err != nil {
		a.log.Warn("a scrape failed", "reason", err)
		panic(http.ErrAbortHandler) // so that a part of the page is not taken for all of it
	}
	families, err := a.metrics.registry.Gather()
	for _, family := range families {
		_, encodeErr := expfmt.MetricFamilyToText(w, family)
		err = cmp.Or(err, encodeErr)
	}
	if app != nil {
		appPage, appErr := app.scrape(r.Context(), began.Add(appPatience(r)))
		if err = cmp.Or(err, appErr); appErr == nil {
			_, _ = w.Write(appPage)
		}
	}
	if err != nil {
		a.log.Warn("some metrics are missing from a scrape", "reason", err)
	}
}
