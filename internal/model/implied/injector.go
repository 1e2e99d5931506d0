package implied

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"telltale/internal/model/inject"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// Injector is how the control plane that the input installs would inject pods.
type Injector struct {
	inject.Options
	// Assumed is set if the input shows neither a control plane nor a CNI plugin, and ImageAssumed if it does not name the proxy's image.
	Assumed, ImageAssumed bool
}

const defaultHub = "docker.io/istio"

// InjectorOf reads telltale's own control plane, or else the values of Istio's, whose sidecar telltale's then stands for.
func InjectorOf(objects []*resource.Object) Injector {
	in := Injector{Assumed: true, Options: inject.Options{Revision: "telltale", Namespace: "telltale-system", Native: true, StandIn: true}}
	s := newSet(objects)
	releases := s.releases()
	for _, values := range s.injectorValues(releases) {
		in.readValues(values)
	}
	for _, o := range s.where(func(o *resource.Object) bool { return mesh.PodSpec(o) != nil }) {
		for _, c := range mesh.PodSpec(o).Containers {
			in.readContainer(o, c)
		}
	}
	isPlugin := func(r release) bool { return r.chartName() == "cni" || r.chartName() == "istio-cni" }
	enablesPlugin := func(o *resource.Object) bool {
		return read(o).get("spec", "components", "cni", "enabled").text() == "true"
	}
	in.CNI = in.CNI || slices.ContainsFunc(releases, isPlugin) || slices.ContainsFunc(s.operators(), enablesPlugin)
	in.Assumed, in.ImageAssumed = in.Assumed && !in.CNI, in.Image == ""
	in.Image = cmp.Or(in.Image, defaultHub+"/proxyv2:"+mesh.DefaultIstioVersion)
	in.Address = in.Revision + "." + in.Namespace + ".svc:15012"
	return in
}

// InjectorsByRevision has an Injector for each of telltale's control planes in the input, which it reads apart from the others.
func InjectorsByRevision(objects []*resource.Object) map[string]Injector {
	all := map[string]Injector{}
	serves := func(c corev1.Container) bool { return slices.Contains(c.Args, "--in-cluster") }
	for _, o := range objects {
		if spec := mesh.PodSpec(o); spec == nil || !slices.ContainsFunc(spec.Containers, serves) {
			continue
		}
		if in := InjectorOf([]*resource.Object{o}); !in.StandIn {
			all[in.Revision] = in
		}
	}
	return all
}

// DefaultRevision returns that of the control plane of telltale's whose webhook answers to istio-injection=enabled, or "".
func DefaultRevision(objects []*resource.Object) string {
	isDefault := func(webhook *value) bool { return webhook.get("name").text() == "default-namespace.inject.telltale" }
	for _, o := range newSet(objects).ofKind("admissionregistration.k8s.io", "MutatingWebhookConfiguration") {
		if slices.ContainsFunc(read(o).get("webhooks").list(), isDefault) {
			return o.Name
		}
	}
	return ""
}

// injectorValues are those of istiod's chart, in each form that the input has them.
func (s *set) injectorValues(releases []release) (all []*value) {
	for _, in := range s.installs(releases) {
		if hub := read(in.by).get("spec", "hub"); in.form == operatorForm {
			all = append(all, merge(in.values, of(fields{"global": fields{"hub": hub}})))
		} else if in.form != configMapForm {
			all = append(all, merge(of(fields{}), in.values))
		}
	}
	for _, o := range s.where(func(o *resource.Object) bool { return strings.HasPrefix(o.Name, InjectorConfigMap) }) {
		if rendered := resource.Spec[*corev1.ConfigMap](o); rendered != nil {
			all = append(all, decode([]byte(rendered.Data["values"]), origin{}))
		}
	}
	return all
}

func (in *Injector) readValues(values *value) {
	global := values.get("global")
	image := global.get("proxy", "image").or("proxyv2").text()
	if hub := global.get("hub").text(); strings.Contains(image, "/") {
		in.Image = image
	} else if hub != "" {
		in.Image = hub + "/" + image + ":" + global.get("tag").or(mesh.DefaultIstioVersion).text()
	}
	switches := []*value{values.get("pilot", "cni", "enabled"), values.get("istio_cni", "enabled"), values.get("cni", "enabled")}
	byProfile := slices.Contains([]string{"ambient", "openshift", "openshift-ambient"}, values.get("profile").text())
	in.CNI = in.CNI || byProfile || slices.ContainsFunc(switches, func(enabled *value) bool { return enabled.text() == "true" })
	in.Assumed = false
}

// readContainer looks for telltale's control plane, and for the installer of either CNI plugin.
func (in *Injector) readContainer(o *resource.Object, c corev1.Container) {
	args := slices.Concat(c.Command, c.Args)
	flag := func(name string) string {
		for _, arg := range args {
			if value, found := strings.CutPrefix(arg, "--"+name+"="); found {
				return value
			}
		}
		return ""
	}
	installsIstios := c.Name == "install-cni" && strings.HasPrefix(o.Name, "istio-cni")
	in.CNI = in.CNI || installsIstios || strings.Contains(strings.Join(args, " "), "agent cni install")
	if slices.Contains(args, "--in-cluster") && flag("proxy-image") != "" {
		in.Assumed, in.Image, in.Native, in.CNI = false, flag("proxy-image"), flag("native-sidecars") != "false", in.CNI || flag("cni") == "true"
		in.Revision, in.Namespace, in.StandIn = cmp.Or(flag("revision"), in.Revision), o.Namespace, false
		if written := flag("proxy-resources"); written != "" {
			in.Resources, _ = inject.ParseResources(written) // with a bad one, the control plane would not start
		}
	}
}
