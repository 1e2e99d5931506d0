package implied

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"telltale/internal/base/finding"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
	"telltale/internal/model/resource/tree"
)

// addMeshConfig puts the mesh config of the revision that most of the input uses at resource.MeshConfigRef.
// Every description of a mesh config that does not count gets a finding that says so.
func (s *set) addMeshConfig(installs []install) {
	if len(installs) == 0 {
		return
	}
	applied, users := inEffect(installs), s.usersByRevision(installs)
	isDefault := func(in install) int {
		if in.revision() == defaultRevision {
			return 1
		}
		return 0
	}
	candidates := slices.DeleteFunc(slices.Clone(applied), func(in install) bool {
		return cmp.Or(s.wanted.Revision, in.revision()) != in.revision() || cmp.Or(s.wanted.Namespace, in.namespace) != in.namespace
	})
	lacksWanted := len(candidates) == 0
	if lacksWanted {
		candidates = applied
	}
	chosen := slices.MaxFunc(candidates, func(a, b install) int {
		return cmp.Or(cmp.Compare(users[a.revision()], users[b.revision()]), cmp.Compare(isDefault(a), isDefault(b)))
	})
	countsToo := func(in install) bool {
		return in.revision() == chosen.revision() && in.form == chosen.form && in.form != configMapForm
	}
	config, disputed := meshConfigOf(chosen, slices.DeleteFunc(slices.Clone(applied), func(in install) bool { return !countsToo(in) }))
	if lacksWanted {
		config = noted(config, chosen.by, finding.Draftf(finding.MeshConfigUnused, chosen.by.At("kind"),
			"the input lacks the control plane that was asked for, so the mesh config is that of revision %s in %s",
			chosen.revision(), chosen.namespace).Help("check --revision and --istioNamespace").As(finding.Error).Finding)
	}

	for _, in := range installs {
		var why string
		switch {
		case countsToo(in) && len(disputed) > 0:
			why = fmt.Sprintf("several objects give revision %s a mesh config and differ on %s, which is left out", in.revision(), disputed[0])
		case countsToo(in) || in.by == chosen.by:
			continue
		case in.revision() == chosen.revision() && in.form != configMapForm && contains(config, meshSettings(in.values)):
			continue // It is an input of the one that is used, as a values file is of a release.
		case in.revision() == chosen.revision():
			why = fmt.Sprintf("this mesh config is not used: %s gives that of revision %s", chosen.by.Ref, in.revision())
		default:
			why = fmt.Sprintf("the mesh config of revision %s is not used: every workload is judged by that of revision %s",
				in.revision(), chosen.revision())
		}
		const fix = "to check with this one, pass it as --mesh-config"
		config = noted(config, in.by, finding.New(finding.MeshConfigUnused, in.by.At("kind"), why, fix))
		// Some workloads run with another mesh config, so what this one lacks may not be missing for them.
		config.Incomplete = config.Incomplete || in.revision() != chosen.revision() && users[in.revision()] > 0
	}
	s.put(config)
}

// contains reports whether the mesh config in a ConfigMap has all of some settings.
func contains(config *resource.Object, settings *value) bool {
	root, _, err := tree.Parse(read(config).get("data", "mesh").text())
	if err != nil {
		return false
	}
	mesh := merge(of(fields{"defaultConfig": fields{}}), decode(root.JSON(), origin{}))
	return merge(mesh, settings).json() == mesh.json()
}

// meshConfigOf makes the ConfigMap of an install. Several of one form are taken for layers, as istioctl and helm take several
// files. But where they differ they are more likely alternatives, and those fields are disputed and left out.
func meshConfigOf(chosen install, layers []install) (config *resource.Object, disputed []string) {
	ref := resource.MeshConfigRef
	if chosen.by.Ref == ref {
		return chosen.by, nil
	}
	b := blueprint{apiVersion: "v1", kind: ref.Kind, namespace: ref.Namespace, name: of(ref.Name)}
	if chosen.form == configMapForm {
		b.body = fields{"data": read(chosen.by).get("data")}
		return b.madeBy(chosen.by), nil
	}
	var settings []*value
	for _, in := range layers {
		settings, b.incomplete = append(settings, meshSettings(in.values)), b.incomplete || in.incomplete
	}
	agreed := agreement(settings, "meshConfig", &disputed)
	mesh := merge(chartMeshConfig(chosen), agreed)
	b.body, b.incomplete = fields{"data": fields{"mesh": &value{scalar: mesh.json(), embedded: mesh}}}, b.incomplete || len(disputed) > 0
	return b.madeBy(chosen.by), disputed
}

// agreement merges values, leaving out each field on which two of them differ and adding its path to disputed.
func agreement(values []*value, path string, disputed *[]string) *value {
	values = slices.DeleteFunc(values, func(v *value) bool { return v == nil })
	merged := merge(values...)
	if slices.ContainsFunc(values, func(v *value) bool { return v.members == nil }) {
		if slices.ContainsFunc(values, func(v *value) bool { return v.json() != merged.json() }) {
			*disputed = append(*disputed, path)
			return nil
		}
		return merged
	}
	agreed := fields{}
	for _, key := range slices.Sorted(maps.Keys(merged.entries())) {
		var members []*value
		for _, v := range values {
			members = append(members, v.get(key))
		}
		agreed[key] = agreement(members, path+"."+key, disputed)
	}
	return merged.becomes(agreed)
}

// meshSettings is the part of the mesh config that the user's values decide.
func meshSettings(values *value) *value {
	global := values.get("global")
	proxy := fields{"meshId": global.get("meshID").or(nil)}
	usualAddresses := map[string]string{"zipkin": "zipkin." + istioNamespace(values) + ":9411", "datadog": "$(HOST_IP):8126"}
	if tracer := global.get("proxy", "tracer").text(); usualAddresses[tracer] != "" {
		proxy["tracing"] = fields{tracer: fields{"address": global.get("tracer", tracer, "address").or(usualAddresses[tracer])}}
	}
	return merge(of(fields{"rootNamespace": global.get("istioNamespace").or(nil), "defaultConfig": proxy}), values.get("meshConfig"))
}

// chartMeshConfig is what istiod's chart and its profiles put under the user's settings.
func chartMeshConfig(in install) *value {
	config, proxy := fields{}, fields{"discoveryAddress": in.istiodName() + "." + in.namespace + ".svc:15012"}
	telemetry := in.values.get("telemetry")
	switches := []*value{telemetry.get("enabled"), telemetry.get("v2", "enabled"), telemetry.get("v2", "prometheus", "enabled")}
	if !slices.ContainsFunc(switches, func(enabled *value) bool { return enabled.text() == "false" }) {
		config["defaultProviders"] = fields{"metrics": list{"prometheus"}}
	}
	switch in.values.get("profile").text() {
	case "demo":
		provider := func(name, kind, service string, port int) fields {
			return fields{"name": name, kind: fields{"service": service + ".svc.cluster.local", "port": port}}
		}
		config["accessLogFile"] = "/dev/stdout"
		config["extensionProviders"] = list{
			provider("otel", "envoyOtelAls", "opentelemetry-collector.observability", 4317),
			provider("skywalking", "skywalking", "tracing.istio-system", 11800),
			provider("otel-tracing", "opentelemetry", "opentelemetry-collector.observability", 4317),
			provider("jaeger", "opentelemetry", "jaeger-collector.istio-system", 4317),
		}
	case "preview":
		proxy["proxyMetadata"] = fields{"ISTIO_META_DNS_CAPTURE": "true"}
	}
	config["defaultConfig"] = proxy
	return of(config)
}

// usersByRevision counts the namespaces and workloads that ask for each revision, by its name or by a tag.
func (s *set) usersByRevision(installs []install) map[string]int {
	tags := map[string]string{}
	for _, in := range installs {
		for _, tag := range in.values.get("revisionTags").list() {
			tags[tag.text()] = in.revision()
		}
	}
	for _, webhook := range s.ofKind("admissionregistration.k8s.io", "MutatingWebhookConfiguration") {
		if tag := webhook.Labels["istio.io/tag"]; tag != "" {
			tags[tag] = webhook.Labels[mesh.RevisionLabel]
		}
	}
	users := map[string]int{}
	for _, o := range s.objects {
		var asked string
		switch template := resource.Spec[*resource.PodTemplate](o); {
		case o.Kind == resource.Namespace && o.Labels[mesh.NamespaceInjectLabel] == "enabled":
			asked = defaultRevision
		case o.Kind == resource.Namespace || o.Kind == resource.Pod:
			asked = o.Labels[mesh.RevisionLabel]
		case template != nil && template.Template.Labels[mesh.InjectLabel] != "false":
			asked = template.Template.Labels[mesh.RevisionLabel]
		}
		users[cmp.Or(tags[asked], asked)]++
	}
	return users
}
