package check

import (
	"context"
	"slices"

	"telltale/internal/analysis/check/extension"
	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/base/memo"
	"telltale/internal/compiler/engine"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// ExtensionKinds are the kinds that change a proxy's compiled config, and so can be judged only by compiling it.
var ExtensionKinds = []string{resource.EnvoyFilter, resource.WasmPlugin}

// Judgement is what compiling shows of the EnvoyFilters and WasmPlugins in a running engine.
type Judgement struct {
	Findings []finding.Finding
	// Rejections are what either build of Envoy would refuse for workloads that are not connected.
	Rejections []finding.Finding
}

// HasExtensions reports whether JudgeExtensions has anything to judge.
func HasExtensions(e *engine.Engine) (present bool) {
	e.Read(func(c *memo.Ctx) {
		present = slices.ContainsFunc(ExtensionKinds, func(kind string) bool { return len(mesh.RefsOfKind(c, kind)) > 0 })
	})
	return present
}

// JudgeExtensions compiles each distinct proxy that an EnvoyFilter or WasmPlugin selects, connected or not.
// It takes the engine's lock for one connected proxy at a time. The others are compiled in a graph of their own.
func JudgeExtensions(ctx context.Context, e *engine.Engine, sessions []*engine.Session) (j Judgement) {
	var options mesh.Options
	e.Read(func(c *memo.Ctx) { options = mesh.OptionsOf(c) })
	reports := inspectSessions(ctx, e, sessions)
	connected := lists.Map(sessions, (*engine.Session).Proxy)
	if options.Offline = true; len(connected) > 0 {
		options.Build = connected[0].Build // the best guess at what the others run
	}
	c := load(e.Objects(), Options{Mesh: options, Complete: true})
	look := extension.NewInspector(c, "")
	var rejections []finding.Finding
	for _, p := range absentProxies(c, connected) {
		if ctx.Err() == nil && isExtended(c, p) {
			config := engine.Compile(c, p, engine.Asked{})
			reports, rejections = append(reports, look.Inspect(config)), append(rejections, rejectedByBothBuilds(c, config)...)
		}
	}
	j.Findings = finish(c, extension.Summarise(reports))
	j.Rejections = lists.Filter(j.Findings, func(f finding.Finding) bool {
		return f.Severity == finding.Error && slices.Contains(ExtensionKinds, f.Object.Kind) && hasCause(rejections, f)
	})
	return j
}

func hasCause(found []finding.Finding, f finding.Finding) bool {
	return slices.ContainsFunc(found, func(other finding.Finding) bool { return other.Origin == f.Origin && other.Code == f.Code })
}

func isExtended(c *memo.Ctx, p *mesh.Proxy) bool {
	return slices.ContainsFunc(ExtensionKinds, func(kind string) bool {
		return len(mesh.AudienceOf(c, kind, p.Namespace, p.Labels).Policies(c)) > 0
	})
}

func inspectSessions(ctx context.Context, e *engine.Engine, sessions []*engine.Session) (reports []extension.Report) {
	look, seen := extension.NewInspector(nil, ""), map[configKey]bool{}
	for _, session := range sessions {
		if ctx.Err() != nil {
			break
		}
		e.Edit(func(tx *engine.Tx) {
			look.Ctx = tx.Read()
			for _, config := range tx.Configs([]*engine.Session{session}) {
				if key := configKeyOf(look.Ctx, config.Proxy); !seen[key] && isExtended(look.Ctx, config.Proxy) {
					seen[key], reports = true, append(reports, look.Inspect(config))
				}
			}
		})
	}
	return reports
}

// absentProxies returns the distinct proxies, real or assumed, of which no replica is connected.
func absentProxies(c *memo.Ctx, connected []*mesh.Proxy) []*mesh.Proxy {
	type name struct{ namespace, name string }
	byName, byNamespace := map[name]bool{}, map[string][]*mesh.Proxy{}
	for _, p := range connected {
		byName[name{p.Namespace, p.Name}] = true
		byNamespace[p.Namespace] = append(byNamespace[p.Namespace], p)
	}
	covered := map[configKey]bool{}
	for _, p := range mesh.Proxies(c) {
		if byName[name{p.Namespace, p.Name}] {
			covered[configKeyOf(c, p)] = true
		}
	}
	absent := lists.Filter(distinctProxies(c), func(p *mesh.Proxy) bool { return !covered[configKeyOf(c, p)] })
	// A proxy may connect with no workload in the config. There is then no need to assume one like it.
	for _, assumed := range assumedProxies(c) {
		alike := func(p *mesh.Proxy) bool { return p.Type == assumed.Type && p.Labels.Match(assumed.Labels.Map()) }
		if !slices.ContainsFunc(byNamespace[assumed.Namespace], alike) {
			absent = append(absent, assumed)
		}
	}
	return absent
}

// rejectedByBothBuilds returns the rejections that do not depend on which build of Envoy the proxy turns out to run.
func rejectedByBothBuilds(c *memo.Ctx, config *engine.Config) []finding.Finding {
	if len(config.Refused) == 0 {
		return nil
	}
	other := *config.Proxy
	if other.Build = mesh.Upstream; config.Proxy.Build == mesh.Upstream {
		other.Build = mesh.Istio
	}
	there := engine.Compile(c, &other, engine.Asked{}).Rejections()
	return lists.Filter(config.Rejections(), func(f finding.Finding) bool { return hasCause(there, f) })
}
