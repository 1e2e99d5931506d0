package health

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"telltale/internal/base/finding"
	"telltale/internal/compiler/engine"
	"telltale/internal/control/blame"
	"telltale/internal/control/drain"
	"telltale/internal/control/xds"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// Connection is what a Monitor keeps for one xDS stream.
type Connection struct {
	monitor  *Monitor
	proxy    *mesh.Proxy
	name     string
	identity string
	drains   *drain.Tracker
}

// Session is what the session of every xDS stream must be.
type Session interface{ Connection() *Connection }

func connectionOf(stream xds.Status) *Connection { return stream.Session.(Session).Connection() }

// NameOf returns the name of a stream's proxy, as NAME.NAMESPACE.
func NameOf(stream xds.Status) string { return connectionOf(stream).name }

// Connected notes a proxy until the context of its stream ends. The identity is empty if it proved none.
func (m *Monitor) Connected(stream context.Context, proxy *mesh.Proxy, identity string) *Connection {
	c := &Connection{monitor: m, proxy: proxy, name: ProxyName(proxy.Name, proxy.Namespace), identity: identity}
	c.drains = m.drains.Track(proxy.Type == mesh.Router, proxy.Config.GetDrainDuration().AsDuration())
	m.Roster.Connected(c.name)
	context.AfterFunc(stream, func() { m.Roster.Disconnected(c.name) })
	return c
}

// Serving notes each config that the proxy is about to be sent.
func (c *Connection) Serving(config *engine.Config) {
	c.monitor.Roster.RunsAs(c.name, config.Proxy.Workload)
	// The drain of a withheld listener begins only when a later version is sent.
	listenerWithheld := slices.ContainsFunc(config.Refused, func(r engine.Refusal) bool { return r.Resource.Type == compiled.Listener })
	if !listenerWithheld {
		c.drains.Observe(config.Snapshot[compiled.Listener])
	}
}

func (m *Monitor) describe(stream xds.Status) Proxy {
	c := connectionOf(stream)
	p := c.proxy
	proxy := Proxy{
		ID: stream.ID, Name: p.Name, Namespace: p.Namespace, Type: string(p.Type), Cluster: p.ClusterID,
		Version: p.IstioVersion, Build: string(p.Build), Protocol: "sotw", Identity: c.identity, Address: stream.Address,
		Connected: stream.Connected, Settled: stream.Settled, Types: map[string]TypeStatus{},
	}
	if stream.Delta {
		proxy.Protocol = "delta"
	}
	if stream.Err != nil {
		proxy.Error, _, _ = strings.Cut(stream.Err.Error(), "\n") // the stack is in the log
	}
	for t, of := range stream.Types {
		proxy.Types[compiled.Type(t).String()] = TypeStatus{State: of.State, Sent: of.Sent, Acked: of.Acked, Faults: m.faults(of)}
	}
	return proxy
}

// faults has one entry for all resources that are withheld for the same reason.
func (m *Monitor) faults(of xds.TypeStatus) (faults []blame.Fault) {
	if of.Rejection != nil {
		faults = append(faults, m.Blame.Explain(*of.Rejection))
	}
	for _, r := range of.Refused {
		i := slices.IndexFunc(faults, func(f blame.Fault) bool { return f.Withheld && f.Reason == r.Reason })
		if i < 0 && len(faults) < blame.MaxResources {
			faults = append(faults, blame.Fault{Withheld: true, Resources: []string{r.Name}, Reason: r.Reason, Causes: m.Blame.Locate(r.Blame)})
		} else if i >= 0 && len(faults[i].Resources) < blame.MaxResources && !slices.Contains(faults[i].Resources, r.Name) {
			faults[i].Resources = append(faults[i].Resources, r.Name)
		}
	}
	return faults
}

func proxyProblems(p Proxy) (problems []Problem) {
	add := func(problem Problem) {
		problem.Proxies = []string{p.String()}
		problems = append(problems, problem)
	}
	var unaccepted []string
	for _, t := range compiled.ListedTypes {
		of := p.Types[t.String()]
		for _, fault := range of.Faults {
			add(faultProblem(t, fault))
		}
		if of.State == xds.Stale {
			unaccepted = append(unaccepted, t.String())
		}
	}
	switch {
	case p.Error != "":
		add(Problem{Kind: KindUncompiled, Severity: Error, Message: "config cannot be compiled: " + p.Error})
	case p.Settled:
	case unaccepted != nil:
		add(Problem{Kind: KindStale, Severity: Pending, Message: "has not accepted " + strings.Join(unaccepted, ", ")})
	default:
		add(Problem{Kind: KindStale, Severity: Pending, Message: "is still warming up or dropping old clusters"})
	}
	return problems
}

func faultProblem(t compiled.Type, fault blame.Fault) Problem {
	p := Problem{Kind: KindRejected, Severity: Error, Causes: fault.Causes}
	if fault.Withheld {
		p.Kind = KindWithheld
	}
	if len(fault.Causes) > 0 {
		p.Object = fault.Causes[0].Object
	}
	resources := strings.TrimSpace(t.String() + " " + strings.Join(fault.Resources, ", "))
	p.Message = fmt.Sprintf("%s %s: %s", resources, p.Kind, fault.Reason)
	return p
}

// blockedPolicies reports the security policies that were edited while the proxy could not take the listeners that they are in.
func (m *Monitor) blockedPolicies(stream xds.Status) (problems []Problem) {
	listeners := stream.Types[compiled.Listener]
	blocked := listeners.Outdated
	if listeners.Rejection != nil {
		blocked = slices.Concat(blocked, blame.Suspects(*listeners.Rejection))
	}
	if len(blocked) == 0 {
		return nil
	}
	edited := m.Blame.EditedSince(cmp.Or(listeners.UpToDateAt, stream.Connected))
	maps.DeleteFunc(edited, func(ref finding.Ref, _ time.Time) bool { return !resource.SecurityPolicy.Of(ref.Kind) })
	for _, listener := range blocked {
		listener.EachOrigin(func(origin finding.Origin) {
			if _, isBlocked := edited[origin.Object]; isBlocked {
				delete(edited, origin.Object)
				problems = append(problems, Problem{
					Kind: KindBlocked, Severity: Error, Object: origin.Object, Proxies: []string{NameOf(stream)},
					Message: fmt.Sprintf("%s is not in effect, since it is in a listener that the proxy cannot take", origin.Object),
				})
			}
		})
	}
	return problems
}

// faultedProblems returns the problems of the proxies that have rejected config or have some withheld.
// Of the replicas of a workload that have the same faults, it looks at only one.
func (m *Monitor) faultedProblems() (problems []Problem) {
	seen := map[string]bool{}
	for _, stream := range m.XDS.Faulted() {
		proxy := connectionOf(stream).proxy
		key := proxy.Namespace + "/" + cmp.Or(proxy.Metadata["WORKLOAD_NAME"], proxy.Name)
		for _, of := range stream.Types {
			key += "/" + string(of.State)
		}
		if !seen[key] {
			seen[key] = true
			problems = append(append(problems, proxyProblems(m.describe(stream))...), m.blockedPolicies(stream)...)
		}
	}
	return problems
}
