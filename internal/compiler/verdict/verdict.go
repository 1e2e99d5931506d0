// Package verdict predicts whether Envoy will accept a set of xDS resources.
//
// It sees resources after every patch is applied and does no I/O, so the
// checker and the server cannot disagree. It must never refuse what Envoy
// accepts: where it cannot tell (a Wasm module, a file on the proxy) it reports
// Unknown rather than guess.
package verdict

import (
	"slices"

	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/envoy/compiled"
)

// Outcome is what Envoy will do with a resource that has a problem.
type Outcome string

// The outcomes. A resource with no problem is accepted.
const (
	Rejected Outcome = "rejected"
	Unknown  Outcome = "unknown"
)

// Problem is one reason why Envoy will, or may, refuse a resource.
type Problem struct {
	Outcome  Outcome
	Code     finding.Code // always finding.EnvoyMayReject if the outcome is Unknown
	Rule     string       // the ID of the row in Rules
	Resource *compiled.Resource
	// Path is the deepest part at fault, as in compiled.Mark. It may name a field that is missing.
	// Inside a TypedStruct it goes on through "value", as the patch does.
	Path string
	// Others are the other parts involved, such as the first of two duplicates.
	// They are the ones to blame if no patch caused Path.
	Others  []Place
	Message string
	Fix     string
}

// Place is a part of a resource.
type Place struct {
	Resource *compiled.Resource
	Path     string
}

// Judge returns the problems in all of a proxy's resources of one type. It leaves out the problems that References.Judge finds.
func Judge(c *memo.Ctx, p Proxy, t compiled.Type, layers compiled.Layers) []Problem {
	var problems []Problem
	for i, set := range layers {
		if len(set.Resources()) == 0 {
			continue
		}
		problems = append(problems, judgedSets.Get(c, setKey{p, set}).problems...)
		if t != compiled.Cluster && t != compiled.Listener {
			continue
		}
		for _, earlier := range layers[:i] {
			problems = append(problems, clashes(c, setPair{p, earlier, set})...)
		}
	}
	return problems
}

// References are the places that name a cluster which Envoy insists on.
type References []clusterUse

// ReferencesOf costs little after Judge.
func ReferencesOf(c *memo.Ctx, p Proxy, layers compiled.Layers) (all References) {
	for _, set := range layers {
		if len(set.Resources()) > 0 {
			all = append(all, judgedSets.Get(c, setKey{p, set}).clusters...)
		}
	}
	return all
}

// Judge returns a problem for each that is not among clusters.
func (all References) Judge(clusters compiled.Layers) (problems []Problem) {
	for _, use := range all {
		if clusters.Get(use.name) == nil && !slices.Contains(bootstrapClusters, use.name) {
			problems = append(problems, use.missing())
		}
	}
	return problems
}
