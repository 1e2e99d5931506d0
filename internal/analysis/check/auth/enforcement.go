package auth

import (
	"slices"
	"strings"

	api "istio.io/api/security/v1beta1"

	"telltale/internal/analysis/check/facts"
	"telltale/internal/analysis/check/rule"
	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

func enforcement(p *rule.Pass) {
	for _, w := range facts.Governed(p.Ctx, p.Object) {
		if action(p) == api.AuthorizationPolicy_AUDIT && !mayReadAuditMark(p.Ctx, w) {
			p.Report(finding.PolicyNotEnforced, p.At("spec.action"),
				"AUDIT only marks a request, and nothing on %s reads the mark", w.FullName()).
				Note("no record is made").Help("log %%DYNAMIC_METADATA(envoy.common:access_log_hint)%% in the access log's format").
				IfSure(facts.HasAll(p.Ctx, w.Object.Namespace))
		}
		targets := mesh.TargetsOf(p.Ctx, w)
		for _, t := range targets {
			named := slices.ContainsFunc(mesh.AuthzRulesOf(p.Object), func(rule mesh.AuthzRule) bool {
				return rule.Has(func(each mesh.AuthzCondition) bool {
					return each.Key == mesh.KeyPort && request{port: t.TargetPort}.passes(p.Ctx, each, false)
				})
			})
			if facts.Bypasses(p.Ctx, w, t.TargetPort) && p.HasSelector() && (named || len(targets) == 1) {
				p.Report(finding.PolicyNotEnforced, p.AtSelector(),
					"port %d of %s bypasses its proxy, so the policy never sees its traffic", t.TargetPort, w.FullName()).
					See(facts.PodField(mesh.Object(p.Ctx, w.Object), "metadata.annotations"), "the port is left out here").
					Help("let the proxy capture the port")
			}
		}
	}
}

func mayReadAuditMark(c *memo.Ctx, w *mesh.Workload) bool {
	extended := len(facts.PoliciesOn(c, resource.EnvoyFilter, w))+len(facts.PoliciesOn(c, resource.WasmPlugin, w)) > 0
	return extended || strings.Contains(mesh.Config(c).String(), "access_log_hint")
}
