package health

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"telltale/internal/control/xds"
	"telltale/internal/envoy/compiled"
	"telltale/internal/protocol/tap"
)

const (
	probesAtOnce = 32
	probeTimeout = 5 * time.Second
)

// drainProblems reports a proxy that may still have connections from before a change of policy.
func drainProblems(stream xds.Status) []Problem {
	c := connectionOf(stream)
	if stream.Types[compiled.Listener].State == xds.Rejected {
		c.drains.Postpone()
		return nil
	}
	until := c.drains.Until()
	if until.IsZero() || !stream.Envoy {
		return nil
	}
	p := Problem{Kind: KindDraining, Severity: Pending, Proxies: []string{c.name}, Until: until}
	p.Message = "connections that were opened under an older policy may still be open"
	if !stream.HasAgent {
		p.Severity, p.Until = Warning, time.Time{}
		p.Message += "; with no telltale agent beside Envoy, wait cannot see when they end"
	}
	return []Problem{p}
}

// probeDrains asks the agents of proxies whose policy has changed whether the old connections have ended.
// streams is how the proxies stood at the time taken.
func (m *Monitor) probeDrains(ctx context.Context, streams []xds.Status, taken time.Time) {
	var probes errgroup.Group
	probes.SetLimit(probesAtOnce)
	for _, stream := range streams {
		if !stream.HasAgent || !stream.Settled {
			continue
		}
		drains := connectionOf(stream).drains
		if stream.Resumed {
			drains.Resumed(stream.Connected)
		}
		if ctx.Err() != nil || !drains.ProbeIsDue() {
			continue
		}
		probes.Go(func() error {
			limited, cancel := context.WithTimeout(ctx, probeTimeout)
			defer cancel()
			stats, _ := m.XDS.Fetch(limited, stream, tap.Listeners) // with no answer, the whole drain period is waited out
			drains.Probed(stats, taken)
			return nil
		})
	}
	_ = probes.Wait() // none fails
}
