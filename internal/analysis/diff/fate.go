package diff

import (
	"cmp"
	"fmt"
	"hash/maphash"
	"maps"
	"slices"
	"strconv"
	"strings"

	"telltale/internal/analysis/trace"
	"telltale/internal/envoy/clustername"
	"telltale/internal/envoy/redact"
)

// fate is the result of a trace, reduced to what the caller and the application can observe.
type fate struct {
	summary string
	failing float64 // percent
	// details are how the request arrives, sorted, a line each.
	details string
	// refusedBy stands for the fields that refuse the request. Changes are grouped by it, but a difference in it alone is not reported.
	refusedBy string
}

// same reports whether two fates count as equal. Any two that always fail do.
func (f fate) same(other fate) bool {
	return f.summary == other.summary && f.details == other.details || f.alwaysFails() && other.alwaysFails()
}

func (f fate) alwaysFails() bool { return f.failing > 100-noise }

func fateOf(result trace.Result) (f fate) {
	shares := map[string]float64{}
	var details []string
	for _, o := range result.Outcomes {
		if o.Failed() {
			f.failing += o.Percent
		}
		if !o.Reached() {
			shares[answerOf(o)] += o.Percent
			f.refusedBy += hashOfSources(o.Steps[len(o.Steps)-1].Sources)
			continue
		}
		reaches := "a connection to "
		if o.Received != nil {
			reaches = "200 from "
		}
		if len(o.Destinations) == 0 {
			shares[reaches+o.Cluster] += o.Percent
		}
		for _, d := range o.Destinations {
			shares[reaches+d.Workload] += d.Percent
		}
		details = appendDetails(details, o)
	}
	slices.Sort(details)
	f.summary, f.details = summarise(shares), strings.Join(slices.Compact(details), "\n")
	return f
}

var sourceSeed = maphash.MakeSeed()

// hashOfSources is far cheaper than their text, which may list thousands of policies.
func hashOfSources(sources []trace.Source) string {
	var hash maphash.Hash
	hash.SetSeed(sourceSeed)
	for _, source := range sources {
		maphash.WriteComparable(&hash, source.Origin)
	}
	return string(hash.Sum(nil))
}

func answerOf(o trace.Outcome) string {
	switch {
	case o.Unjudged:
		return "not judged"
	case o.Status == 0:
		return "no connection"
	case o.Location != "":
		return fmt.Sprintf("%d to %s", o.Status, o.Location)
	case !o.Failed():
		return fmt.Sprintf("%d from the proxy", o.Status)
	}
	return strings.TrimSpace(strconv.Itoa(o.Status) + " " + o.Flags)
}

func appendDetails(details []string, o trace.Outcome) []string {
	if o.Cluster == clustername.Passthrough {
		details = append(details, "by "+o.Cluster)
	}
	if o.Port != 0 {
		details = append(details, fmt.Sprint("on port ", o.Port))
	}
	if o.MutualTLS {
		details = append(details, "over mutual TLS")
	}
	if r := o.Received; r != nil {
		details = append(details, "with host "+r.Host, "with path "+r.Path)
		for name, value := range r.Headers {
			if name != "x-forwarded-client-cert" { // it names the caller, and says no more than "over mutual TLS"
				details = append(details, "with header "+name+": "+redact.Header(name, value))
			}
		}
	}
	return details
}

func summarise(shares map[string]float64) string {
	ends := slices.SortedFunc(maps.Keys(shares), func(a, b string) int {
		return cmp.Or(cmp.Compare(shares[b], shares[a]), cmp.Compare(a, b))
	})
	if len(ends) > 1 {
		for i, end := range ends {
			ends[i] = end + " (" + trace.Percent(shares[end]) + ")"
		}
	}
	return strings.Join(ends, ", ")
}

// detailsBeyond returns the details that another fate lacks, if both reach an application.
func (f fate) detailsBeyond(other fate) []string {
	onlyOneArrives := f.summary != other.summary && (f.details == "" || other.details == "")
	if f.alwaysFails() || other.alwaysFails() || onlyOneArrives {
		return nil
	}
	known := strings.Split(other.details, "\n")
	return slices.DeleteFunc(strings.Split(f.details, "\n"), func(line string) bool { return line == "" || slices.Contains(known, line) })
}

// noise is less than the least share that a fault can have, in percent.
const noise = 1e-5
