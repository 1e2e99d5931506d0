package health

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"telltale/internal/base/finding"
	"telltale/internal/control/rollout"
)

// maxHeldLines bounds the series that users' object names can make.
const maxHeldLines = 100

func describeGauge(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, labels, nil)
}

var (
	healthy      = describeGauge("telltale_healthy", "1 while no problem is an error.")
	problemCount = describeGauge("telltale_problems", "What is wrong, as proxy-status lists it.", "kind", "severity")
	proxyStates  = describeGauge("telltale_proxies", "Connected proxies, by the worst state of their config.", "state")
	heldObjects  = describeGauge("telltale_held_objects", "Objects whose latest version is not in effect.", "kind", "reason")
	heldLines    = describeGauge("telltale_held_object_info", "1 for each of the first 100 held objects, with the line at fault.",
		"kind", "namespace", "name", "reason", "effect", "file", "line")
	unreadableInputs = describeGauge("telltale_unreadable_inputs", "Errors in input that gave no objects, such as files that do not parse.")
	stateUnsaved     = describeGauge("telltale_state_unsaved", "1 while the last good versions cannot be saved.")
	unreachableKinds = describeGauge("telltale_unreachable_kinds", "Kinds that cannot be watched just now, and are served as last read.")
)

// Describe makes a Monitor a prometheus.Collector.
func (*Monitor) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{
		healthy, problemCount, proxyStates, heldObjects, heldLines, unreadableInputs, stateUnsaved, unreachableKinds,
	} {
		out <- desc
	}
}

// Collect gives the Status as metrics.
func (m *Monitor) Collect(out chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value int, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...)
	}
	status := m.Status(context.Background())
	gauge(healthy, oneIf(!status.Failing()))
	for labels, count := range tally(status.Problems, func(p Problem) [2]string { return [2]string{string(p.Kind), string(p.Severity)} }) {
		gauge(problemCount, count, labels[:]...)
	}
	if slices.ContainsFunc(status.Problems, func(p Problem) bool { return p.Kind == KindStalled }) {
		return // the rest is not known, and a zero would say that all is well
	}
	states := tally(status.Proxies, Proxy.state)
	for _, state := range []string{synced, stale, withheld, rejected} {
		gauge(proxyStates, states[state], state)
	}
	for labels, count := range tally(status.Holds, func(h rollout.Hold) [2]string { return [2]string{h.Object.Kind, string(h.Reason)} }) {
		gauge(heldObjects, count, labels[:]...)
	}
	for _, hold := range status.Holds[:min(len(status.Holds), maxHeldLines)] {
		gauge(heldLines, 1, heldLabels(hold)...)
	}
	gauge(unreadableInputs, len(status.Unreadable))
	gauge(stateUnsaved, oneIf(status.Unsaved != ""))
	if m.Cluster != nil {
		gauge(unreachableKinds, len(status.Unreachable))
	}
}

func tally[T any, Key comparable](items []T, key func(T) Key) map[Key]int {
	counts := map[Key]int{}
	for _, item := range items {
		counts[key(item)]++
	}
	return counts
}

func oneIf(condition bool) int {
	if condition {
		return 1
	}
	return 0
}

func heldLabels(hold rollout.Hold) []string {
	var at finding.Position
	if len(hold.Findings) > 0 {
		at = hold.Findings[0].Position
	}
	o := hold.Object
	labels := []string{o.Kind, o.Namespace, o.Name, string(hold.Reason), string(hold.Effect), at.File, strconv.Itoa(at.Line)}
	for i, label := range labels {
		labels[i] = strings.ToValidUTF8(label, "?")
	}
	return labels
}
