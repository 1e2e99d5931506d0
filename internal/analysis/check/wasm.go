package check

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/structpb"
	api "istio.io/api/extensions/v1alpha1"
	securityapi "istio.io/api/security/v1beta1"
	typeapi "istio.io/api/type/v1beta1"

	"telltale/internal/base/finding"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

func plugin(o *resource.Object) *api.WasmPlugin { return resource.Spec[*api.WasmPlugin](o) }

// headerNamed finds the place in a plugin's config that names a header. A module is opaque, so that is the only sign of what it touches.
func headerNamed(o *resource.Object, header string) (part, bool) {
	config := part{Value: structpb.NewStructValue(plugin(o).GetPluginConfig()), at: o.At("spec.pluginConfig")}
	for _, value := range config.all() {
		if header != "" && strings.EqualFold(value.GetStringValue(), header) {
			return value, true
		}
	}
	return part{}, false
}

func (p part) suggests(words ...string) bool {
	return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(p.path, word) })
}

func (p part) reads() bool { return p.suggests("read", "from", "source", "input") }
func (p part) writes() bool {
	return p.suggests("write", "output", "set", "emit", "produce", "toheader", "target", "inject") && !p.suggests("read")
}

// pluginOrder asks whether a plugin runs on the right side of the filters whose headers it names.
func pluginOrder(p *pass) {
	phase := plugin(p.o).GetPhase()
	misplaced := func(header string, other finding.Origin, role, want string) {
		p.report(finding.PluginOrder, p.o.At("spec.phase"), "the plugin's config names the header %s, and in phase %s it runs %s", header, phase, role).
			see(other, "this names the header too").fix("set phase: %s", want)
	}
	for _, w := range governed(p.c, p.o) {
		for _, rule := range issuersOn(p.c, w) {
			for _, header := range append(each(rule.GetOutputClaimToHeaders(), (*securityapi.ClaimToHeader).GetHeader), rule.GetOutputPayloadToHeader()) {
				if _, named := headerNamed(p.o, header); named && phase == api.PluginPhase_AUTHN {
					misplaced(header, rule.at, "before the JWT filter writes it, and so sees none or the client's own", "AUTHZ")
				}
			}
			if value, named := headerNamed(p.o, "authorization"); named && value.writes() && len(rule.GetFromHeaders()) == 0 && phase != api.PluginPhase_AUTHN {
				misplaced("authorization", rule.at, "after the JWT filter has looked for the token there", "AUTHN")
			}
			for _, from := range rule.GetFromHeaders() {
				if value, named := headerNamed(p.o, from.GetName()); named && !value.reads() && phase != api.PluginPhase_AUTHN {
					misplaced(from.GetName(), rule.at, "after the JWT filter has looked for the token there", "AUTHN")
				}
			}
		}
		for _, rule := range clausesIn(policiesOn(p.c, resource.AuthorizationPolicy, w)) {
			for _, t := range rule.tests() {
				header, isHeader := strings.CutPrefix(strings.TrimSuffix(t.key, "]"), "request.headers[")
				if value, named := headerNamed(p.o, header); isHeader && named && value.writes() && phase != api.PluginPhase_AUTHN && phase != api.PluginPhase_AUTHZ {
					misplaced(header, t.at, "after authorization has tested it", "AUTHZ")
				}
			}
		}
		p.pluginPeers(w)
	}
}

// rank orders plugins as a chain has them.
func rank(o *resource.Object) int64 {
	phases := []api.PluginPhase{api.PluginPhase_AUTHN, api.PluginPhase_AUTHZ, api.PluginPhase_STATS, api.PluginPhase_UNSPECIFIED_PHASE}
	return int64(slices.Index(phases, plugin(o).GetPhase()))<<33 - int64(plugin(o).GetPriority().GetValue())
}

func (p *pass) pluginPeers(w *mesh.Workload) {
	config := part{Value: structpb.NewStructValue(plugin(p.o).GetPluginConfig()), at: p.o.At("spec.pluginConfig")}
	for _, other := range policiesOn(p.c, resource.WasmPlugin, w) {
		for _, input := range where(config.all(), func(v part) bool { return v.reads() || !v.writes() }) {
			if output, named := headerNamed(other, input.GetStringValue()); other != p.o && named && output.writes() && rank(other) >= rank(p.o) {
				p.report(finding.PluginOrder, input.at, "%s writes %s, and does not run before this plugin", other.Ref, input.GetStringValue()).
					see(output.at, "it is written here").fix("give the writer an earlier phase, or the higher priority")
			}
		}
	}
}

// pluginReach asks whether a plugin sees the traffic that it is meant for.
func pluginReach(p *pass) {
	spec, workloads := plugin(p.o), governed(p.c, p.o)
	gateways := onlyGateways(workloads)
	nothing := func(at finding.Origin, format string, args ...any) *draft {
		return p.report(finding.SelectorMatchesNothing, at, format, args...).istio("").so("the plugin never runs there")
	}
	for i, match := range spec.GetMatch() {
		at, server := p.o.At("spec.match[%d]", i), match.GetMode() == typeapi.WorkloadMode_SERVER
		if server && gateways {
			nothing(at.At(".mode"), "a gateway counts as a CLIENT, so SERVER matches none of its traffic").fix("remove mode")
		}
		for j, port := range match.GetPorts() {
			if at := at.At(".ports[%d].number", j); server {
				p.listenedOn(workloads, port.GetNumber(), at)
			} else if match.GetMode() != typeapi.WorkloadMode_CLIENT || gateways {
				p.ownPort(workloads, port.GetNumber(), at)
			}
		}
	}
	inbound := len(spec.GetMatch()) == 0 || slices.ContainsFunc(spec.GetMatch(), func(m *api.WasmPlugin_TrafficSelector) bool { return m.GetMode() != typeapi.WorkloadMode_CLIENT })
	if inbound && spec.GetType() != api.PluginType_NETWORK && len(mesh.Selector(p.o)) > 0 && len(workloads) > 0 && every(workloads, func(w *mesh.Workload) bool {
		return w.Proxy == mesh.Sidecar && len(p.streams(w)) > 0 && len(p.streams(w)) == len(targetsOf(p.c, w))
	}) {
		nothing(p.selectorField(), "this is an HTTP plugin, and no port of %s is read as HTTP", called(workloads[0])).fix("name the port http, or set type: NETWORK")
	}
}

// pluginModule asks whether a plugin's module can be had, and what happens if not.
func pluginModule(p *pass) {
	const refused = "the module does not load, and unless the plugin fails open its requests are refused"
	spec := plugin(p.o)
	if phase := spec.GetPhase(); spec.GetFailStrategy() == api.FailStrategy_FAIL_OPEN && (phase == api.PluginPhase_AUTHN || phase == api.PluginPhase_AUTHZ) {
		p.report(finding.PolicyNotEnforced, p.o.At("spec.failStrategy"), "a plugin of phase %s that fails open lets every request past once it crashes", phase).fix("use FAIL_CLOSE, if it decides who gets in")
	}
	if _, digest, pinned := strings.Cut(spec.GetUrl(), "@sha256:"); pinned && spec.GetSha256() != "" && spec.GetSha256() != digest {
		p.report(finding.ModuleUnavailable, p.o.At("spec.sha256"), "the image cannot have both this digest and the one in the url").so(refused).fix("remove sha256")
	}
	if file, local := strings.CutPrefix(spec.GetUrl(), "file://"); local {
		for _, w := range governed(p.c, p.o) {
			p.mounted(finding.ModuleUnavailable, p.o.At("spec.url"), file, w, refused)
		}
	}
	name, at := spec.GetImagePullSecret(), p.o.At("spec.imagePullSecret")
	switch secret := mesh.Object(p.c, finding.Ref{Kind: resource.Secret, Namespace: p.o.Namespace, Name: name}); {
	case name == "":
	case secret == nil:
		d := p.report(finding.CredentialMissing, at, "there is no Secret %s in namespace %s", name, p.o.Namespace).so(refused)
		p.noSecret(credential{name: name, user: &mesh.Workload{Object: p.o.Ref}}, d)
	case !holds(secret, ".dockerconfigjson"):
		p.report(finding.CredentialMissing, at, "%s has no .dockerconfigjson", secret.Ref).istio("").so(refused).see(nameOf(secret.Ref), "the Secret").
			fix("create it with kubectl create secret docker-registry")
	}
}
