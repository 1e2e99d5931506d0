package livecheck

import (
	"github.com/prometheus/client_golang/prometheus"

	"telltale/internal/base/finding"
)

var findingCount = prometheus.NewDesc("telltale_findings", "Findings about the current config.", []string{"code", "severity"}, nil)

// Counts is a prometheus.Collector of the findings that it returns, by code and severity.
type Counts func() []finding.Finding

// Describe implements prometheus.Collector.
func (Counts) Describe(out chan<- *prometheus.Desc) { out <- findingCount }

// Collect implements prometheus.Collector.
func (findings Counts) Collect(out chan<- prometheus.Metric) {
	counts := map[[2]string]float64{}
	for _, f := range findings() {
		counts[[2]string{string(f.Code), string(f.Severity)}]++
	}
	for labels, count := range counts {
		out <- prometheus.MustNewConstMetric(findingCount, prometheus.GaugeValue, count, labels[:]...)
	}
}
