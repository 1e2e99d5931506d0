package meshload

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
)

// counters are running totals: the server's CPU time, and what all the proxies have received.
type counters struct {
	cpu              time.Duration
	responses, bytes int64
}

func (c counters) since(before counters) counters {
	return counters{c.cpu - before.cpu, c.responses - before.responses, c.bytes - before.bytes}
}

// sample is the cost of one change.
type sample struct {
	counters
	audience int
	last     time.Duration // From the start of the write until the last proxy had the change.
}

// Row is the cost of one kind of change.
type Row struct {
	Change           string
	Audience         int           // How many proxies had to get it.
	Median, Max      time.Duration // The time until the last of them had it.
	CPU              time.Duration // The server's, as a mean.
	Responses, Bytes float64       // What the server sent, as means.
}

// Memory is a process's resident memory, and the most that it has had.
type Memory struct{ MiB, PeakMiB int }

// Report is the result of a run.
type Report struct {
	Rows       []Row
	Ready, End Memory // Before the first proxy connected, and after the last change.
}

func (r *Report) add(change string, samples []sample) {
	slices.SortFunc(samples, func(a, b sample) int { return cmp.Compare(a.last, b.last) })
	n := len(samples)
	row := Row{Change: change, Audience: samples[0].audience, Max: samples[n-1].last}
	row.Median = (samples[(n-1)/2].last + samples[n/2].last) / 2
	for _, s := range samples {
		row.CPU += s.cpu / time.Duration(n)
		row.Responses += float64(s.responses) / float64(n)
		row.Bytes += float64(s.bytes) / float64(n)
	}
	r.Rows = append(r.Rows, row)
}

func (r *Report) String() string {
	var b strings.Builder
	b.WriteString("change           proxies  median ms     max ms      CPU s  responses    sent kB\n")
	for _, row := range r.Rows {
		fmt.Fprintf(&b, "%-15s %8d %10.1f %10.1f %10.3f %10.0f %10.0f\n", row.Change, row.Audience,
			row.Median.Seconds()*1000, row.Max.Seconds()*1000, row.CPU.Seconds(), row.Responses, row.Bytes/1000)
	}
	fmt.Fprintf(&b, "memory: %d MiB when ready, %d MiB at the end, %d MiB at its peak", r.Ready.MiB, r.End.MiB, r.End.PeakMiB)
	return b.String()
}
