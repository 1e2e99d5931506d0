package check

import (
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"telltale/internal/base/finding"
	"telltale/internal/model/mesh"
)

// Folders that the proxy's image has, or that the injector fills.
var proxyFolders = []string{"/etc/ssl/", "/etc/pki/", "/etc/certs/", "/etc/istio/", "/var/run/", "/usr/", "./"}

// mayHaveFile is false if nothing in the manifests puts a file into a workload's proxy.
func (p *pass) mayHaveFile(w *mesh.Workload, file string) bool {
	spec := mesh.PodSpec(mesh.Object(p.c, w.Object))
	if spec == nil || !path.IsAbs(file) || slices.ContainsFunc(proxyFolders, func(folder string) bool { return strings.HasPrefix(file, folder) }) {
		return true
	}
	for _, name := range []string{"sidecar.istio.io/userVolumeMount", "sidecar.istio.io/proxyImage", "inject.istio.io/templates"} {
		if w.Annotations[name] != "" {
			return true
		}
	}
	return slices.ContainsFunc(slices.Concat(spec.InitContainers, spec.Containers), func(container corev1.Container) bool {
		return container.Name == "istio-proxy" && slices.ContainsFunc(container.VolumeMounts, func(mount corev1.VolumeMount) bool { return strings.HasPrefix(file, mount.MountPath) })
	})
}

// mounted reports a file that a proxy is told to read and does not have.
func (p *pass) mounted(code finding.Code, at finding.Origin, file string, w *mesh.Workload, consequence string) {
	if !p.mayHaveFile(w, file) {
		p.report(code, at, "nothing mounts %s into the proxy of %s", file, called(w)).istio("").so("%s", consequence).see(nameOf(w.Object), "the workload").
			fix("mount it into istio-proxy, as with the annotations sidecar.istio.io/userVolume and userVolumeMount").ifSure(whole(p.c, w.Object.Namespace))
	}
}
