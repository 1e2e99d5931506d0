package extension

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/analysis/check/facts"
	"telltale/internal/analysis/check/rule"
	"telltale/internal/analysis/check/words"
	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/compiler/engine"
	"telltale/internal/compiler/patch"
	"telltale/internal/model/mesh"
)

func reportFates(p *proxyPass, report *Report) {
	fates := p.config.Fates()
	all, earlier := insertionsIn(fates), insertionsIn(nil)
	for _, fate := range fates {
		switch {
		case fate.Patch.Ignored != nil: // the same on every proxy, so a rule of the EnvoyFilter's own
		case fate.Changed():
			report.applied = append(report.applied, fate.Patch.Origin)
			for _, rule := range patchRules {
				rule.check(p, fate)
			}
			racingAnchor(p, fate, earlier)
			insertedTwice(p, fate, earlier)
			earlier.add(fate)
		default:
			if report.noEffect == nil {
				report.noEffect = map[finding.Origin]noEffect{}
			}
			report.noEffect[fate.Patch.Origin] = explainNoEffect(p, fate, fates, all)
		}
	}
}

// explainNoEffect explains a patch that changed nothing.
func explainNoEffect(p *proxyPass, fate patch.Fate, all []patch.Fate, inserted insertions) noEffect {
	aside, at, miss := &rule.Reporter{Ctx: p.Ctx}, fate.Patch.Origin, fate.Miss
	if miss == nil {
		d := aside.Report(finding.PatchChangesNothing, at.At(".patch"), "the patch matches, but leaves the config as it was").
			Help("remove the patch, or set a value that differs").AsIf(finding.Info, len(fate.Patch.Value.Unknown) > 0).IfSure(!p.assumed())
		if len(fate.Lost) > 0 {
			loss := fate.Lost[0]
			d = aside.Report(finding.PatchOverwritten, loss.Origin, "this value never reaches the proxy: %s", loss.Reason).
				Help("%s", lossFix).OfVariant(loss.Variant)
		}
		return noEffect{d.Finding, 1000}
	}
	name, filter := proxyName(p.config.Proxy), mesh.Object(p.Ctx, at.Object)
	d := aside.Report(finding.PatchMatchesNothing, at.At(".%s", miss.Field), "the patch matches nothing: %s", miss.Reason).
		Note("it is skipped without a word on %s and on every other proxy in its scope", name).
		Help("correct the match; `telltale render --proxy NAME.NAMESPACE` shows what there is to match")
	if len(miss.Have) > 0 {
		d.Help("match one of these instead: %s", words.List(miss.Have))
	}
	// What a workload's own filters are called does not depend on the rest of the mesh.
	hasSelector := filter != nil && len(mesh.Selector(filter)) > 0
	local := hasSelector && (miss.Field == "match.context" || strings.Contains(miss.Field, ".filter."))
	sure := !p.assumed() && (local || facts.HasAll(p.Ctx, at.Object.Namespace))
	switch provider := inserted.byName[miss.Want]; {
	case miss.Field == "match.proxy.proxyVersion":
		d.Code = finding.PatchVersionPinned
		d.Help("widen proxyVersion, once the patch is known to suit %s", p.config.Proxy.IstioVersion).
			AsIf(finding.Info, hasTwin(fate.Patch, all))
	case provider != nil && provider != fate.Patch && strings.HasSuffix(miss.Field, ".name"):
		d.Code, d.IstioCode = finding.PatchOrder, "IST0151"
		d.Message = fmt.Sprintf("the patch runs before the one that adds %q, and so matches nothing", miss.Want)
		d.See(provider.Origin, "this adds it, with priority %d", provider.Priority).
			Help("give this EnvoyFilter a priority above %d, or put both patches in one, in order", provider.Priority)
	case explainPort(p, d, miss), retiredFilter(miss.Want):
	default:
		d.IfSure(sure)
	}
	return noEffect{d.Finding, len(miss.Field)}
}

// retiredFilter recognises the short names that Envoy's filters lost long ago.
func retiredFilter(name string) bool {
	return slices.Contains([]string{"envoy.http_connection_manager", "envoy.tcp_proxy", "envoy.router", "envoy.cors", "envoy.fault"}, name)
}

func explainPort(p *proxyPass, d *finding.Draft, miss *patch.Miss) bool {
	for _, t := range mesh.Targets(p.Ctx, p.config.Proxy) {
		if strings.Contains(strings.ToLower(miss.Field), "port") && strconv.Itoa(int(t.Port.Number)) == miss.Want &&
			t.TargetPort != t.Port.Number {
			d.See(t.Port.Origin, "the Service maps %d to %d", t.Port.Number, t.TargetPort).
				Help("use the workload's own port, %d", t.TargetPort)
			return true
		}
	}
	return false
}

// hasTwin reports whether another patch does the same job for this proxy's version.
func hasTwin(p *patch.Patch, all []patch.Fate) bool {
	return slices.ContainsFunc(all, func(other patch.Fate) bool {
		spec := other.Patch.Spec
		pinned := spec.GetMatch().GetProxy().GetProxyVersion() != ""
		sameTarget := spec.GetApplyTo() == p.Spec.GetApplyTo() && spec.GetMatch().GetContext() == p.Spec.GetMatch().GetContext()
		return other.Changed() && pinned && sameTarget && valueName(other.Patch) == valueName(p)
	})
}

func valueName(p *patch.Patch) string {
	return p.Spec.GetPatch().GetValue().GetFields()["name"].GetStringValue()
}

func inserts(p *patch.Patch) bool {
	op := p.Spec.GetPatch().GetOperation()
	return op == networking.EnvoyFilter_Patch_ADD || strings.HasPrefix(op.String(), "INSERT_")
}

// unordered reports whether only their creation times say which of two patches runs first.
func unordered(a, b *patch.Patch) bool {
	return a.Priority == b.Priority && a.Origin.Object != b.Origin.Object && a.Origin.Object.Namespace == b.Origin.Object.Namespace
}

func racingAnchor(p *proxyPass, fate patch.Fate, earlier insertions) {
	anchor := anchorOf(fate.Patch.Spec)
	if provider := earlier.byName[anchor]; provider != nil && unordered(provider, fate.Patch) {
		p.Report(finding.PatchOrder, fate.Patch.Origin.At(".patch.operation"),
			"the patch needs %q, which an EnvoyFilter of the same priority adds", anchor).
			Istio("IST0151").Note("it works only while that one is the older; created the other way round, this patch is skipped").
			See(provider.Origin, "this adds it").Help("give this EnvoyFilter a priority above %d", provider.Priority)
	}
}

// anchorOf is the name of the filter or route that a patch works on or next to.
func anchorOf(spec *networking.EnvoyFilter_EnvoyConfigObjectPatch) string {
	filter := spec.GetMatch().GetListener().GetFilterChain().GetFilter()
	switch spec.GetApplyTo() {
	case networking.EnvoyFilter_HTTP_FILTER:
		return filter.GetSubFilter().GetName()
	case networking.EnvoyFilter_NETWORK_FILTER:
		return filter.GetName()
	case networking.EnvoyFilter_LISTENER_FILTER:
		return spec.GetMatch().GetListener().GetListenerFilter()
	}
	return spec.GetMatch().GetRouteConfiguration().GetVhost().GetRoute().GetName()
}

const lossFix = "set the field in one place only; to clear or replace what is there, use REPLACE"

func lostWrites(p *proxyPass, fate patch.Fate) {
	for _, loss := range fate.Lost {
		d := p.Report(finding.PatchOverwritten, loss.Origin, "this value never reaches the proxy: %s", loss.Reason).
			See(loss.By, "this wins").Help("%s", lossFix).OfVariant(loss.Variant)
		for _, winner := range p.config.Plan.Patches {
			if winner.Origin.Object != loss.By.Object || winner.Origin.Object == fate.Patch.Origin.Object {
				continue
			}
			if unordered(winner, fate.Patch) {
				d.Note("both have priority %d, so the one created last wins, and clusters may differ", winner.Priority)
			} else {
				d.Severity = finding.Info // an override that somebody arranged
			}
			break
		}
	}
}

func pinnedVersion(p *proxyPass, fate patch.Fate) {
	pinnedTo := func(p *patch.Patch, version string) bool {
		matched, err := regexp.MatchString(p.Spec.GetMatch().GetProxy().GetProxyVersion(), version)
		return err == nil && matched
	}
	version := p.inspector.upgradeTo
	successor := func(other *patch.Patch) bool {
		return pinnedTo(other, version) && !pinnedTo(other, p.config.Proxy.IstioVersion) && valueName(other) == valueName(fate.Patch)
	}
	if version == "" || pinnedTo(fate.Patch, version) || slices.ContainsFunc(p.config.Plan.Patches, successor) {
		return
	}
	p.Report(finding.PatchVersionPinned, fate.Patch.Origin.At(".match.proxy.proxyVersion"),
		"the patch applies to %s today, and will not to %s", p.config.Proxy.IstioVersion, version).
		Note("upgraded proxies start without it, and nothing reports that").Help("widen proxyVersion, or add a patch for %s", version)
}

// OtherBuild compiles the first proxy of each plan for the other build too, and reports the patches that fare differently.
func (look *Inspector) OtherBuild(config *engine.Config) []finding.Finding {
	key := fmt.Sprint(config.Proxy.Type, lists.Map(config.Plan.Patches, func(p *patch.Patch) finding.Origin { return p.Origin }))
	if len(config.Plan.Patches) == 0 || look.compared[key] {
		return nil
	}
	look.compared[key] = true
	twin := *config.Proxy
	if twin.Build = mesh.Upstream; config.Proxy.Build == mesh.Upstream {
		twin.Build = mesh.Istio
	}
	here, there := outcomes(config), outcomes(engine.Compile(look.Ctx, &twin, engine.Asked{}))
	p := &rule.Reporter{Ctx: look.Ctx}
	for i, this := range config.Plan.Patches {
		if here[i] != there[i] {
			p.Report(finding.PatchDiffersByBuild, this.Origin.At(".applyTo"),
				"the patch %s on the %s build, but %s on the %s build", here[i], config.Proxy.Build, there[i], twin.Build).
				Help("if both builds run, use only filters that both have; --proxy-build %s shows the other side", twin.Build)
		}
	}
	return p.Reported()
}

func outcomes(config *engine.Config) []string {
	return lists.Map(config.Fates(), func(fate patch.Fate) string {
		at := fate.Patch.Origin
		blamed := func(r engine.Refusal) bool {
			return len(r.Blame) > 0 && r.Blame[0].Object == at.Object && strings.HasPrefix(r.Blame[0].Field, at.Field)
		}
		switch {
		case slices.ContainsFunc(config.Refused, blamed):
			return "is rejected"
		case fate.Changed():
			return "applies"
		}
		return "does nothing"
	})
}
