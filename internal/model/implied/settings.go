package implied

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
	"telltale/internal/model/resource/tree"
)

// Setting is something that an installation of Istio is told, and where. The Value of a list or a mapping is its JSON.
type Setting struct {
	Name, Value string
	Origin      finding.Origin
}

// Istiod is what the input shows of how istiod is set up, beyond the mesh config.
type Istiod struct {
	// Shown is set if the input has istiod's workload, or the values that install it.
	Shown bool
	// Env has its environment variables. One with no name stands for any number that cannot be seen.
	Env []Setting
	// Values are those of its chart that are not empty, at every depth. Each is named by its path, such as global.proxy.image,
	// less any "pilot." in front. An item of a list has the list's path and "[]".
	Values []Setting
	// Templates are those in the ConfigMaps of its injector, less any that are also among the Values.
	Templates []Template
	// Overlays are the places where an IstioOperator patches the config of that injector.
	Overlays []finding.Origin
}

// Template is an injection template. Its Value is its text.
type Template struct {
	Setting
	// Release is the version of Istio that its ConfigMap claims to be from, or "".
	Release string
}

// InjectorConfigMap is the name of the ConfigMap of Istio's injector, before any revision.
const InjectorConfigMap = "istio-sidecar-injector"

// notShown is the Value of what is taken from another object.
const notShown = "(not shown)"

// IstiodOf reads istiod's settings from its workload, its injector's ConfigMap, an IstioOperator or the values of its chart.
func IstiodOf(objects []*resource.Object) (d Istiod) {
	s := newSet(objects)
	for _, in := range inEffect(lists.Filter(s.installs(s.releases()), func(in install) bool { return in.form != configMapForm })) {
		d.readInstall(in.values, in.by)
	}
	for _, o := range s.operators() {
		if spec := read(o).get("spec"); spec.get("profile").text() == "remote" { // it installs no istiod, and uses another cluster's
			d.readInstall(operatorValues(spec), o)
		}
	}
	for _, o := range s.where(func(o *resource.Object) bool { return !o.IsImplied() }) {
		if rendered := resource.Spec[*corev1.ConfigMap](o); rendered != nil && strings.HasPrefix(o.Name, InjectorConfigMap) {
			d.readInjector(o, rendered.Data)
		}
		if pod := mesh.PodOf(o); pod != nil && pod.Labels["app"] == "istiod" {
			d.readWorkload(o, pod)
		}
	}
	return d
}

// readInstall reads the chart's values, and what only an IstioOperator has.
func (d *Istiod) readInstall(values *value, by *resource.Object) {
	spec, fallback := read(by).get("spec"), by.AtName()
	ofOperator := fields{"compatibilityVersion": spec.get("compatibilityVersion"), "cni": spec.get("components", "cni").only("enabled")}
	values = merge(values, of(ofOperator), values.get("pilot"))
	d.Shown = true
	d.readValues(values, fallback)

	k8s, env := spec.get("components", "pilot", "k8s"), merge(chartEnv(values), values.get("env"))
	for _, name := range lists.SortedKeys(env.entries()) {
		if v := env.get(name); v.text() != "" {
			d.Env = append(d.Env, Setting{name, v.text(), v.at(fallback)})
		}
	}
	for _, variable := range slices.Concat(values.get("envVarFrom").list(), k8s.get("env").list()) {
		name := variable.get("name")
		d.Env = append(d.Env, Setting{name.text(), variable.get("value").or(notShown).text(), name.at(fallback)})
	}
	if overlays := k8s.get("overlays"); strings.Contains(overlays.json(), ".env") {
		d.Env = append(d.Env, Setting{Origin: overlays.at(fallback)})
	}
	for _, overlay := range k8s.get("overlays").list() {
		for _, patch := range overlay.get("patches").list() {
			path := patch.get("path")
			if strings.HasPrefix(overlay.get("name").text(), InjectorConfigMap) && strings.HasPrefix(path.text(), "data.config") {
				d.Overlays = append(d.Overlays, path.at(fallback))
			}
		}
	}
}

// chartEnv has the variables that istiod's chart makes of other values.
func chartEnv(values *value) *value {
	global, profile, ofProfile := values.get("global"), values.get("profile"), fields{}
	switch profile.text() {
	case "demo":
		ofProfile["PILOT_TRACE_SAMPLING"] = profile.becomes("100")
	case "ambient", "openshift-ambient":
		ofProfile["PILOT_ENABLE_AMBIENT"] = profile.becomes("true")
	}
	return merge(of(ofProfile), of(fields{
		"PILOT_TRACE_SAMPLING": values.get("traceSampling"), "PILOT_CERT_PROVIDER": global.get("pilotCertProvider"),
		"EXTERNAL_ISTIOD": global.get("externalIstiod"), "CLUSTER_ID": global.get("multiCluster", "clusterName"),
		"PILOT_CA_CERT_CONFIGMAP": global.get("trustBundleName"),
	}))
}

// readInjector reads the injector's ConfigMap. Its config is often edited by hand, and is read as the values that would give it.
func (d *Istiod) readInjector(o *resource.Object, data map[string]string) {
	values := decode([]byte(data["values"]), origin{})
	d.readValues(values, o.At("data.values"))
	root, _, err := tree.Parse(data["config"])
	if err != nil || root == nil {
		return // istiod would not start with it
	}
	config, at := decode(root.JSON(), origin{}), o.At("data.config")
	d.readValues(of(fields{
		"global":                 fields{"proxy": fields{"autoInject": config.get("policy")}},
		"sidecarInjectorWebhook": config.only("alwaysInjectSelector", "neverInjectSelector", "injectedAnnotations", "defaultTemplates"),
	}), at)

	// The label is the chart's version, and the tag may be another. Charts before 1.24 have no label.
	release := cmp.Or(o.Labels["app.kubernetes.io/version"], strings.TrimSuffix(values.get("global", "tag").text(), "-distroless"))
	for _, name := range lists.SortedKeys(config.get("templates").entries()) {
		text := config.get("templates", name).text()
		if strings.TrimSpace(text) != strings.TrimSpace(values.get("sidecarInjectorWebhook", "templates", name).text()) {
			d.Templates = append(d.Templates, Template{Setting{name, text, at}, release})
		}
	}
}

func (d *Istiod) readValues(values *value, fallback finding.Origin) {
	var add func(path string, v *value)
	add = func(path string, v *value) {
		if v.text() != "" {
			d.Values = append(d.Values, Setting{path, v.text(), v.at(fallback)})
		} else if len(v.list())+len(v.entries()) > 0 {
			d.Values = append(d.Values, Setting{path, v.json(), v.at(fallback)})
		}
		for _, item := range v.list() {
			add(path+"[]", item)
		}
		for _, key := range lists.SortedKeys(v.entries()) {
			add(path+"."+key, v.get(key))
		}
	}
	values = merge(values, values.get("pilot"))
	for _, key := range lists.SortedKeys(values.entries()) {
		if key != "pilot" {
			add(key, values.get(key))
		}
	}
}

func (d *Istiod) readWorkload(o *resource.Object, pod *corev1.Pod) {
	spec := o.At("spec")
	if template := resource.Spec[*resource.PodTemplate](o); template != nil {
		spec = o.At("%s.spec", template.Field)
	}
	for i, container := range pod.Spec.Containers {
		if container.Name != "discovery" {
			continue
		}
		d.Shown = true
		for j, variable := range container.Env {
			if variable.ValueFrom != nil {
				variable.Value = notShown
			}
			d.Env = append(d.Env, Setting{variable.Name, variable.Value, spec.At(".containers[%d].env[%d].name", i, j)})
		}
		for j := range container.EnvFrom {
			d.Env = append(d.Env, Setting{Origin: spec.At(".containers[%d].envFrom[%d]", i, j)})
		}
	}
	for i, volume := range pod.Spec.Volumes {
		if volume.Name == "extracacerts" {
			d.Values = append(d.Values, Setting{"jwksResolverExtraRootCA", notShown, spec.At(".volumes[%d].name", i)})
		}
	}
}

// at returns where a value is written, or the fallback if that is not known.
func (v *value) at(fallback finding.Origin) finding.Origin {
	if v == nil || !v.origin.known() {
		return fallback
	}
	return finding.Origin{Object: v.origin.object.Ref, Field: v.origin.path}
}
