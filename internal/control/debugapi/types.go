// Package debugapi is the JSON of serve's /debug routes, and a client of them.
//
// The commands print these types as they are, so a field's name never changes.
package debugapi

import (
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"telltale/internal/base/finding"
	"telltale/internal/model/resource"
)

// The routes.
const (
	StatusPath = "/debug/status"
	WaitPath   = "/debug/wait"
	ProxyPath  = "/debug/proxy"
	DumpPath   = "/debug/dump"
)

// Status is how the config stands with a server and its proxies.
type Status struct {
	Ready   bool    `json:"ready"`
	Proxies []Proxy `json:"proxies"`
	Holds   []Hold  `json:"holds"`
	// Unreadable is input that gave no objects, such as a file that does not parse.
	Unreadable []finding.Finding `json:"unreadable"`
	// Unreachable are the kinds that cannot be watched on the API server just now.
	Unreachable []string `json:"unreachable,omitempty"`
	// Unsaved is why last good versions cannot be saved just now.
	Unsaved string `json:"unsaved,omitempty"`
	// CAExpiry is set once the CA is near its end.
	CAExpiry *Expiry `json:"caExpiry,omitempty"`
}

// Expiry is the end of one of the CA's own certificates.
type Expiry struct {
	Subject string    `json:"subject"`
	Time    time.Time `json:"time"`
	Expired bool      `json:"expired"`
}

// Passed is false of nil.
func (e *Expiry) Passed() bool { return e != nil && e.Expired }

func (e *Expiry) String() string {
	what := "the CA certificate %q expires at %s, and every workload's with it; replace it and restart serve"
	if e.Expired {
		what = "the CA certificate %q expired at %s, so mutual TLS fails and no agent can connect; replace it and restart serve"
	}
	return fmt.Sprintf(what, e.Subject, e.Time.UTC().Format(time.RFC3339))
}

// Proxy is one connected xDS client.
type Proxy struct {
	ID        string    `json:"id"`
	Name      string    `json:"name"`
	Namespace string    `json:"namespace"`
	Type      string    `json:"type"`
	Cluster   string    `json:"cluster"`
	Version   string    `json:"version"`
	Build     string    `json:"build"`
	Protocol  string    `json:"protocol"`           // delta or sotw
	Identity  string    `json:"identity,omitempty"` // proved on the TLS port
	Address   string    `json:"address"`
	Connected time.Time `json:"connected"`
	Server    string    `json:"server,omitempty"` // filled in by the client
	// Settled means that nothing is on its way to the proxy or awaited from it.
	Settled bool `json:"settled"`
	// Error is why its config could not be compiled.
	Error string `json:"error,omitempty"`
	// Types is keyed by CDS, LDS, EDS, RDS, ECDS and SDS.
	Types map[string]TypeStatus `json:"types"`
}

func (p Proxy) String() string { return p.Name + "." + p.Namespace }

// TypeStatus is how one resource type stands with one proxy.
type TypeStatus struct {
	State  string  `json:"state"` // SYNCED, NOT SENT, STALE, REJECTED or WITHHELD
	Sent   string  `json:"sent,omitempty"`
	Acked  string  `json:"acked,omitempty"`
	Faults []Fault `json:"faults,omitempty"`
}

// Fault is config that a proxy rejected, or that was withheld since it would have.
type Fault struct {
	Withheld  bool     `json:"withheld"`
	Resources []string `json:"resources"`
	Reason    string   `json:"reason"`
	Causes    []Cause  `json:"causes"` // the likeliest first
}

// Cause is a field that lies behind a fault.
type Cause struct {
	finding.Origin
	finding.Position
}

func (c Cause) String() string {
	text := strings.TrimSpace(c.Object.String() + " " + c.Field)
	if c.File == "" {
		return text
	}
	return fmt.Sprintf("%s: %s", c.Position, text)
}

// Hold is an edit that is not in effect.
type Hold struct {
	Object   finding.Ref       `json:"resource"`
	Reason   string            `json:"reason"`
	Effect   string            `json:"effect"` // what proxies get meanwhile
	Findings []finding.Finding `json:"findings"`
	Until    time.Time         `json:"until,omitzero"` // zero if it lasts until the object is put right
}

// Outcome is the end of a wait. Of the proxies, its Status has only those that are not in sync.
type Outcome struct {
	Server   string `json:"server,omitempty"` // filled in by the client
	OK       bool   `json:"ok"`
	TimedOut bool   `json:"timedOut"`
	Synced   int    `json:"synced"` // proxies
	// Lapsed are the routes whose grace period ran out during the wait, and whose requests now fail.
	Lapsed []finding.Finding `json:"lapsed,omitempty"`
	// Unread is why not all that was written before the wait could be read.
	Unread string `json:"unread,omitempty"`
	Status
}

// DumpVersion is that of Dump's format.
const DumpVersion = resource.DumpVersion

// Dump is a Kubernetes List of the objects in effect, so every offline command can read it.
type Dump struct {
	APIVersion string            `json:"apiVersion"`
	Kind       string            `json:"kind"`
	Telltale   DumpState         `json:"telltale"`
	Items      []json.RawMessage `json:"items"`
}

// DumpState is what a Dump holds beside objects.
type DumpState struct {
	Version int       `json:"version"`
	Time    time.Time `json:"time"`
	Status
}
