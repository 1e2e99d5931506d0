package rule

import (
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"telltale/internal/analysis/check/facts"
	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/model/mesh"
)

// Folders that the proxy's image has, or that the injector fills.
var proxyFolders = []string{"/etc/ssl/", "/etc/pki/", "/etc/certs/", "/etc/istio/", "/var/run/", "/usr/", "./"}

// mayHaveFile is false if nothing in the manifests puts a file into a workload's proxy.
func mayHaveFile(c *memo.Ctx, w *mesh.Workload, file string) bool {
	spec := mesh.PodSpec(mesh.Object(c, w.Object))
	if spec == nil || facts.IsFromInstaller(c, w) || !path.IsAbs(file) ||
		slices.ContainsFunc(proxyFolders, func(folder string) bool { return strings.HasPrefix(file, folder) }) {
		return true
	}
	for _, name := range []string{"sidecar.istio.io/userVolumeMount", "sidecar.istio.io/proxyImage", "inject.istio.io/templates"} {
		if w.Annotations[name] != "" {
			return true
		}
	}
	return slices.ContainsFunc(slices.Concat(spec.InitContainers, spec.Containers), func(container corev1.Container) bool {
		return container.Name == mesh.ProxyContainer &&
			slices.ContainsFunc(container.VolumeMounts, func(mount corev1.VolumeMount) bool {
				return strings.HasPrefix(file, mount.MountPath)
			})
	})
}

// CheckMounted reports a file that a proxy is told to read and does not have.
func CheckMounted(p *Pass, code finding.Code, at finding.Origin, file string, w *mesh.Workload, consequence string) {
	if !mayHaveFile(p.Ctx, w, file) {
		p.Report(code, at, "nothing mounts %s into the proxy of %s", file, w.FullName()).Istio("").Note("%s", consequence).
			See(w.Object.AtName(), "the workload").
			Help("mount it into istio-proxy, as with the annotations sidecar.istio.io/userVolume and userVolumeMount").
			IfSure(facts.HasAll(p.Ctx, w.Object.Namespace))
	}
}
