package health

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"telltale/internal/compiler/engine"
	"telltale/internal/control/blame"
	"telltale/internal/control/drain"
	"telltale/internal/control/xds"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
)

// Connection is what a Monitor keeps for one xDS stream.
type Connection struct {
	monitor  *Monitor
	stream   context.Context
	proxy    *mesh.Proxy
	identity string
	drains   *drain.Tracker
}

// Session is what the session of every xDS stream must be.
type Session interface{ Connection() *Connection }

func connectionOf(stream xds.Status) *Connection { return stream.Session.(Session).Connection() }

// NameOf returns the name of a stream's proxy, as NAME.NAMESPACE.
func NameOf(stream xds.Status) string { return connectionOf(stream).name() }

func (c *Connection) name() string { return ProxyName(c.proxy.Name, c.proxy.Namespace) }

// Connected notes a proxy until the context of its stream ends. The identity is empty if it proved none.
func (m *Monitor) Connected(stream context.Context, proxy *mesh.Proxy, identity string) *Connection {
	c := &Connection{monitor: m, stream: stream, proxy: proxy, identity: identity}
	c.drains = m.drains.Track(proxy.Type == mesh.Router, proxy.Config.GetDrainDuration().AsDuration())
	m.Roster.Connected(c.name())
	context.AfterFunc(stream, func() {
		m.Roster.Disconnected(c.name())
		c.setRefusals(nil)
	})
	return c
}

// Serving notes each config that the proxy is about to be sent.
func (c *Connection) Serving(config *engine.Config) {
	c.monitor.Roster.RunsAs(c.name(), config.Proxy.Workload)
	c.setRefusals(config.Refused)
	listenerWithheld := slices.ContainsFunc(config.Refused, func(r engine.Refusal) bool { return r.Resource.Type == compiled.Listener })
	if !listenerWithheld {
		c.drains.Observe(config.Snapshot[compiled.Listener])
	}
}

func (c *Connection) setRefusals(refused []engine.Refusal) {
	c.monitor.mu.Lock()
	defer c.monitor.mu.Unlock()
	if len(refused) == 0 || c.stream.Err() != nil {
		delete(c.monitor.refusals, c)
	} else {
		c.monitor.refusals[c] = refused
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

// rejectionProblems has one problem for each reason that proxies have given in a NACK.
func (m *Monitor) rejectionProblems() (problems []Problem) {
	explained := map[string]bool{}
	for _, rejection := range m.XDS.Rejections() {
		if !explained[rejection.Reason] {
			explained[rejection.Reason] = true
			problems = append(problems, faultProblem(rejection.Type, m.Blame.Explain(rejection)))
		}
	}
	return problems
}

// refusalProblems has one problem for each reason for which a resource is withheld from some proxy.
func (m *Monitor) refusalProblems() (problems []Problem) {
	m.mu.Lock()
	all := maps.Clone(m.refusals)
	m.mu.Unlock()
	// The order is fixed, so that an object's status does not change from one look to the next.
	byNode := func(a, b *Connection) int { return cmp.Compare(a.proxy.ID, b.proxy.ID) }
	explained := map[string]bool{}
	for _, c := range slices.SortedFunc(maps.Keys(all), byNode) {
		for _, r := range all[c] {
			if !explained[r.Message] {
				explained[r.Message] = true
				fault := blame.Fault{Withheld: true, Resources: []string{r.Resource.Name}, Reason: r.Message, Causes: m.Blame.Locate(r.Blame)}
				problems = append(problems, faultProblem(r.Resource.Type, fault))
			}
		}
	}
	return problems
}
