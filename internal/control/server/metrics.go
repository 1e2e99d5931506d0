package server

import (
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"telltale/internal/base/finding"
	"telltale/internal/control/rollout"
	"telltale/internal/control/xds"
)

func (s *Server) attachMetrics() {
	s.registry.MustRegister(
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), stateCollector{s})
	promauto.With(s.registry).NewGaugeFunc(prometheus.GaugeOpts{
		Name: "telltale_unreadable_inputs", Help: "Errors in input that gave no objects, such as files that do not parse.",
	}, func() float64 { return float64(len(s.unreadable())) })
	promauto.With(s.registry).NewGaugeFunc(prometheus.GaugeOpts{
		Name: "telltale_state_unsaved", Help: "1 while the last good versions cannot be saved.",
	}, func() float64 {
		if s.rollout.StateError() != nil {
			return 1
		}
		return 0
	})
	s.routes.Handle("GET /metrics", promhttp.HandlerFor(s.registry, promhttp.HandlerOpts{MaxRequestsInFlight: 8}))
}

var (
	heldObjects = prometheus.NewDesc("telltale_held_objects",
		"Objects whose latest version is not in effect.", []string{"kind", "reason"}, nil)
	heldLines = prometheus.NewDesc("telltale_held_object_info",
		"1 for each of the first 100 held objects, with the line at fault.", []string{"kind", "namespace", "name", "reason", "effect", "file", "line"}, nil)
	proxyStates = prometheus.NewDesc("telltale_proxies",
		"Connected proxies, by the worst state of their config.", []string{"state"}, nil)
)

// stateCollector reads the state at each scrape, so that it can never be out of date.
type stateCollector struct{ server *Server }

func (stateCollector) Describe(out chan<- *prometheus.Desc) {
	out <- heldObjects
	out <- heldLines
	out <- proxyStates
}

func (c stateCollector) Collect(out chan<- prometheus.Metric) {
	holds := map[[2]string]float64{}
	for i, hold := range c.server.rollout.Holds() {
		holds[[2]string{hold.Object.Kind, string(hold.Reason)}]++
		if i < maxHeldLines {
			out <- heldLine(hold)
		}
	}
	for labels, count := range holds {
		out <- prometheus.MustNewConstMetric(heldObjects, prometheus.GaugeValue, count, labels[:]...)
	}
	states := map[string]float64{"synced": 0, "stale": 0, "withheld": 0, "rejected": 0}
	for _, stream := range c.server.xds.Status() {
		states[worstState(stream)]++
	}
	for state, count := range states {
		out <- prometheus.MustNewConstMetric(proxyStates, prometheus.GaugeValue, count, state)
	}
}

// maxHeldLines bounds the series that users' object names can make.
const maxHeldLines = 100

func heldLine(hold rollout.Hold) prometheus.Metric {
	var at finding.Position
	if len(hold.Findings) > 0 {
		at = hold.Findings[0].Position
	}
	labels := []string{hold.Object.Kind, hold.Object.Namespace, hold.Object.Name, string(hold.Reason), string(hold.Effect), at.File, strconv.Itoa(at.Line)}
	for i, label := range labels {
		labels[i] = strings.ToValidUTF8(label, "?")
	}
	return prometheus.MustNewConstMetric(heldLines, prometheus.GaugeValue, 1, labels...)
}

func worstState(stream xds.Status) string {
	for _, t := range stream.Types {
		if t.State == xds.Rejected {
			return "rejected"
		}
	}
	switch {
	case faulty(stream):
		return "withheld"
	case stream.Settled:
		return "synced"
	}
	return "stale"
}
