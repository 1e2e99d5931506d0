package inject

import (
	"maps"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"telltale/internal/protocol/pod"
)

const (
	workDir       = "/etc/istio/proxy"
	tokenLifetime = 12 * 60 * 60 // seconds; the kubelet renews it
)

type mounted struct {
	corev1.Volume
	path string
}

func (in *injection) ownVolumes() []mounted {
	field := func(name string) corev1.DownwardAPIVolumeFile {
		return corev1.DownwardAPIVolumeFile{Path: name, FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata." + name}}
	}
	volume := func(name, dir string, source corev1.VolumeSource) mounted {
		return mounted{corev1.Volume{Name: name, VolumeSource: source}, dir}
	}
	return []mounted{
		volume("istio-envoy", workDir, corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}),
		volume("istio-podinfo", pod.InfoDir, corev1.VolumeSource{DownwardAPI: &corev1.DownwardAPIVolumeSource{
			Items: []corev1.DownwardAPIVolumeFile{field("labels"), field("annotations")},
		}}),
		volume("istio-token", path.Dir(pod.TokenFile), corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{
			Sources: []corev1.VolumeProjection{{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{
				Path: path.Base(pod.TokenFile), Audience: in.Revision, ExpirationSeconds: new(int64(tokenLifetime)),
			}}},
		}}),
		volume("istiod-ca-cert", path.Dir(pod.RootFile), corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{
			LocalObjectReference: corev1.LocalObjectReference{Name: RootConfigMap(in.Revision)},
		}}),
	}
}

// volumes leaves out those that the pod has under the same name.
func (in *injection) volumes() (all []corev1.Volume) {
	for _, own := range in.ownVolumes() {
		all = append(all, own.Volume)
	}
	all = append(all, listed(in, sidecar+"userVolume", func(v *corev1.Volume) *string { return &v.Name })...)
	return slices.DeleteFunc(all, func(v corev1.Volume) bool {
		return slices.ContainsFunc(in.pod.Spec.Volumes, func(have corev1.Volume) bool { return have.Name == v.Name })
	})
}

func (in *injection) mounts() (all []corev1.VolumeMount) {
	for _, own := range in.ownVolumes() {
		all = append(all, corev1.VolumeMount{Name: own.Name, MountPath: own.path})
	}
	return append(all, listed(in, sidecar+"userVolumeMount", func(m *corev1.VolumeMount) *string { return &m.Name })...)
}

// listed reads an annotation that holds a JSON list, or an object whose keys are the names.
func listed[T any](in *injection, annotation string, name func(*T) *string) []T {
	text := []byte(in.pod.Annotations[annotation])
	var list []T
	if yaml.UnmarshalStrict(text, &list) == nil {
		return list
	}
	var byName map[string]T
	if err := yaml.UnmarshalStrict(text, &byName); err != nil {
		in.refuse(annotation, "is neither a list nor an object by name: %v", err)
	}
	list = nil
	for _, key := range slices.Sorted(maps.Keys(byName)) {
		if item := byName[key]; *name(&item) == "" {
			*name(&item) = key
			byName[key] = item
		}
		list = append(list, byName[key])
	}
	return list
}
