package precheck

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/model/gatewayapi"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// This file finds the pods that would not get telltale's proxy, or would not work with it.

func (in *input) pods() {
	for _, w := range in.workloads {
		if o := in.lookup(w.Object); mesh.PodSpec(o) != nil {
			in.injectorAnnotations(w)
			in.certificateSource(w, o)
			in.fixedImage(w, o)
			in.podSecurity(w)
			in.egress(w)
		}
	}
	in.bystanders()
}

// inPod returns the place of a field of a Pod, or of a template's pod.
func inPod(o *resource.Object, field string) finding.Origin {
	if template := resource.Spec[*resource.PodTemplate](o); template != nil {
		return o.At("%s.%s", template.Field, field)
	}
	return o.At("%s", field)
}

func (in *input) injectorAnnotations(w *mesh.Workload) {
	report := func(key string, a advice, format string, args ...any) {
		in.reportLoss(inPod(in.lookup(w.Object), "metadata.annotations").Key(key), a, format, args...)
	}
	const templates, image = "inject.istio.io/templates", "sidecar.istio.io/proxyImage"
	for _, name := range strings.FieldsFunc(w.Annotations[templates], func(r rune) bool { return r == ',' || r == ' ' }) {
		if !isBuiltIn(name) {
			report(templates, noTemplates, "telltale has no injection template %q, so it would refuse the pods of %s", name, w.FullName())
		}
	}
	if w.Annotations[image] != "" {
		report(image, blocks("remove the annotation, or build the image on telltale's"),
			"%s names its own proxy image, which needs telltale's agent", w.FullName())
	}
	for name, as := range map[string]func(string) advice{"bootstrapOverride": blocks, "proxyImageType": warns, "enableCoreDump": warns} {
		if _, written := w.Annotations["sidecar.istio.io/"+name]; written {
			report("sidecar.istio.io/"+name, as("do without it, or leave "+w.FullName()+" on Istio"),
				"telltale ignores the annotation %s", name)
		}
	}
}

// certificateSource finds a proxy whose ProxyConfig tells it to get its certificate elsewhere.
func (in *input) certificateSource(w *mesh.Workload, o *resource.Object) {
	variables := mesh.ProxyOf(in.c, w).Config.GetProxyMetadata()
	for _, name := range []string{"CA_ADDR", "CA_PROVIDER", "FILE_MOUNTED_CERTS"} {
		if !slices.Contains([]string{"", "false", "Citadel"}, variables[name]) {
			in.reportLoss(o.AtName(), otherSigner, "the proxyMetadata of %s has %s, which telltale's agent ignores", w.FullName(), name)
		}
	}
}

// fixedImage finds Istio's proxy where no injector has put it: in what kube-inject prints, and in the gateways of istioctl.
func (in *input) fixedImage(w *mesh.Workload, o *resource.Object) {
	injected := o.Kind == resource.Pod && w.Annotations["sidecar.istio.io/status"] != ""
	if injected || w.Labels.Get(gatewayapi.NameLabel) != "" { // the latter is reported at its Gateway
		return
	}
	spec := mesh.PodSpec(o)
	for field, containers := range map[string][]corev1.Container{"containers": spec.Containers, "initContainers": spec.InitContainers} {
		for i, container := range containers {
			if container.Name == mesh.ProxyContainer && isIstiosImage(container.Image) {
				in.report(finding.DiffersOnIstio, inPod(o, "spec").At(".%s[%d].image", field, i),
					"Istio's proxy is written into %s, so it stays with istiod when its namespace moves", w.FullName()).
					Help("take the proxy out and let it be injected; for a gateway, use Istio's chart gateway, which writes image: auto")
			}
		}
	}
}

func (in *input) namespace(name string) *resource.Object {
	return in.lookup(finding.Ref{Kind: resource.Namespace, Name: name})
}

// podSecurity finds a namespace whose sidecars pass only because Istio's CNI plugin captures them.
func (in *input) podSecurity(w *mesh.Workload) {
	const label = "pod-security.kubernetes.io/enforce"
	namespace := in.namespace(w.Object.Namespace)
	captured := w.Proxy == mesh.Sidecar && w.Annotations["sidecar.istio.io/interceptionMode"] != "NONE"
	if in.ownCNI || !captured || namespace == nil || !is("baseline", "restricted")(namespace.Labels[label]) {
		return
	}
	in.reportLoss(namespace.At("metadata.labels").Key(label), blocks(enableCNI.help+"; Istio's plugin does not capture telltale's pods"),
		"this level refuses the istio-init of a moved pod, unless telltale's own CNI plugin is on")
}

// egress finds a NetworkPolicy that lets a pod reach istiod and may not let it reach telltale.
func (in *input) egress(w *mesh.Workload) {
	const port = 15012
	passageTo := func(namespace string) mesh.Passage {
		return mesh.Connection{From: mesh.PeerOf(w), To: mesh.Peer{Namespace: namespace}, Port: port}.Passages(in.c)[0]
	}
	ours, istios := passageTo(in.systemNamespace), passageTo(mesh.Config(in.c).GetRootNamespace())
	if ours.Allowed == mesh.Yes || istios.Allowed == mesh.No {
		return
	}
	at := slices.Concat(istios.Origins, ours.Origins)[0]
	in.report(finding.DiffersOnIstio, at, "a moved pod is ready only if its NetworkPolicies let it reach telltale").
		Help("allow egress to port %d in the namespace %s too", port, in.systemNamespace).AsIf(finding.Error, ours.Allowed == mesh.No)
}

// bystanders finds the workloads with no proxy that a move concerns.
func (in *input) bystanders() {
	meshed := map[string]bool{}
	for _, w := range in.workloads {
		meshed[w.Object.Namespace] = meshed[w.Object.Namespace] || in.injectionIs(w, mesh.Injected)
	}
	var ambient []finding.Origin
	for _, w := range lists.Filter(mesh.Workloads(in.c), func(w *mesh.Workload) bool { return w.Proxy == "" }) {
		namespace := in.namespace(w.Object.Namespace)
		switch {
		case mesh.IsAmbient(in.c, w):
			ambient = append(ambient, mesh.AmbientOrigin(in.c, w))
		case namespace != nil && meshed[namespace.Name] && in.injectionIs(w, mesh.NotSelected):
			in.report(finding.DiffersOnIstio, namespace.AtName(),
				"only some pods here ask for a proxy, and labelling the namespace gives all one").
				Help("put telltale's label %s on those pods' templates, and not on the namespace", mesh.RevisionLabel)
		}
	}
	if len(ambient) > 0 {
		in.countEverywhere(in.report(finding.DiffersOnIstio, ambient[0], "a moved pod calls the workloads in ambient mode in plain text").
			Help("make sure that none which it calls is under STRICT, or has a policy that names its principal"))
	}
}

func (in *input) injectionIs(w *mesh.Workload, decision mesh.Injection) bool {
	pod := mesh.PodOf(in.lookup(w.Object))
	return pod != nil && mesh.InjectionOf(in.c, pod) == decision
}
