package health

import (
	"context"
	"crypto/x509"
	"fmt"
	"log/slog"
	"time"

	"telltale/internal/base/beat"
)

// Expiry is the end of one of the CA's own certificates.
type Expiry struct {
	Subject string    `json:"subject"`
	Time    time.Time `json:"time"`
	Expired bool      `json:"expired"`
}

func (e *Expiry) String() string {
	what := "the CA certificate %q expires at %s, and every workload's with it; renew it in place"
	if e.Expired {
		what = "the CA certificate %q expired at %s, so mutual TLS fails and no agent can connect; renew it in place"
	}
	return fmt.Sprintf(what, e.Subject, e.Time.UTC().Format(time.RFC3339))
}

func (e *Expiry) problem() Problem {
	severity := Warning
	if e.Expired {
		severity = Error
	}
	return Problem{Kind: KindCA, Severity: severity, Message: e.String()}
}

const day = 24 * time.Hour

// ExpiryOf returns nil until 30 days before a certificate's end, or until later for an intermediate that is meant to be short-lived.
func ExpiryOf(certificate *x509.Certificate) *Expiry {
	left, lifetime := time.Until(certificate.NotAfter), certificate.NotAfter.Sub(certificate.NotBefore)
	if left > min(30*day, lifetime/5) {
		return nil
	}
	return &Expiry{Subject: certificate.Subject.String(), Time: certificate.NotAfter, Expired: left <= 0}
}

// LogExpiry warns daily as the end nears, and logs an error hourly once it has passed.
func (m *Monitor) LogExpiry(ctx context.Context, log *slog.Logger) {
	var logged Expiry
	var repeatAt time.Time
	for {
		if expiry := m.CAExpiry(); expiry != nil && (*expiry != logged || !time.Now().Before(repeatAt)) {
			level, pause := slog.LevelWarn, day
			if expiry.Expired {
				level, pause = slog.LevelError, time.Hour
			}
			log.Log(ctx, level, expiry.String())
			logged, repeatAt = *expiry, time.Now().Add(pause)
		}
		if !beat.Wait(ctx, time.Second) {
			return
		}
	}
}
