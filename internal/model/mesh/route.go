package mesh

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/durationpb"
	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/base/finding"
)

// Route is what one object says about where the traffic for some hosts goes. Every name in it is in full, and
// every part knows the field that it came from, so that no reader needs to know what kind of object that was.
type Route struct {
	finding.Ref
	Hosts   []string // none in a delegate, whose rules count only in the routes that delegate to it
	Parents []Parent // never empty
	// The rules of each kind are tried in order.
	HTTP, TLS, TCP []*RouteRule
}

// Parent is what a route attaches to: a Gateway, or Sidecars.
type Parent finding.Ref

// Sidecars is the parent that stands for all sidecars. Istio calls it "mesh".
var Sidecars Parent

// Ref names the parent's object. It is zero for Sidecars.
func (p Parent) Ref() finding.Ref { return finding.Ref(p) }

// String is "mesh" or NAMESPACE/NAME.
func (p Parent) String() string {
	if p == Sidecars {
		return "mesh"
	}
	return p.Namespace + "/" + p.Name
}

// ForSidecars reports whether sidecars get the route.
func (r *Route) ForSidecars() bool { return slices.Contains(r.Parents, Sidecars) }

// Rules returns the rules of all kinds.
func (r *Route) Rules() []*RouteRule { return slices.Concat(r.HTTP, r.TLS, r.TCP) }

// Destinations returns everywhere that the route sends traffic, mirrors included.
func (r *Route) Destinations() []Backend {
	var all []Backend
	for _, rule := range r.Rules() {
		all = append(all, rule.Destinations()...)
	}
	return all
}

// RuleKind is how much of the traffic a rule can see.
type RuleKind string

// The kinds of rule.
const (
	HTTPRules RuleKind = "http" // each request
	TLSRules  RuleKind = "tls"  // the handshake of a connection that is passed through
	TCPRules  RuleKind = "tcp"  // only the addresses of a connection
)

// RouteRule says what happens to the traffic that meets any one of its matches.
type RouteRule struct {
	Kind     RuleKind
	Origin   finding.Origin
	Name     string
	Matches  []Match // none if the rule takes all traffic
	Backends []Backend
	Mirrors  []Backend
	// Delegate names the route whose rules take the place of this one. RouteOf has put them there, so it never gives a rule with one.
	Delegate finding.Ref

	// What an HTTP rule does besides choosing a backend. Each is nil if it is not set.
	// They hold only values, with no name to resolve, and so are kept in the messages of Istio's API.
	Redirect       *networking.HTTPRedirect
	DirectResponse *networking.HTTPDirectResponse
	Rewrite        *networking.HTTPRewrite
	Headers        *networking.Headers
	Timeout        *durationpb.Duration
	Retries        *networking.HTTPRetry
	Fault          *networking.HTTPFaultInjection
	CORS           *networking.CorsPolicy

	// elsewhere has, by name, the origin of each setting that is not written under that name in the rule itself.
	elsewhere map[string]finding.Origin
}

// At returns where a setting of the rule, or a part of one such as retries.attempts, is written.
func (r *RouteRule) At(path string) finding.Origin {
	setting := path
	if end := strings.IndexAny(path, ".["); end >= 0 {
		setting = path[:end]
	}
	if origin, ok := r.elsewhere[setting]; ok {
		return within(origin, path[len(setting):])
	}
	return within(r.Origin, "."+path)
}

// within is Origin.At for a suffix that needs no formatting.
func within(origin finding.Origin, suffix string) finding.Origin {
	origin.Field += suffix
	return origin
}

// Delegates reports whether the rule hands its traffic to the rules of another route.
func (r *RouteRule) Delegates() bool { return r.Delegate != finding.Ref{} }

// MatchesOrAny returns the rule's matches or, if it has none, one that asks for nothing and has the rule's origin.
func (r *RouteRule) MatchesOrAny() []Match {
	if len(r.Matches) == 0 {
		return []Match{{Origin: r.Origin}}
	}
	return r.Matches
}

// AppliesTo reports whether some of a caller's traffic can meet the rule.
func (r *RouteRule) AppliesTo(caller Caller) bool {
	return len(r.Matches) == 0 || slices.ContainsFunc(r.Matches, func(m Match) bool { return m.Caller.Accepts(r.Kind, caller) })
}

// Destinations returns the rule's backends and then its mirrors.
func (r *RouteRule) Destinations() []Backend { return slices.Concat(r.Backends, r.Mirrors) }

// Backend is a place to which a rule sends traffic, or copies of it.
type Backend struct {
	Host   string
	Subset string // "" for the whole service
	Port   uint32 // 0 if the rule names none
	// Origin is the field that has the host, subset and port. Entry is the one around it, which has the weight too.
	Origin, Entry finding.Origin

	Weight uint32
	// Percent is the part of the rule's traffic that the backend gets. A rule's only backend gets all, whatever its weight.
	Percent float64
	// Headers are edited only in the requests that go to this backend.
	Headers *networking.Headers

	// Mirror is set if the backend gets copies, and its answers are thrown away.
	Mirror bool
	// Fractional is set if a mirror's Percent is written in a field that allows fractions. Envoy is then given millionths.
	Fractional bool
}

// Idle reports whether the backend is in a split and has no weight, and so gets nothing for now.
func (b Backend) Idle() bool { return !b.Mirror && b.Percent == 0 }
