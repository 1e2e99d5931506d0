package telemetry

import (
	"strings"

	"slices"

	meshconfig "istio.io/api/mesh/v1alpha1"
	api "istio.io/api/telemetry/v1alpha1"

	"telltale/internal/analysis/check/facts"
	"telltale/internal/analysis/check/rule"
	"telltale/internal/analysis/check/words"
	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

func hiddenCollectors(p *rule.Pass) {
	for _, signal := range signals {
		for _, name := range signal.defaults(mesh.Config(p.Ctx).GetDefaultProviders()) {
			for _, w := range facts.Governed(p.Ctx, p.Object) {
				rule.CheckProviderInScope(p, name, w, "nothing reaches the collector")
			}
		}
	}
}

func providerBackends(p *rule.Pass) {
	if p.Ref != resource.MeshConfigRef {
		return
	}
	config := mesh.Config(p.Ctx)
	for i, declared := range config.GetExtensionProviders() {
		address := facts.ProviderAddress(declared)
		if address == nil {
			continue
		}
		at, services := p.At("data.mesh.extensionProviders[%d]", i), facts.ProviderServices(p.Ctx, address)
		if len(services) == 0 {
			meant, sure := facts.MissingHost(p.Ctx, facts.ProviderHost(address), p.Namespace)
			p.Report(finding.UndefinedProvider, at,
				"provider %s: no Service or ServiceEntry has the host %s", declared.GetName(), facts.ProviderHost(address)).
				Note("whatever uses the provider gets nothing").Help("name an existing service by its full host").Suggest(meant).
				As(finding.Warning).IfSure(sure)
		} else if port, ok := services[0].Port(address.GetPort()); !ok {
			// A ServiceEntry with a Service's host gives way to that Service, which the input may lack.
			mayGiveWay := !services[0].Kubernetes() && strings.Contains(services[0].Host, ".svc.") && !facts.IsComplete(p.Ctx)
			p.Report(finding.UndefinedProvider, at,
				"provider %s: %s has no port %d", declared.GetName(), services[0].Host, address.GetPort()).
				Note("every call to the provider fails").Help("use the Service's port: %s", words.List(facts.PortNumbers(services[0]))).
				IfSure(!mayGiveWay)
		} else if speaksGRPC(declared) && !port.Protocol.IsHTTP2() &&
			!facts.AnyDestinationRule(p.Ctx, services[0].Host, facts.UpgradesToHTTP2) {
			p.Report(finding.PortProtocol, port.Origin,
				"provider %s calls this port with gRPC, and it is declared %s", declared.GetName(), words.Protocol(port.Protocol)).
				Note("the proxy does not use HTTP/2, so every call fails").See(at, "the provider").Help("name the port grpc").
				As(finding.Error)
		}
	}
	for _, signal := range signals {
		for i, name := range signal.defaults(config.GetDefaultProviders()) {
			telemetryProvider(p, signal, name, p.At("data.mesh.defaultProviders.%s[%d]", signal.field, i))
		}
	}
}

func speaksGRPC(declared *facts.Provider) bool {
	otel := declared.GetOpentelemetry()
	logService := declared.GetEnvoyHttpAls() != nil || declared.GetEnvoyTcpAls() != nil
	return logService || declared.GetEnvoyExtAuthzGrpc() != nil || otel != nil && otel.GetHttp() == nil
}

// signal is one of the three things that a Telemetry configures.
type signal struct {
	field    string
	types    []string
	defaults func(*meshconfig.MeshConfig_DefaultProviders) []string
	entries  func(*api.Telemetry) []entry
}

// entry is an item of a signal's list.
type entry struct {
	providers []*api.ProviderRef
	off       bool
	mode      api.WorkloadMode
}

var signals = []signal{
	{"tracing", []string{"zipkin", "lightstep", "datadog", "stackdriver", "opencensus", "skywalking", "opentelemetry"},
		(*meshconfig.MeshConfig_DefaultProviders).GetTracing, func(t *api.Telemetry) []entry {
			return lists.Map(t.GetTracing(), func(e *api.Tracing) entry {
				return entry{e.GetProviders(), e.GetDisableSpanReporting().GetValue(), e.GetMatch().GetMode()}
			})
		}},
	{"metrics", []string{"prometheus", "stackdriver"},
		(*meshconfig.MeshConfig_DefaultProviders).GetMetrics, func(t *api.Telemetry) []entry {
			return lists.Map(t.GetMetrics(), func(e *api.Metrics) entry { return entry{providers: e.GetProviders()} })
		}},
	{"accessLogging", []string{"envoyFileAccessLog", "envoyHttpAls", "envoyTcpAls", "envoyOtelAls", "stackdriver"},
		(*meshconfig.MeshConfig_DefaultProviders).GetAccessLogging, func(t *api.Telemetry) []entry {
			return lists.Map(t.GetAccessLogging(), func(e *api.AccessLogging) entry {
				return entry{e.GetProviders(), e.GetDisabled().GetValue(), e.GetMatch().GetMode()}
			})
		}},
}

// widerObjects returns the objects of the kind whose settings this one's go over, the nearest first.
func widerObjects(p *rule.Pass) []*resource.Object {
	var all []*resource.Object
	oldest := func(namespace string) {
		if found := mesh.Selecting(p.Ctx, p.Kind, namespace, mesh.Labels{}); len(found) > 0 {
			all = append(all, found[0])
		}
	}
	if p.HasSelector() {
		oldest(p.Namespace)
	}
	if p.Namespace != facts.RootNamespace(p.Ctx) {
		oldest(facts.RootNamespace(p.Ctx))
	}
	return all
}

func telemetryProviders(p *rule.Pass) {
	for _, signal := range signals {
		inherited := len(signal.defaults(mesh.Config(p.Ctx).GetDefaultProviders())) > 0 ||
			signal.field == "metrics" && !facts.IsComplete(p.Ctx)
		for _, o := range widerObjects(p) {
			inherited = inherited ||
				slices.ContainsFunc(signal.entries(facts.Telemetry(o)), func(e entry) bool { return len(e.providers) > 0 })
		}
		for i, e := range signal.entries(facts.Telemetry(p.Object)) {
			at := p.At("spec.%s[%d]", signal.field, i)
			if len(e.providers) == 0 && !inherited && !e.off && !p.Has(finding.TelemetryInert, at.At(".filter")) {
				p.Report(finding.TelemetryInert, at, "the entry names no provider, and inherits none").Note("it has no effect").
					Help("add providers, or set defaultProviders.%s in the mesh config", signal.field).IfSure(facts.SureOfMeshConfig(p.Ctx))
			}
			if e.mode == api.WorkloadMode_SERVER && p.HasSelector() && facts.OnlyGateways(facts.Governed(p.Ctx, p.Object)) {
				p.Report(finding.TelemetryInert, at.At(".match.mode"),
					"a gateway counts as a CLIENT, so SERVER matches none of its traffic").
					Istio("").Help("remove mode")
			}
			for j, ref := range e.providers {
				if telemetryProvider(p, signal, ref.GetName(), at.At(".providers[%d].name", j)) && !e.off &&
					facts.ProviderAddress(mesh.Provider(p.Ctx, ref.GetName())) != nil {
					for _, w := range facts.Governed(p.Ctx, p.Object) {
						rule.CheckProviderInScope(p, ref.GetName(), w, "nothing reaches the collector")
					}
				}
			}
		}
	}
}

func telemetryProvider(p *rule.Pass, signal signal, name string, at finding.Origin) (usable bool) {
	field := facts.ProviderType(mesh.Provider(p.Ctx, name))
	switch {
	case field == nil:
		p.Report(finding.UndefinedProvider, at, "the mesh config has no extension provider %q", name).Istio("IST0157").
			Note("no %s is produced", signal.field).
			Help("define it under extensionProviders").Suggest(words.Nearest(name, facts.ProviderNames(p.Ctx))).
			As(finding.Warning).IfSure(facts.SureOfMeshConfig(p.Ctx))
	case !slices.Contains(signal.types, field.JSONName()):
		p.Report(finding.TelemetryInert, at, "provider %q is of type %s, which does no %s", name, field.JSONName(), signal.field).
			Help("use a provider of type %s", words.List(signal.types))
	default:
		return true
	}
	return false
}

func telemetryOverrides(p *rule.Pass) {
	lostProviders(p)
	for i, tracing := range facts.Telemetry(p.Object).GetTracing() {
		if len(tracing.GetProviders()) > 1 {
			p.Report(finding.TelemetryInert, p.At("spec.tracing[%d].providers[1]", i),
				"a proxy has one tracer, so only the first provider is used").
				Istio("").Help("remove the others")
		}
		spansOff(p, tracing, p.At("spec.tracing[%d]", i))
		if len(tracing.GetCustomTags()) == 0 {
			continue
		}
		lostTags(p, tracing, p.At("spec.tracing[%d].customTags", i))
	}
}

func lostTags(p *rule.Pass, own *api.Tracing, at finding.Origin) {
	for _, o := range widerObjects(p) {
		for i, parent := range facts.Telemetry(o).GetTracing() {
			if len(parent.GetCustomTags()) == 0 {
				continue
			}
			if lost := lists.Filter(lists.SortedKeys(parent.GetCustomTags()), func(tag string) bool {
				return own.GetCustomTags()[tag] == nil
			}); len(lost) > 0 {
				p.Report(finding.SettingOverridden, at, "these customTags replace those of %s, and do not add to them", o.Ref).
					Note("spans lose the tags %s", words.List(lost)).See(o.At("spec.tracing[%d].customTags", i), "the wider tags").
					Help("repeat them here")
			}
			return
		}
	}
}

// lostProviders reports a list of access log providers that replaces the wider one, where it reads as if it added to it.
func lostProviders(p *rule.Pass) {
	names := func(o *resource.Object) (all []string) {
		for _, logging := range facts.Telemetry(o).GetAccessLogging() {
			if o == p.Object || !logging.GetDisabled().GetValue() {
				all = append(all, lists.Map(logging.GetProviders(), (*api.ProviderRef).GetName)...)
			}
		}
		return all
	}
	own := names(p.Object)
	for _, o := range widerObjects(p) {
		if lost := lists.Filter(names(o), func(name string) bool { return !slices.Contains(own, name) }); len(own) > 0 && len(lost) > 0 {
			p.Report(finding.SettingOverridden, p.At("spec.accessLogging"),
				"these providers replace those of %s, and do not add to them", o.Ref).
				Note("nothing more is logged to %s", words.List(lost)).See(o.At("spec.accessLogging"), "the wider providers").
				Help("list them here too, with disabled: true if that is meant")
		}
		if len(names(o)) > 0 {
			return
		}
	}
}

// spansOff reports a sampling rate under a wider Telemetry that has turned spans off.
func spansOff(p *rule.Pass, own *api.Tracing, at finding.Origin) {
	if own.GetDisableSpanReporting() != nil || own.GetRandomSamplingPercentage().GetValue() == 0 {
		return
	}
	for _, o := range widerObjects(p) {
		for i, parent := range facts.Telemetry(o).GetTracing() {
			if parent.GetDisableSpanReporting().GetValue() && parent.GetMatch() == nil {
				p.Report(finding.TelemetryInert, at, "%s turns spans off, and this inherits that", o.Ref).Istio("").
					See(o.At("spec.tracing[%d].disableSpanReporting", i), "the wider setting").Help("set disableSpanReporting: false")
			}
			if parent.GetDisableSpanReporting() != nil {
				return
			}
		}
	}
}
