// Package status writes on each Istio object whether it is in effect, and why not.
//
// It owns one condition and leaves every other as it is. It writes only what has changed, slowly, and never on a push's path.
package status

import (
	"encoding/json"
	"slices"
	"strings"

	"telltale/internal/base/finding"
	"telltale/internal/compiler/compile/fields"
	"telltale/internal/control/rollout"
	"telltale/internal/model/resource"
)

// The reasons of the condition.
const (
	Accepted = "Accepted"
	Held     = "Held"     // waiting, for a bounded time, on another object
	Invalid  = "Invalid"  // Istio's rules or an admission policy refuse it
	Rejected = "Rejected" // Envoy would refuse it, or has
)

const (
	longestMessage = 1024
	// A report travels in an annotation, and those may hold 256 KiB in all.
	mostReported  = 100
	reportVersion = 1
)

// Verdict is how one object stands with one replica.
type Verdict struct {
	Object  finding.Ref `json:"resource"`
	Reason  string      `json:"reason"`
	Message string      `json:"message"`
}

var effects = map[rollout.Effect]string{
	rollout.LastGood:    "its last good version is in effect",
	rollout.LeftOut:     "it is not in effect",
	rollout.Denying:     "it denies all that it selects",
	rollout.Withholding: "running proxies keep what they have, and new ones stay unready",
	rollout.WithSubsets: "it is in effect, with the subsets that routes still use",
}

// OfHold is the verdict on an object that rollout holds.
func OfHold(hold rollout.Hold) Verdict {
	reason := map[rollout.Reason]string{rollout.Invalid: Invalid, rollout.Rejected: Rejected}[hold.Reason]
	if reason == "" {
		reason = Held
	}
	return Verdict{hold.Object, reason, message(effects[hold.Effect], hold.Findings)}
}

// OfRejection is the verdict on the likeliest cause of a proxy's NACK.
func OfRejection(cause finding.Origin, reason string) Verdict {
	return Verdict{cause.Object, Rejected, message("a proxy rejected its config, most likely for "+cause.Field+": "+reason, nil)}
}

func accepted(o *resource.Object) Verdict {
	return Verdict{o.Ref, Accepted, message("it is in effect", slices.Concat(o.Findings, fields.Unsupported(o)))}
}

func message(effect string, findings []finding.Finding) string {
	parts := []string{effect}
	for _, f := range findings {
		parts = append(parts, f.Brief())
	}
	text := strings.Join(parts, "; ")
	if len(text) > longestMessage {
		text = text[:longestMessage] + "..."
	}
	return strings.ToValidUTF8(text, "")
}

type report struct {
	Version  int       `json:"version"`
	Verdicts []Verdict `json:"verdicts"`
}

// Report is a replica's verdicts as text for the leader, who may have none of the proxies that they came from.
func Report(verdicts []Verdict) string {
	// Every replica finds an invalid object by itself.
	verdicts = slices.DeleteFunc(slices.Clone(verdicts), func(v Verdict) bool { return v.Reason != Rejected })
	text, _ := json.Marshal(report{reportVersion, verdicts[:min(len(verdicts), mostReported)]}) // strings always encode
	return string(text)
}

// ReadReport returns nothing for a report of another version, as there may be during an upgrade.
func ReadReport(text string) []Verdict {
	var r report
	if json.Unmarshal([]byte(text), &r) != nil || r.Version != reportVersion {
		return nil
	}
	return r.Verdicts
}
