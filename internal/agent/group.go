package agent

import (
	"cmp"
	"context"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/base/retry"
	"telltale/internal/protocol/link"
)

// member keeps the workload registered in its WorkloadGroup. Its probe runs on while the control plane is away.
type member struct {
	*agent
	probe     *networking.ReadinessProbe
	stopProbe context.CancelFunc // nil until the first terms
	results   chan error
	decided   bool  // whether the probe has given a verdict
	failure   error // the last one
}

func (a *agent) stayInGroup(ctx context.Context, node *corev3.Node) {
	m := &member{agent: a}
	tries := newAttempts(a.log, "cannot join the WorkloadGroup")
	for {
		began := time.Now()
		err := a.plane.call(ctx, func(callCtx context.Context, conn *grpc.ClientConn) error {
			membership, err := link.Join(callCtx, conn, node)
			if err != nil {
				return err
			}
			return m.serve(ctx, callCtx, membership)
		})
		if time.Since(began) > settledAfter {
			tries.reset()
		}
		if ctx.Err() != nil || !retry.Sleep(ctx, tries.failed(err)) {
			return
		}
	}
}

func (m *member) serve(life, call context.Context, membership link.Membership) error {
	changes, ended := make(chan link.Terms), make(chan error, 1)
	go func() { ended <- readTerms(call, membership, changes) }()
	poll := time.NewTicker(readinessPoll)
	defer poll.Stop()
	var reported *bool
	for draining := m.draining.Done(); ; {
		select {
		case terms := <-changes:
			m.accept(life, terms)
		case m.failure = <-m.results:
			m.decided = true
		case <-draining:
			draining = nil
		case <-poll.C:
		case err := <-ended:
			return err
		}
		problem := m.ready(call)
		if problem == nil && !m.decided {
			continue
		}
		problem = cmp.Or(problem, m.failure)
		if healthy := problem == nil; reported == nil || *reported != healthy {
			reported = &healthy
			m.logHealth(problem)
			if err := membership.Report(healthy); err != nil {
				return err
			}
		}
	}
}

func readTerms(ctx context.Context, membership link.Membership, changes chan<- link.Terms) error {
	for {
		terms, err := membership.Next()
		if err != nil {
			return err
		}
		select {
		case changes <- terms:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (m *member) logHealth(problem error) {
	if problem == nil {
		m.log.Info("the workload is healthy", "group", m.config.Group)
	} else {
		m.log.Info("the workload is out of rotation", "group", m.config.Group, "reason", problem)
	}
}

// accept starts the group's probe, or else the ProxyConfig's. The old verdict stands until the new probe gives one.
func (m *member) accept(life context.Context, terms link.Terms) {
	if terms.Refusal != "" {
		m.log.Error("the workload is not registered", "reason", terms.Refusal)
		return
	}
	m.log.Info("registered in the WorkloadGroup", "group", m.config.Group)
	probe := cmp.Or(terms.Probe, m.proxy.GetReadinessProbe())
	if m.stopProbe != nil {
		if proto.Equal(probe, m.probe) {
			return
		}
		m.stopProbe()
	}
	ctx, stop := context.WithCancel(life)
	results := make(chan error)
	m.probe, m.stopProbe, m.results = probe, stop, results
	m.tasks.Go(func() {
		m.prober().Watch(ctx, probe, func(err error) {
			select {
			case results <- err:
			case <-ctx.Done():
			}
		})
	})
}
