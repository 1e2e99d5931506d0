package check

import (
	"strings"

	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/base/finding"
	"telltale/internal/compiler/patch"
)

// ignoredPatches finds what Istio drops from an EnvoyFilter, whatever the proxy.
func ignoredPatches(p *pass) {
	for _, this := range patch.Of(p.c, p.o.Ref) {
		op, applyTo := this.Spec.GetPatch().GetOperation(), this.Spec.GetApplyTo()
		operation, ignored := this.Origin.At(".patch.operation"), this.Ignored
		route := applyTo == networking.EnvoyFilter_HTTP_ROUTE
		switch {
		case ignored != nil && ignored.Field != "match.waypoint" && !strings.HasPrefix(ignored.Field, "patch.value"):
			p.report(finding.PatchIgnored, this.Origin.At(".%s", ignored.Field), "%s", ignored.Reason).istio(misusedOperations[op]).
				so("the patch does nothing on any proxy").fix("use an operation that %s supports; MERGE always is", applyTo)
		case op == networking.EnvoyFilter_Patch_REPLACE && strings.HasSuffix(applyTo.String(), "_FILTER") && anchorOf(this.Spec) == "":
			p.report(finding.PatchIgnored, operation, "REPLACE needs the name of the filter to replace").istio(misusedOperations[op]).
				so("the patch does nothing on any proxy").fix("name the filter under match.listener")
		case route && op == networking.EnvoyFilter_Patch_ADD:
			p.report(finding.PatchOrder, operation, "ADD puts the route last, where any broader route hides it").istio(misusedOperations[op]).
				fix("use INSERT_FIRST or INSERT_BEFORE").when(true, finding.Info)
		case route && op == networking.EnvoyFilter_Patch_REMOVE && anchorOf(this.Spec) == "":
			p.report(finding.PatchIgnored, operation, "REMOVE names no route to remove").istio(misusedOperations[op]).
				fix("name one in match.routeConfiguration.vhost.route.name").when(true, finding.Info)
		}
		if this.Spec.GetPatch().GetFilterClass() != networking.EnvoyFilter_Patch_UNSPECIFIED {
			p.report(finding.PatchIgnored, this.Origin.At(".patch.filterClass"), "Istio ignores filterClass").
				so("the filter goes where the operation alone puts it").fix("use INSERT_BEFORE or INSERT_AFTER with the name of a neighbour")
		}
		for _, unknown := range this.Value.Unknown {
			p.report(finding.PatchUnknownField, this.Origin.At(".patch.value%s", unknown.Field), "%s has no field %q", unknown.Message.Name(), unknown.Name).
				so("it is dropped without a word, and the default stays in force").
				fix("use one of %s", some(unknown.Known)).suggest(nearest(unknown.Name, unknown.Known))
		}
	}
}

var misusedOperations = map[networking.EnvoyFilter_Patch_Operation]string{
	networking.EnvoyFilter_Patch_REPLACE: "IST0152", networking.EnvoyFilter_Patch_ADD: "IST0153", networking.EnvoyFilter_Patch_REMOVE: "IST0154",
}

// relativePatches notes, once for an EnvoyFilter, that its place in the order is left to chance.
func relativePatches(p *pass) {
	noted := map[string]bool{}
	note := func(this *patch.Patch, code, message string) {
		if !noted[code] {
			noted[code] = true
			p.report(finding.PatchWithoutPriority, this.Origin.At(".patch.operation"), "%s depends on what other patches have done, and %s", this.Spec.GetPatch().GetOperation(), message).
				istio(code).fix("set spec.priority")
		}
	}
	for _, this := range patch.Of(p.c, p.o.Ref) {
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

// idleFilters finds filter configs that load and do nothing.
func idleFilters(p *pass) {
	for _, this := range patch.Of(p.c, p.o.Ref) {
		partial := !inserts(this) && this.Spec.GetApplyTo() == networking.EnvoyFilter_HTTP_FILTER
		for _, value := range partsOf(this) {
			if limit, ok := value.config(localRateLimit); ok && !partial && limit.field("tokenbucket").set() {
				p.switchedOff(limit)
			}
			if lua, ok := value.config("http.lua.v3.Lua"); ok {
				idleScript(p, this, lua.field("inlinecode"))
				idleScript(p, this, lua.field("defaultsourcecode").field("inlinestring"))
			}
			if fault, ok := value.config("http.fault.v3.HTTPFault"); ok && !partial {
				for _, kind := range []part{fault.field("abort"), fault.field("delay")} {
					if kind.set() && !kind.field("percentage").set() {
						p.report(finding.FilterConfigInert, kind.at, "the fault has no percentage, which defaults to 0").fix("add percentage: {numerator: 100}")
					}
				}
			}
		}
	}
}
