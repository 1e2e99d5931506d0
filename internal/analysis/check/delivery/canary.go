package delivery

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"telltale/internal/analysis/check/rule"
	"telltale/internal/analysis/check/words"
	"telltale/internal/base/finding"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

func canaryTarget(p *rule.Pass) {
	var canary struct {
		Spec struct {
			TargetRef struct{ APIVersion, Kind, Name string }
		}
	}
	if !strings.HasPrefix(p.APIVersion, "flagger.app/") || json.Unmarshal(p.JSON, &canary) != nil {
		return
	}
	named := canary.Spec.TargetRef
	if named.Name == "" || strings.Contains(named.APIVersion, "knative") {
		return
	}
	ref := finding.Ref{Kind: cmp.Or(named.Kind, "Deployment"), Namespace: p.Namespace, Name: named.Name}
	find(p, p.At("spec.targetRef.name"), ref, "Flagger cannot set the Canary up, and rolls nothing out")

	target := mesh.WorkloadOf(p.Ctx, ref)
	ref.Name += "-primary"
	if primary := mesh.WorkloadOf(p.Ctx, ref); target != nil && primary != nil {
		for _, kind := range []string{resource.PeerAuthentication, resource.RequestAuthentication, resource.AuthorizationPolicy} {
			checkPrimarySelected(p, kind, target, primary)
		}
	}
}

// checkPrimarySelected reports the policies that guard a Canary's target and not the copy that serves its requests.
// If some policy of the kind is written for the copy alone, then the author knows of the two, and it reports none.
func checkPrimarySelected(p *rule.Pass, kind string, target, primary *mesh.Workload) {
	onlyOn := func(this, other *mesh.Workload) []*resource.Object {
		policies := mesh.AudienceOf(p.Ctx, kind, p.Namespace, this.Labels).Policies(p.Ctx)
		return slices.DeleteFunc(slices.Clone(policies), func(o *resource.Object) bool { return other.Labels.Match(mesh.Selector(o)) })
	}
	if len(onlyOn(primary, target)) > 0 {
		return
	}
	for _, policy := range onlyOn(target, primary) {
		relabelled := map[string]string{}
		for key := range mesh.Selector(policy) {
			relabelled[key] = primary.Labels.Get(key)
		}
		p.Report(finding.PrimaryNotSelected, policy.At("spec.selector"),
			"the policy selects %s, but not its copy %s", target.Name, primary.Name).
			Note("between rollouts Flagger sends every request to the copy, where the policy does not apply").
			See(p.At("spec.targetRef"), "this makes the copy").
			Help("select a label that both have, or repeat the policy for %s", words.Labels(relabelled))
	}
}
