package extension

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/structpb"
	api "istio.io/api/extensions/v1alpha1"
	securityapi "istio.io/api/security/v1beta1"
	typeapi "istio.io/api/type/v1beta1"

	"telltale/internal/analysis/check/facts"
	"telltale/internal/analysis/check/rule"
	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

func plugin(o *resource.Object) *api.WasmPlugin { return resource.Spec[*api.WasmPlugin](o) }

// headerNamed finds the place in a plugin's config that names a header. A module is opaque, so that is the only sign of what it touches.
func headerNamed(o *resource.Object, header string) (jsonValue, bool) {
	config := jsonValue{Value: structpb.NewStructValue(plugin(o).GetPluginConfig()), at: o.At("spec.pluginConfig")}
	for _, value := range config.all() {
		if header != "" && strings.EqualFold(value.GetStringValue(), header) {
			return value, true
		}
	}
	return jsonValue{}, false
}

func writesHeader(o *resource.Object, header string) bool {
	value, named := headerNamed(o, header)
	return named && value.writes()
}

func pluginOrder(p *rule.Pass) {
	phase := plugin(p.Object).GetPhase()
	misplaced := func(header string, other finding.Origin, role, want string) {
		p.Report(finding.PluginOrder, p.At("spec.phase"),
			"the plugin's config names the header %s, and in phase %s it runs %s", header, phase, role).
			See(other, "this names the header too").Help("set phase: %s", want)
	}
	for _, w := range facts.Governed(p.Ctx, p.Object) {
		for _, rule := range facts.IssuersOn(p.Ctx, w) {
			outputs := lists.Map(rule.GetOutputClaimToHeaders(), (*securityapi.ClaimToHeader).GetHeader)
			for _, header := range append(outputs, rule.GetOutputPayloadToHeader()) {
				if _, named := headerNamed(p.Object, header); named && phase == api.PluginPhase_AUTHN {
					misplaced(header, rule.At, "before the JWT filter writes it, and so sees none or the client's own", "AUTHZ")
				}
			}
			if writesHeader(p.Object, "authorization") && len(rule.GetFromHeaders()) == 0 && phase != api.PluginPhase_AUTHN {
				misplaced("authorization", rule.At, "after the JWT filter has looked for the token there", "AUTHN")
			}
			for _, from := range rule.GetFromHeaders() {
				if value, named := headerNamed(p.Object, from.GetName()); named && !value.reads() && phase != api.PluginPhase_AUTHN {
					misplaced(from.GetName(), rule.At, "after the JWT filter has looked for the token there", "AUTHN")
				}
			}
		}
		for _, rule := range mesh.AuthzRulesIn(facts.PoliciesOn(p.Ctx, resource.AuthorizationPolicy, w)) {
			for _, t := range rule.Conditions() {
				header, isHeader := strings.CutPrefix(strings.TrimSuffix(t.Key, "]"), "request.headers[")
				if isHeader && writesHeader(p.Object, header) && phase != api.PluginPhase_AUTHN && phase != api.PluginPhase_AUTHZ {
					misplaced(header, t.At, "after authorization has tested it", "AUTHZ")
				}
			}
		}
		pluginPeers(p, w)
	}
}

// rank orders plugins as a chain has them.
func rank(o *resource.Object) int64 {
	phases := []api.PluginPhase{api.PluginPhase_AUTHN, api.PluginPhase_AUTHZ, api.PluginPhase_STATS, api.PluginPhase_UNSPECIFIED_PHASE}
	return int64(slices.Index(phases, plugin(o).GetPhase()))<<33 - int64(plugin(o).GetPriority().GetValue())
}

func pluginPeers(p *rule.Pass, w *mesh.Workload) {
	config := jsonValue{Value: structpb.NewStructValue(plugin(p.Object).GetPluginConfig()), at: p.At("spec.pluginConfig")}
	for _, other := range facts.PoliciesOn(p.Ctx, resource.WasmPlugin, w) {
		for _, input := range lists.Filter(config.all(), func(v jsonValue) bool { return v.reads() || !v.writes() }) {
			output, named := headerNamed(other, input.GetStringValue())
			if other != p.Object && named && output.writes() && rank(other) >= rank(p.Object) {
				p.Report(finding.PluginOrder, input.at,
					"%s writes %s, and does not run before this plugin", other.Ref, input.GetStringValue()).
					See(output.at, "it is written here").Help("give the writer an earlier phase, or the higher priority")
			}
		}
	}
}

func pluginReach(p *rule.Pass) {
	spec, workloads := plugin(p.Object), facts.Governed(p.Ctx, p.Object)
	gateways := facts.OnlyGateways(workloads)
	nothing := func(at finding.Origin, format string, args ...any) *finding.Draft {
		return p.Report(finding.SelectorMatchesNothing, at, format, args...).Istio("").Note("the plugin never runs there")
	}
	for i, match := range spec.GetMatch() {
		at, server := p.At("spec.match[%d]", i), match.GetMode() == typeapi.WorkloadMode_SERVER
		if server && gateways {
			nothing(at.At(".mode"), "a gateway counts as a CLIENT, so SERVER matches none of its traffic").Help("remove mode")
		}
		for j, port := range match.GetPorts() {
			if at := at.At(".ports[%d].number", j); server {
				rule.CheckWorkloadPort(p, workloads, port.GetNumber(), at)
			} else if match.GetMode() != typeapi.WorkloadMode_CLIENT || gateways {
				rule.CheckNotServicePort(p, workloads, port.GetNumber(), at)
			}
		}
	}
	inbound := len(spec.GetMatch()) == 0 ||
		slices.ContainsFunc(spec.GetMatch(), func(m *api.WasmPlugin_TrafficSelector) bool {
			return m.GetMode() != typeapi.WorkloadMode_CLIENT
		})
	onlyTCP := len(workloads) > 0 && lists.All(workloads, func(w *mesh.Workload) bool {
		tcp := facts.TCPPorts(p.Ctx, w)
		return w.Proxy == mesh.Sidecar && len(tcp) > 0 && len(tcp) == len(mesh.TargetsOf(p.Ctx, w))
	})
	if inbound && onlyTCP && spec.GetType() != api.PluginType_NETWORK && p.HasSelector() {
		nothing(p.AtSelector(), "this is an HTTP plugin, and no port of %s is read as HTTP", workloads[0].FullName()).
			Help("name the port http, or set type: NETWORK")
	}
}

func pluginModule(p *rule.Pass) {
	const refused = "the module does not load, and unless the plugin fails open its requests are refused"
	spec := plugin(p.Object)
	if phase := spec.GetPhase(); spec.GetFailStrategy() == api.FailStrategy_FAIL_OPEN &&
		(phase == api.PluginPhase_AUTHN || phase == api.PluginPhase_AUTHZ) {
		p.Report(finding.PolicyNotEnforced, p.At("spec.failStrategy"),
			"a plugin of phase %s that fails open lets every request past once it crashes", phase).
			Help("use FAIL_CLOSE, if it decides who gets in")
	}
	if _, digest, pinned := strings.Cut(spec.GetUrl(), "@sha256:"); pinned && spec.GetSha256() != "" && spec.GetSha256() != digest {
		p.Report(finding.ModuleUnavailable, p.At("spec.sha256"), "the image cannot have both this digest and the one in the url").
			Note(refused).Help("remove sha256")
	}
	if file, local := strings.CutPrefix(spec.GetUrl(), "file://"); local {
		for _, w := range facts.Governed(p.Ctx, p.Object) {
			rule.CheckMounted(p, finding.ModuleUnavailable, p.At("spec.url"), file, w, refused)
		}
	}
	name, at := spec.GetImagePullSecret(), p.At("spec.imagePullSecret")
	switch secret := mesh.Object(p.Ctx, finding.Ref{Kind: resource.Secret, Namespace: p.Namespace, Name: name}); {
	case name == "":
	case secret == nil:
		d := p.Report(finding.CredentialMissing, at, "there is no Secret %s in namespace %s", name, p.Namespace).Note(refused)
		rule.ExplainMissingSecret(p, rule.SecretUse{Name: name, User: &mesh.Workload{Object: p.Ref}}, d)
	case !rule.SecretHas(secret, ".dockerconfigjson"):
		p.Report(finding.CredentialMissing, at, "%s has no .dockerconfigjson", secret.Ref).Istio("").Note(refused).
			See(secret.AtName(), "the Secret").
			Help("create it with kubectl create secret docker-registry")
	}
}
