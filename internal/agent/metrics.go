package agent

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// metrics are the agent's own, served beside Envoy's.
type metrics struct {
	registry                                  *prometheus.Registry
	connected                                 prometheus.Gauge
	streamFailures, renewals, renewalFailures prometheus.Counter
}

func newMetrics(plane *controlPlane) *metrics {
	registry := prometheus.NewRegistry()
	factory := promauto.With(registry)
	counter := func(name, help string) prometheus.Counter {
		return factory.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	factory.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "istio_agent_cert_expiry_seconds", Help: "Time until the workload's certificate expires; 0 if it is self-signed.",
	}, func() float64 {
		if id := plane.identity.Load(); id != nil {
			return time.Until(id.pair.Leaf.NotAfter).Seconds()
		}
		return 0
	})
	return &metrics{
		registry: registry,
		connected: factory.NewGauge(prometheus.GaugeOpts{
			Name: "telltale_agent_connected", Help: "1 while the control plane answers on the xDS stream.",
		}),
		streamFailures:  counter("telltale_agent_stream_failures_total", "xDS streams that broke or could not be opened."),
		renewals:        counter("telltale_agent_certificates_total", "Certificates got from the CA."),
		renewalFailures: counter("telltale_agent_certificate_failures_total", "Attempts to renew the certificate that failed."),
	}
}
