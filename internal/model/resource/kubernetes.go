package resource

import (
	"cmp"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"telltale/internal/model/resource/tree"
	"telltale/internal/model/resource/validate"
)

func (r *reader) readKubernetes() {
	object := r.info.object()
	decodeKubernetes(r, r.root, object)
	r.Spec = object
	r.refuseAll(validate.Metadata(r.Kind, object))
	object.SetName(r.Name)
	object.SetManagedFields(nil)
	object.SetLabels(r.Labels) // one copy is enough
	object.SetAnnotations(r.Annotations)
	switch spec := r.Spec.(type) {
	case *corev1.Service:
		defaultService(&spec.Spec)
	case *corev1.Secret:
		foldStringData(spec)
	case *corev1.ConfigMap:
		if r.Ref == MeshConfigRef {
			r.checkMeshKey(spec)
			r.refuseAll(validate.MeshConfig(meshField, r.decodeMeshConfig(spec.Data["mesh"])))
		}
	}
	r.refuseAll(validate.Kubernetes(object))
}

// defaultService fills in what the API server would.
func defaultService(spec *corev1.ServiceSpec) {
	spec.Type = cmp.Or(spec.Type, corev1.ServiceTypeClusterIP)
	for i := range spec.Ports {
		port := &spec.Ports[i]
		port.Protocol = cmp.Or(port.Protocol, corev1.ProtocolTCP)
		if port.TargetPort.IntVal == 0 && port.TargetPort.StrVal == "" {
			port.TargetPort = intstr.FromInt32(port.Port)
		}
	}
}

func foldStringData(secret *corev1.Secret) {
	if secret.Data == nil {
		secret.Data = map[string][]byte{}
	}
	for key, value := range secret.StringData {
		secret.Data[key] = []byte(value)
	}
	secret.StringData = nil
}

func (r *reader) readTemplate() {
	spec := &PodTemplate{Field: strings.Join(r.info.template, "."), Replicas: 1}
	r.Spec = spec
	decodeKubernetes(r, r.root.Get(r.info.template...), &spec.Template)
	var selector *metav1.LabelSelector
	if r.info.group == "apps" {
		decodeKubernetes(r, r.root.Get("spec", "selector"), &selector)
	}
	r.refuseAll(validate.Template(spec.Field, &spec.Template, selector))
	if n := r.root.Get("spec", "replicas"); n != nil && r.expect(n, tree.Number) {
		replicas, err := strconv.ParseUint(n.Text, 10, 31)
		if err != nil {
			r.refuse("spec.replicas", "replicas cannot be "+n.Text, "write a whole number, 0 or more")
			return
		}
		spec.Replicas = int(replicas)
	}
}
