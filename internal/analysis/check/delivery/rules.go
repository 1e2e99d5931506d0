// Package delivery holds the rules for the progressive delivery controllers that steer Istio's routes: Argo Rollouts and Flagger.
package delivery

import (
	"telltale/internal/analysis/check/facts"
	"telltale/internal/analysis/check/rule"
	"telltale/internal/analysis/check/words"
	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// Rules are applied in this order.
var Rules = []rule.Rule{
	{Name: "rollout-references", Kinds: []string{"Rollout"}, Check: rolloutReferences,
		Doc: "Each workload, Service, route and subset that an Argo Rollout names exists, and its routes lead to both versions."},
	{Name: "canary-target", Kinds: []string{"Canary"}, Check: canaryTarget,
		Doc: "The target of a Flagger Canary exists, and the policies that guard it also guard its primary copy."},
}

// find returns the object that a field names, or reports that there is none and returns nil.
func find(p *rule.Pass, at finding.Origin, ref finding.Ref, consequence string) *resource.Object {
	o := mesh.Object(p.Ctx, ref)
	if o == nil {
		known := lists.Map(mesh.InNamespace(p.Ctx, ref.Kind, ref.Namespace), func(other *resource.Object) string { return other.Name })
		report(p, at, consequence, "there is no %s", ref).Help("create it, or correct the name").
			Suggest(words.Nearest(ref.Name, known)).IfSure(facts.HasAll(p.Ctx, ref.Namespace))
	}
	return o
}

func report(p *rule.Pass, at finding.Origin, consequence, format string, args ...any) *finding.Draft {
	return p.Report(finding.RolloutReference, at, format, args...).Note("%s", consequence)
}
