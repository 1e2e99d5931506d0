package check

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"
	meshconfig "istio.io/api/mesh/v1alpha1"
	api "istio.io/api/telemetry/v1alpha1"

	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

type provider = meshconfig.MeshConfig_ExtensionProvider

// providerType is the name of the field that says what a provider is, such as zipkin.
func providerType(declared *provider) protoreflect.FieldDescriptor {
	if declared == nil {
		return nil
	}
	m := declared.ProtoReflect()
	return m.WhichOneof(m.Descriptor().Oneofs().ByName("provider"))
}

// addressOf is nil for a provider that calls no server.
func addressOf(declared *provider) mesh.Addressed {
	field := providerType(declared)
	if field == nil {
		return nil
	}
	address, _ := declared.ProtoReflect().Get(field).Message().Interface().(mesh.Addressed)
	return address
}

func providerHost(address mesh.Addressed) string {
	return address.GetService()[strings.Index(address.GetService(), "/")+1:]
}

func providerServices(c *memo.Ctx, address mesh.Addressed) []*mesh.Service {
	return mesh.ServicesNamed(c, providerHost(address))
}

func providerNames(c *memo.Ctx) []string {
	return each(mesh.Config(c).GetExtensionProviders(), (*provider).GetName)
}

// providerInScope asks whether a workload's proxy has the cluster through which it calls a provider.
func (p *pass) providerInScope(name string, w *mesh.Workload, consequence string) {
	address := addressOf(mesh.Provider(p.c, name))
	if address == nil {
		return
	}
	services, scope := providerServices(p.c, address), mesh.ScopeOf(p.c, classOf(w))
	if len(services) > 0 && !mesh.InScope(p.c, scope, services[0].Host) && services[0].ExternalName == "" {
		p.hidden(services[0], scope, "provider "+name+" needs").so("on %s, %s", called(w), consequence).see(nameOf(p.o.Ref), "this uses the provider")
	}
}

// providerBackends asks whether each provider of the mesh config names a port of a service.
func providerBackends(p *pass) {
	if p.o.Ref != resource.MeshConfigRef {
		return
	}
	config := mesh.Config(p.c)
	for i, declared := range config.GetExtensionProviders() {
		address := addressOf(declared)
		if address == nil {
			continue
		}
		at, services := p.o.At("data.mesh.extensionProviders[%d]", i), providerServices(p.c, address)
		if len(services) == 0 {
			meant, sure := missingHost(p.c, providerHost(address), p.o.Namespace)
			p.report(finding.UndefinedProvider, at, "provider %s: no Service or ServiceEntry has the host %s", declared.GetName(), providerHost(address)).
				so("whatever uses the provider gets nothing").fix("name an existing service by its full host").suggest(meant).when(true, finding.Warning).ifSure(sure)
		} else if port, ok := services[0].Port(address.GetPort()); !ok {
			p.report(finding.UndefinedProvider, at, "provider %s: %s has no port %d", declared.GetName(), services[0].Host, address.GetPort()).
				so("every call to the provider fails").fix("use the Service's port: %s", some(portNumbers(services[0])))
		} else if speaksGRPC(declared) && !port.Protocol.IsHTTP2() && !slices.ContainsFunc(rulesByHost.Objects(p.c, services[0].Host), upgrades) {
			p.report(finding.PortProtocol, port.Origin, "provider %s calls this port with gRPC, and it is declared %s", declared.GetName(), protocolName(port.Protocol)).
				so("the proxy does not use HTTP/2, so every call fails").see(at, "the provider").fix("name the port grpc").when(true, finding.Error)
		}
	}
	for _, signal := range signals {
		for i, name := range signal.defaults(config.GetDefaultProviders()) {
			p.telemetryProvider(signal, name, p.o.At("data.mesh.defaultProviders.%s[%d]", signal.field, i))
		}
	}
}

func speaksGRPC(declared *provider) bool {
	otel := declared.GetOpentelemetry()
	return declared.GetEnvoyExtAuthzGrpc() != nil || otel != nil && otel.GetHttp() == nil || declared.GetEnvoyHttpAls() != nil || declared.GetEnvoyTcpAls() != nil
}

func upgrades(o *resource.Object) bool {
	text := destinationRule(o).String()
	return strings.Contains(text, "h2_upgrade_policy") || strings.Contains(text, "use_client_protocol")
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
			return each(t.GetTracing(), func(e *api.Tracing) entry {
				return entry{e.GetProviders(), e.GetDisableSpanReporting().GetValue(), e.GetMatch().GetMode()}
			})
		}},
	{"metrics", []string{"prometheus", "stackdriver"},
		(*meshconfig.MeshConfig_DefaultProviders).GetMetrics, func(t *api.Telemetry) []entry {
			return each(t.GetMetrics(), func(e *api.Metrics) entry { return entry{providers: e.GetProviders()} })
		}},
	{"accessLogging", []string{"envoyFileAccessLog", "envoyHttpAls", "envoyTcpAls", "envoyOtelAls", "stackdriver"},
		(*meshconfig.MeshConfig_DefaultProviders).GetAccessLogging, func(t *api.Telemetry) []entry {
			return each(t.GetAccessLogging(), func(e *api.AccessLogging) entry {
				return entry{e.GetProviders(), e.GetDisabled().GetValue(), e.GetMatch().GetMode()}
			})
		}},
}

func telemetry(o *resource.Object) *api.Telemetry { return resource.Spec[*api.Telemetry](o) }

// wider returns the objects of the kind whose settings this one's go over, the nearest first.
func (p *pass) wider() []*resource.Object {
	var all []*resource.Object
	oldest := func(namespace string) {
		if found := mesh.Selecting(p.c, p.o.Kind, namespace, mesh.Labels{}); len(found) > 0 {
			all = append(all, found[0])
		}
	}
	if len(mesh.Selector(p.o)) > 0 {
		oldest(p.o.Namespace)
	}
	if p.o.Namespace != rootNamespace(p.c) {
		oldest(rootNamespace(p.c))
	}
	return all
}

// telemetryProviders asks whether each entry of a Telemetry has somewhere to send its output.
func telemetryProviders(p *pass) {
	for _, signal := range signals {
		inherited := len(signal.defaults(mesh.Config(p.c).GetDefaultProviders())) > 0 || signal.field == "metrics" && !complete.Get(p.c, struct{}{})
		for _, o := range p.wider() {
			inherited = inherited || slices.ContainsFunc(signal.entries(telemetry(o)), func(e entry) bool { return len(e.providers) > 0 })
		}
		for i, e := range signal.entries(telemetry(p.o)) {
			at := p.o.At("spec.%s[%d]", signal.field, i)
			if len(e.providers) == 0 && !inherited && !e.off {
				p.report(finding.TelemetryInert, at, "the entry names no provider, and inherits none").so("it has no effect").
					fix("add providers, or set defaultProviders.%s in the mesh config", signal.field).ifSure(knowsMeshConfig(p.c) || whole(p.c, rootNamespace(p.c)))
			}
			if e.mode == api.WorkloadMode_SERVER && len(mesh.Selector(p.o)) > 0 && onlyGateways(governed(p.c, p.o)) {
				p.report(finding.TelemetryInert, at.At(".match.mode"), "a gateway counts as a CLIENT, so SERVER matches none of its traffic").istio("").fix("remove mode")
			}
			for j, ref := range e.providers {
				if p.telemetryProvider(signal, ref.GetName(), at.At(".providers[%d].name", j)) && !e.off && addressOf(mesh.Provider(p.c, ref.GetName())) != nil {
					for _, w := range governed(p.c, p.o) {
						p.providerInScope(ref.GetName(), w, "nothing reaches the collector")
					}
				}
			}
		}
	}
}

func (p *pass) telemetryProvider(signal signal, name string, at finding.Origin) (usable bool) {
	field := providerType(mesh.Provider(p.c, name))
	switch {
	case field == nil:
		p.report(finding.UndefinedProvider, at, "the mesh config has no extension provider %q", name).istio("IST0157").so("no %s is produced", signal.field).
			fix("define it under extensionProviders").suggest(nearest(name, providerNames(p.c))).
			when(true, finding.Warning).ifSure(knowsMeshConfig(p.c) || whole(p.c, rootNamespace(p.c)))
	case !slices.Contains(signal.types, field.JSONName()):
		p.report(finding.TelemetryInert, at, "provider %q is of type %s, which does no %s", name, field.JSONName(), signal.field).fix("use a provider of type %s", some(signal.types))
	default:
		return true
	}
	return false
}

// telemetryOverrides asks what a Telemetry's tracing loses of the wider one's.
func telemetryOverrides(p *pass) {
	p.lostProviders()
	for i, tracing := range telemetry(p.o).GetTracing() {
		if len(tracing.GetProviders()) > 1 {
			p.report(finding.TelemetryInert, p.o.At("spec.tracing[%d].providers[1]", i), "a proxy has one tracer, so only the first provider is used").istio("").fix("remove the others")
		}
		p.spansOff(tracing, p.o.At("spec.tracing[%d]", i))
		if len(tracing.GetCustomTags()) == 0 {
			continue
		}
		p.lostTags(tracing, p.o.At("spec.tracing[%d].customTags", i))
	}
}

func (p *pass) lostTags(own *api.Tracing, at finding.Origin) {
	for _, o := range p.wider() {
		for i, parent := range telemetry(o).GetTracing() {
			if len(parent.GetCustomTags()) == 0 {
				continue
			}
			if lost := where(sortedKeys(parent.GetCustomTags()), func(tag string) bool { return own.GetCustomTags()[tag] == nil }); len(lost) > 0 {
				p.report(finding.SettingOverridden, at, "these customTags replace those of %s, and do not add to them", o.Ref).
					so("spans lose the tags %s", some(lost)).see(o.At("spec.tracing[%d].customTags", i), "the wider tags").fix("repeat them here")
			}
			return
		}
	}
}

// lostProviders reports a list of access log providers that replaces the wider one, where it reads as if it added to it.
func (p *pass) lostProviders() {
	names := func(o *resource.Object) (all []string) {
		for _, logging := range telemetry(o).GetAccessLogging() {
			if o == p.o || !logging.GetDisabled().GetValue() {
				all = append(all, each(logging.GetProviders(), (*api.ProviderRef).GetName)...)
			}
		}
		return all
	}
	own := names(p.o)
	for _, o := range p.wider() {
		if lost := where(names(o), func(name string) bool { return !slices.Contains(own, name) }); len(own) > 0 && len(lost) > 0 {
			p.report(finding.SettingOverridden, p.o.At("spec.accessLogging"), "these providers replace those of %s, and do not add to them", o.Ref).
				so("nothing more is logged to %s", some(lost)).see(o.At("spec.accessLogging"), "the wider providers").fix("list them here too, with disabled: true if that is meant")
		}
		if len(names(o)) > 0 {
			return
		}
	}
}

// spansOff reports a sampling rate under a wider Telemetry that has turned spans off.
func (p *pass) spansOff(own *api.Tracing, at finding.Origin) {
	if own.GetDisableSpanReporting() != nil || own.GetRandomSamplingPercentage().GetValue() == 0 {
		return
	}
	for _, o := range p.wider() {
		for i, parent := range telemetry(o).GetTracing() {
			if parent.GetDisableSpanReporting().GetValue() && parent.GetMatch() == nil {
				p.report(finding.TelemetryInert, at, "%s turns spans off, and this inherits that", o.Ref).istio("").
					see(o.At("spec.tracing[%d].disableSpanReporting", i), "the wider setting").fix("set disableSpanReporting: false")
			}
			if parent.GetDisableSpanReporting() != nil {
				return
			}
		}
	}
}
