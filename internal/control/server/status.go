package server

import (
	"context"
	"slices"
	"strings"
	"time"

	"telltale/internal/base/finding"
	"telltale/internal/control/debugapi"
	"telltale/internal/control/rollout"
	"telltale/internal/control/xds"
	"telltale/internal/envoy/compiled"
)

func (s *Server) status(streams []xds.Status) debugapi.Status {
	status := debugapi.Status{
		Ready: s.isReady(), Proxies: make([]debugapi.Proxy, len(streams)), Holds: []debugapi.Hold{},
		Unreadable: s.unreadable(), CAExpiry: s.caExpiry(),
	}
	if c := s.options.cluster; c != nil {
		status.Unreachable = c.source.Unreachable()
	}
	if err := s.rollout.StateError(); err != nil {
		status.Unsaved = err.Error()
	}
	for _, hold := range s.rollout.Holds() {
		status.Holds = append(status.Holds, debugapi.Hold{
			Object: hold.Object, Reason: string(hold.Reason), Effect: string(hold.Effect),
			Findings: append([]finding.Finding{}, hold.Findings...), Until: hold.Until,
		})
	}
	for i, stream := range streams {
		status.Proxies[i] = s.describe(stream)
	}
	slices.SortStableFunc(status.Proxies, func(a, b debugapi.Proxy) int { return strings.Compare(a.String(), b.String()) })
	return status
}

// unreadable leaves out mere remarks, which are no reason to fail a deploy.
func (s *Server) unreadable() []finding.Finding {
	return slices.DeleteFunc(append([]finding.Finding{}, s.rollout.Unreadable()...), isRemark)
}

func isRemark(f finding.Finding) bool { return f.Severity != finding.Error }

func (s *Server) describe(stream xds.Status) debugapi.Proxy {
	session := stream.Session.(*session)
	p := session.Proxy()
	proxy := debugapi.Proxy{
		ID: stream.ID, Name: p.Name, Namespace: p.Namespace, Type: string(p.Type), Cluster: p.ClusterID,
		Version: p.IstioVersion, Build: string(p.Build), Protocol: "sotw", Address: stream.Address,
		Connected: stream.Connected, Settled: stream.Settled, Types: map[string]debugapi.TypeStatus{},
	}
	if stream.Delta {
		proxy.Protocol = "delta"
	}
	if session.identity != nil {
		proxy.Identity = session.identity.String()
	}
	if stream.Err != nil {
		proxy.Error, _, _ = strings.Cut(stream.Err.Error(), "\n") // the stack is in the log
	}
	for t, of := range stream.Types {
		proxy.Types[compiled.Type(t).String()] = debugapi.TypeStatus{State: string(of.State), Sent: of.Sent, Acked: of.Acked, Faults: s.faults(of)}
	}
	return proxy
}

// faults has one entry for all resources that are withheld for the same reason.
func (s *Server) faults(of xds.TypeStatus) (faults []debugapi.Fault) {
	if of.Rejection != nil {
		faults = append(faults, s.explain(*of.Rejection))
	}
	for _, r := range of.Refused {
		i := slices.IndexFunc(faults, func(f debugapi.Fault) bool { return f.Withheld && f.Reason == r.Reason })
		if i < 0 && len(faults) < maxResources {
			faults = append(faults, debugapi.Fault{Withheld: true, Resources: []string{r.Name}, Reason: r.Reason, Causes: s.locate(r.Blame)})
		} else if i >= 0 && len(faults[i].Resources) < maxResources && !slices.Contains(faults[i].Resources, r.Name) {
			faults[i].Resources = append(faults[i].Resources, r.Name)
		}
	}
	return faults
}

func faulty(stream xds.Status) bool {
	return stream.Err != nil || slices.ContainsFunc(stream.Types[:], func(t xds.TypeStatus) bool {
		return t.State == xds.Rejected || t.State == xds.Withheld
	})
}

// wait returns when all that was written before the call is in effect on every
// proxy, when what is left cannot end by itself, or when ctx ends.
func (s *Server) wait(ctx context.Context) debugapi.Outcome {
	called := time.Now()
	unread, start := s.catchUp(ctx), time.Now()
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 200*time.Millisecond) {
		// The objects first: their wait ends with a change, which the streams must then show.
		moving := unread != nil || s.objectsPending(start) || s.rollout.Saving()
		streams := s.xds.Status()
		moving = moving || slices.ContainsFunc(streams, func(s xds.Status) bool { return s.Pending || !s.Settled && s.Err == nil })
		if !moving || ctx.Err() != nil {
			total := len(streams)
			streams = slices.DeleteFunc(streams, func(s xds.Status) bool { return s.Settled && !faulty(s) })
			outcome := debugapi.Outcome{TimedOut: moving, Synced: total - len(streams), Lapsed: s.rollout.LapsedSince(called), Status: s.status(streams)}
			if unread != nil {
				outcome.Unread = unread.Error()
			}
			outcome.OK = !moving && outcome.Ready && !outcome.CAExpiry.Passed() &&
				len(streams)+len(outcome.Holds)+len(outcome.Unreadable)+len(outcome.Lapsed) == 0
			return outcome
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
}

// objectsPending reports whether the objects in effect are about to change with no further edit.
func (s *Server) objectsPending(since time.Time) bool {
	if _, fetched := s.keysNeeded(); !fetched && time.Since(since) < keysPatience {
		return true
	}
	return !s.isReady() && s.rollout.Ready() ||
		slices.ContainsFunc(s.rollout.Holds(), func(hold rollout.Hold) bool { return !hold.Until.IsZero() })
}
