package health

import (
	"fmt"
	"time"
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
