// Package drain tells whether a proxy may still have connections that were opened under an older policy.
//
// When a filter chain is replaced, Envoy leaves its connections on the old one until they close or the drain period ends.
// Meanwhile a TCP connection carries on, and an HTTP connection takes at least one more request. Cutting them sooner
// would fail requests in flight, so they are waited for. An edit that cannot refuse anybody new is not tracked.
package drain

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"time"

	"telltale/internal/envoy/compiled"
)

const (
	envoyDefaultPeriod = 10 * time.Minute
	// The drain starts once the new listener is warm. That is taken to be within this time, unless it is seen warming.
	warmingTime = time.Minute
	// Envoy's timer may fire this late.
	timerSlack = 2 * time.Second

	firstProbePause, longestProbePause = 100 * time.Millisecond, timerSlack

	// anyPort stands for a listener whose connections cannot be told from those of the others.
	anyPort = 0
)

// Tracker follows the listeners of one xDS stream. It is safe for concurrent use.
type Tracker struct {
	watcher *Watcher
	gateway bool
	period  time.Duration

	mu        sync.Mutex
	listeners compiled.Layers // the latest
	resumed   bool
	open      *episode // nil while no old connection is suspected
}

// episode is the time from a change of policy until its old connections are known to have ended.
type episode struct {
	ports   []uint32
	changed time.Time
	// endsBy is set once the drain has been seen under way.
	endsBy time.Time

	nextProbe time.Time
	pause     time.Duration
}

// Track returns the Tracker of a new stream. period is the proxy's drain period, or 0 if it has not said.
func (w *Watcher) Track(gateway bool, period time.Duration) *Tracker {
	return &Tracker{watcher: w, gateway: gateway, period: cmp.Or(period, envoyDefaultPeriod)}
}

// Observe takes each version of the listeners that the proxy is to be sent.
func (t *Tracker) Observe(listeners compiled.Layers) {
	t.mu.Lock()
	defer t.mu.Unlock()
	var ports []uint32
	for i, old := range t.listeners {
		var next *compiled.Set
		if i < len(listeners) {
			next = listeners[i]
		}
		ports = append(ports, t.watcher.tightenedPorts(old, next, t.gateway)...)
	}
	if t.listeners = listeners; len(ports) > 0 {
		t.begin(time.Now(), ports...)
	}
}

// Resumed notes that the proxy came with config from an earlier stream, whose changes are not known. Only the first call counts.
func (t *Tracker) Resumed(at time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.resumed && !t.longPast(at) {
		if t.open != nil {
			at = t.open.changed
		}
		t.begin(at, anyPort)
	}
	t.resumed = true
}

// Postpone notes that the proxy has rejected its listeners, so that the drain has yet to begin.
func (t *Tracker) Postpone() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.open != nil {
		t.begin(time.Now())
	}
}

// begin needs mu.
func (t *Tracker) begin(at time.Time, ports ...uint32) {
	if t.open != nil {
		ports = append(ports, t.open.ports...)
	}
	slices.Sort(ports)
	t.open = &episode{ports: slices.Compact(ports), changed: at}
}

func (t *Tracker) longPast(change time.Time) bool { return time.Since(change) > warmingTime+t.period }

// Until returns when the last old connection should have ended, or the zero time if none is thought to be left.
func (t *Tracker) Until() time.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.open == nil {
		return time.Time{}
	}
	until := cmp.Or(t.open.endsBy, t.open.changed.Add(t.period+timerSlack))
	if time.Now().After(until) {
		return time.Time{}
	}
	return until
}

// ProbeIsDue reports whether the proxy should now be asked for its stats.
func (t *Tracker) ProbeIsDue() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.open != nil && !time.Now().Before(t.open.nextProbe)
}

// Probed takes the stats of Envoy's listeners, which are empty if they could not be had.
// By the time accepted, the proxy had accepted all the listeners that it had been sent.
func (t *Tracker) Probed(stats []byte, accepted time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	e, now := t.open, time.Now()
	if e == nil || e.changed.After(accepted) {
		return
	}
	e.pause = min(max(2*e.pause, firstProbePause), longestProbePause)
	e.nextProbe = now.Add(e.pause)
	switch seen := readStats(stats); {
	case seen.warming: // the old listener still takes new connections
		e.changed, e.endsBy = now, time.Time{}
	case seen.noneLeft(e.ports):
		t.open = nil
	// What follows goes by the clock, since later edits may keep some other filter chain draining for ever.
	case e.endsBy.IsZero() && !t.longPast(e.changed):
		e.endsBy = now.Add(t.period + timerSlack)
	case now.After(e.endsBy):
		t.open = nil
	}
}

// listenerStats are what Envoy says of its listeners.
type listenerStats struct {
	answered, warming, draining bool
	connections                 map[uint32]int // by port
}

var (
	managerStat    = regexp.MustCompile(`(?m)^listener_manager\.total_(listeners|filter_chains)_(warming|draining): (\d+)$`)
	connectionStat = regexp.MustCompile(`(?m)^listener\.(?:[\d.]+|\[.*\])_(\d{1,5})\.downstream_cx_active: (\d+)$`)
)

func readStats(page []byte) listenerStats {
	stats := listenerStats{connections: map[uint32]int{}}
	for _, match := range managerStat.FindAllStringSubmatch(string(page), -1) {
		state, some := match[2], match[3] != "0"
		stats.answered = true
		stats.warming = stats.warming || some && state == "warming"
		stats.draining = stats.draining || some && state == "draining"
	}
	for _, match := range connectionStat.FindAllStringSubmatch(string(page), -1) {
		port, _ := strconv.Atoi(match[1]) // the pattern admits only digits
		count, _ := strconv.Atoi(match[2])
		stats.connections[uint32(port)] += count
		stats.connections[anyPort] += count
	}
	return stats
}

// noneLeft reports whether the stats prove that no connection to these ports is on an old filter chain.
func (s listenerStats) noneLeft(ports []uint32) bool {
	mayHaveConnections := func(port uint32) bool {
		count, known := s.connections[port]
		return !known || count > 0
	}
	return s.answered && (!s.draining || !slices.ContainsFunc(ports, mayHaveConnections))
}
