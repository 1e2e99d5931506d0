package extension

import (
	"strings"

	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/analysis/check/rule"
	"telltale/internal/analysis/check/words"
	"telltale/internal/base/finding"
	"telltale/internal/compiler/patch"
)

func ignoredPatches(p *rule.Pass) {
	for _, this := range patch.Of(p.Ctx, p.Ref) {
		op, applyTo := this.Spec.GetPatch().GetOperation(), this.Spec.GetApplyTo()
		operation, ignored := this.Origin.At(".patch.operation"), this.Ignored
		route := applyTo == networking.EnvoyFilter_HTTP_ROUTE
		switch {
		case ignored != nil && ignored.Field != "match.waypoint" && !strings.HasPrefix(ignored.Field, "patch.value"):
			p.Report(finding.PatchIgnored, this.Origin.At(".%s", ignored.Field), "%s", ignored.Reason).Istio(misusedOperations[op]).
				Note("the patch does nothing on any proxy").Help("use an operation that %s supports; MERGE always is", applyTo)
		case op == networking.EnvoyFilter_Patch_REPLACE && strings.HasSuffix(applyTo.String(), "_FILTER") && anchorOf(this.Spec) == "":
			p.Report(finding.PatchIgnored, operation, "REPLACE needs the name of the filter to replace").Istio(misusedOperations[op]).
				Note("the patch does nothing on any proxy").Help("name the filter under match.listener")
		case route && op == networking.EnvoyFilter_Patch_ADD:
			p.Report(finding.PatchOrder, operation, "ADD puts the route last, where any broader route hides it").
				Istio(misusedOperations[op]).
				Help("use INSERT_FIRST or INSERT_BEFORE").As(finding.Info)
		case route && op == networking.EnvoyFilter_Patch_REMOVE && anchorOf(this.Spec) == "":
			p.Report(finding.PatchIgnored, operation, "REMOVE names no route to remove").Istio(misusedOperations[op]).
				Help("name one in match.routeConfiguration.vhost.route.name").As(finding.Info)
		}
		if this.Spec.GetPatch().GetFilterClass() != networking.EnvoyFilter_Patch_UNSPECIFIED {
			p.Report(finding.PatchIgnored, this.Origin.At(".patch.filterClass"), "Istio ignores filterClass").
				Note("the filter goes where the operation alone puts it").
				Help("use INSERT_BEFORE or INSERT_AFTER with the name of a neighbour")
		}
		for _, unknown := range this.Value.Unknown {
			p.Report(finding.PatchUnknownField, this.Origin.At(".patch.value%s", unknown.Field), "%s has no field %q",
				unknown.Message.Name(), unknown.Name).
				Note("it is dropped without a word, and the default stays in force").
				Help("use one of %s", words.List(unknown.Known)).Suggest(words.Nearest(unknown.Name, unknown.Known))
		}
	}
}

var misusedOperations = map[networking.EnvoyFilter_Patch_Operation]string{
	networking.EnvoyFilter_Patch_REPLACE: "IST0152", networking.EnvoyFilter_Patch_ADD: "IST0153",
	networking.EnvoyFilter_Patch_REMOVE: "IST0154",
}

func relativePatches(p *rule.Pass) {
	noted := map[string]bool{}
	note := func(this *patch.Patch, code, message string) {
		if !noted[code] {
			noted[code] = true
			p.Report(finding.PatchWithoutPriority, this.Origin.At(".patch.operation"),
				"%s depends on what other patches have done, and %s", this.Spec.GetPatch().GetOperation(), message).
				Istio(code).Help("set spec.priority")
		}
	}
	for _, this := range patch.Of(p.Ctx, p.Ref) {
		switch this.Spec.GetPatch().GetOperation() {
		case networking.EnvoyFilter_Patch_INVALID, networking.EnvoyFilter_Patch_ADD, networking.EnvoyFilter_Patch_INSERT_FIRST:
		default:
			if this.Priority != 0 {
				return
			}
			note(this, "IST0151", "with no priority the order is that of creation")
			if this.Spec.GetMatch().GetProxy().GetProxyVersion() != "" {
				note(this, "IST0155", "its copy for the next version will be created, and so run, later")
			}
		}
	}
}

func inertFilters(p *rule.Pass) {
	for _, this := range patch.Of(p.Ctx, p.Ref) {
		partial := !inserts(this) && this.Spec.GetApplyTo() == networking.EnvoyFilter_HTTP_FILTER
		for _, value := range valuesOf(this) {
			if limit, ok := value.config(localRateLimit); ok && !partial && limit.field("tokenbucket").set() {
				switchedOff(p, limit)
			}
			if lua, ok := value.config("http.lua.v3.Lua"); ok {
				inertScript(p, this, lua.field("inlinecode"))
				inertScript(p, this, lua.field("defaultsourcecode").field("inlinestring"))
			}
			if fault, ok := value.config("http.fault.v3.HTTPFault"); ok && !partial {
				for _, kind := range []jsonValue{fault.field("abort"), fault.field("delay")} {
					if kind.set() && !kind.field("percentage").set() {
						p.Report(finding.FilterConfigInert, kind.at, "the fault has no percentage, which defaults to 0").
							Help("add percentage: {numerator: 100}")
					}
				}
			}
		}
	}
}
