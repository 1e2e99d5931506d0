package server

import (
	"context"
	"crypto/x509"
	"log/slog"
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
	promauto.With(s.registry).NewGaugeFunc(prometheus.GaugeOpts{
		Name: "telltale_ca_expiry_timestamp_seconds", Help: "When the first of the CA's certificates expires, and with it every workload's.",
	}, func() float64 { return float64(s.authority.Latest().FirstToExpire().NotAfter.Unix()) })
	s.tasks = append(s.tasks, func(ctx context.Context) error { s.logExpiry(ctx); return nil })
}

// logExpiry warns daily as the end nears, and logs an error hourly once it has passed.
func (s *Server) logExpiry(ctx context.Context) {
	var logged health.Expiry
	var repeatAt time.Time
	for ticks := time.Tick(time.Second); ; {
		if expiry := s.caExpiry(); expiry != nil && (*expiry != logged || !time.Now().Before(repeatAt)) {
			level, pause := slog.LevelWarn, day
			if expiry.Expired {
				level, pause = slog.LevelError, time.Hour
			}
			s.log.Log(ctx, level, expiry.String())
			logged, repeatAt = *expiry, time.Now().Add(pause)
		}
		select {
		case <-ticks:
		case <-ctx.Done():
			return
		}
	}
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
	certificate, now := s.authority.Latest().FirstToExpire(), time.Now()
	if now.Before(warnFrom(certificate)) {
		return nil
	}
	return &health.Expiry{Subject: certificate.Subject.String(), Time: certificate.NotAfter, Expired: !now.Before(certificate.NotAfter)}
}
