// Package metrics tests Istio's standard metrics as an agent serves them, on real Envoys with captured traffic.
//
// TestDashboards runs the demo instead, and also needs Prometheus and Istio's dashboards.
// BenchmarkCost measures what the metrics cost.
package metrics
