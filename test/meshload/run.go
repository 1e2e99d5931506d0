package meshload

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// Load says what a run does to a server.
type Load struct {
	Proxies   int    // Each is one of the mesh's pods, on a connection of its own.
	Delta     bool   // The proxies speak delta xDS, and not state of the world.
	Agents    bool   // They say that they run under telltale's agent, which means nothing to another server.
	Rounds    int    // How many changes of each kind are made.
	Namespace int    // The namespace of the service that single changes go to. Every proxy imports namespace 0.
	Only      string // The one kind of change to make, such as virtualservice, or "" for all.
}

// Server is the process under load.
type Server struct {
	Addr string // Where it serves ADS in plain text.
	PID  int
}

const (
	connecting = 20               // So many proxies are in their initial sync at one time.
	timeout    = 10 * time.Minute // The limit for one change to reach every proxy.

	// The server has finished with a change once it sends nothing and uses less than quietCPU for a quietWindow.
	quietWindow = 500 * time.Millisecond
	quietCPU    = quietWindow / 50
	// It has finished starting after so many such windows in a row, since its loops may rest for a second between steps.
	startUpWindows = 4
)

type runner struct {
	mesh    *Mesh
	server  Server
	proxies []*proxy
	traffic traffic
}

// Run connects the proxies and makes each kind of change. It fails if a change does not reach a proxy that should get it.
// The mesh is left as changed, so it serves for one run.
func (m *Mesh) Run(ctx context.Context, server Server, load Load) (*Report, error) {
	if load.Proxies > m.Pods || load.Namespace >= min(m.Namespaces, load.Proxies) || load.Rounds < 1 {
		return nil, fmt.Errorf("%+v: need a round, at most %d proxies, and a namespace that has one of them", load, m.Pods)
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	r, report := &runner{mesh: m, server: server}, new(Report)
	started, err := r.awaitQuiet(ctx, startUpWindows)
	if err != nil {
		return nil, fmt.Errorf("start-up: %w", err)
	}
	report.add("start-up", []sample{{counters: started}})
	if report.Ready, err = memoryOf(server.PID); err != nil {
		return nil, err
	}
	first, err := r.connect(ctx, load, fail)
	if err != nil {
		return nil, fmt.Errorf("initial sync: %w", err)
	}
	report.add("initial-sync", []sample{first})
	for _, phase := range phases(m, load.Namespace) {
		if load.Only != "" && load.Only != phase.name {
			continue
		}
		samples := make([]sample, load.Rounds)
		for round := range samples {
			if samples[round], err = r.change(ctx, phase.plan(round), phase.edits); err != nil {
				return nil, fmt.Errorf("%s, round %d: %w", phase.name, round+1, err)
			}
		}
		report.add(phase.name, samples)
	}
	report.End, err = memoryOf(server.PID)
	return report, err
}

// connect starts the proxies, and calls fail if the stream of any ends.
func (r *runner) connect(ctx context.Context, load Load, fail func(error)) (sample, error) {
	arrivals, start := r.addProxies(ctx, load, fail)
	return r.measure(ctx, load.Proxies, arrivals, func() error { start(); return nil })
}

// addProxies makes the proxies. Once they are started, arrivals gets the time at which each has synced.
func (r *runner) addProxies(ctx context.Context, load Load, fail func(error)) (arrivals chan time.Time, start func()) {
	slots, arrivals := make(chan struct{}, connecting), make(chan time.Time, load.Proxies)
	for _, pod := range r.mesh.pods[:load.Proxies] {
		p := newProxy(r.mesh, pod, load, &r.traffic)
		p.done = func() {
			arrivals <- time.Now()
			<-slots
		}
		r.proxies = append(r.proxies, p)
	}
	return arrivals, func() {
		for _, p := range r.proxies {
			go func() {
				select {
				case slots <- struct{}{}:
					fail(p.serve(ctx, r.server.Addr))
				case <-ctx.Done():
				}
			}()
		}
	}
}

func (r *runner) change(ctx context.Context, services []*service, edits []edit) (sample, error) {
	// A Pod exists before its endpoint does, so those that the phase added are published before the clock starts.
	if addedPods := services[0].documents == nil; addedPods {
		if _, err := r.publish(ctx, 0, nil); err != nil {
			return sample{}, err
		}
	}
	var expected []expectation
	for _, s := range services {
		for _, edit := range edits {
			expected = append(expected, edit(s)...)
		}
		s.documents = nil
	}
	audience, arrivals := 0, make(chan time.Time, len(r.proxies))
	for _, p := range r.proxies {
		var wants []want
		for _, e := range expected {
			runsIt, callsIt := e.service == p.pod.service, r.mesh.sees(p.pod, e.service)
			if runsIt || callsIt && !e.inbound {
				wants = append(wants, e.want)
			}
		}
		if len(wants) > 0 {
			audience++
			p.await(wants, func() { arrivals <- time.Now() })
		}
	}
	return r.publish(ctx, audience, arrivals)
}

func (r *runner) publish(ctx context.Context, audience int, arrivals <-chan time.Time) (sample, error) {
	commit, err := r.mesh.stage()
	if err != nil {
		return sample{}, err
	}
	return r.measure(ctx, audience, arrivals, commit)
}

// measure runs act, waits for the whole audience to arrive, and then waits for the server to go quiet.
func (r *runner) measure(ctx context.Context, audience int, arrivals <-chan time.Time, act func() error) (sample, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	before, err := r.counters()
	start := time.Now()
	if err := errors.Join(err, act()); err != nil {
		return sample{}, err
	}
	s := sample{audience: audience}
	for n := range audience {
		select {
		case at := <-arrivals:
			s.last = max(s.last, at.Sub(start))
		case <-ctx.Done():
			return s, fmt.Errorf("reached %d of %d proxies: %w\n%s", n, audience, context.Cause(ctx), r.firstWaiting())
		}
	}
	after, err := r.awaitQuiet(ctx, 1)
	s.counters = after.since(before)
	return s, err
}

func (r *runner) awaitQuiet(ctx context.Context, windows int) (counters, error) {
	previous, err := r.counters()
	for quiet := 0; err == nil && quiet < windows; {
		time.Sleep(quietWindow)
		if ctx.Err() != nil {
			return previous, fmt.Errorf("waiting for the server to go quiet: %w", context.Cause(ctx))
		}
		var now counters
		now, err = r.counters()
		quiet++
		if recent := now.since(previous); recent.responses > 0 || recent.cpu >= quietCPU {
			quiet = 0
		}
		previous = now
	}
	return previous, err
}

func (r *runner) counters() (counters, error) {
	cpu, err := CPUTime(r.server.PID)
	return counters{cpu, r.traffic.responses.Load(), r.traffic.bytes.Load()}, err
}

// firstWaiting says what the first unfinished proxy lacks.
func (r *runner) firstWaiting() string {
	for _, p := range r.proxies {
		if lacks := p.lacks(); lacks != "" {
			return lacks
		}
	}
	return ""
}
