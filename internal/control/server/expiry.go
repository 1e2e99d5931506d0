package server

import (
	"context"
	"crypto/x509"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"telltale/internal/control/health"
)

const day = 24 * time.Hour

// attachExpiry tells of the CA's end, which otherwise shows only as failed handshakes in the agents' logs.
func (s *Server) attachExpiry() {
	if s.authority == nil {
		return
	}
	certificate := s.authority.FirstToExpire()
	promauto.With(s.registry).NewGauge(prometheus.GaugeOpts{
		Name: "telltale_ca_expiry_timestamp_seconds", Help: "When the first of the CA's certificates expires, and with it every workload's.",
	}).Set(float64(certificate.NotAfter.Unix()))
	s.tasks = append(s.tasks, func(ctx context.Context) error {
		for {
			pause := time.Until(warnFrom(certificate))
			if expiry := s.caExpiry(); expiry != nil && expiry.Expired {
				s.log.Error(expiry.String())
				pause = time.Hour
			} else if expiry != nil {
				s.log.Warn(expiry.String())
				pause = time.Until(expiry.Time)
			}
			select {
			case <-time.After(min(pause, day)):
			case <-ctx.Done():
				return nil
			}
		}
	})
}

// warnFrom is 30 days before the end, or later for an intermediate that is meant to be short-lived.
func warnFrom(certificate *x509.Certificate) time.Time {
	return certificate.NotAfter.Add(-min(30*day, certificate.NotAfter.Sub(certificate.NotBefore)/5))
}

// caExpiry is nil while the end is far off.
func (s *Server) caExpiry() *health.Expiry {
	if s.authority == nil {
		return nil
	}
	certificate, now := s.authority.FirstToExpire(), time.Now()
	if now.Before(warnFrom(certificate)) {
		return nil
	}
	return &health.Expiry{Subject: certificate.Subject.String(), Time: certificate.NotAfter, Expired: !now.Before(certificate.NotAfter)}
}
