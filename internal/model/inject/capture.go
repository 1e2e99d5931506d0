package inject

import (
	"cmp"
	"fmt"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"telltale/internal/protocol/capture"
	"telltale/internal/protocol/pod"
)

// capture returns the init container that sets up iptables, if the pod needs one.
// Its settings are checked here, where a mistake fails the create, and not in a pod that crashes for ever.
func (in *injection) capture() []corev1.Container {
	if in.gateway || in.mode == "NONE" {
		return nil
	}
	options, defaults := capture.Defaults(), capture.Defaults()
	options.Annotate(in.pod.Annotations, func(capture.Setting) bool { return false })
	options.Mode = in.mode
	if _, err := options.Parse(); err != nil {
		in.problems = append(in.problems, "its traffic cannot be captured as its annotations ask: "+err.Error())
	}
	args := []string{"agent", "capture", "--agent-ports", fmt.Sprintf("%d,%d,%d", in.statusPort, pod.HealthPort, pod.PrometheusPort)}
	for i, setting := range options.Settings() {
		if *setting.Value != *defaults.Settings()[i].Value {
			args = append(args, "--"+setting.Flag+"="+*setting.Value)
		}
	}
	if port := in.mesh.GetProxyListenPort(); port != capture.OutboundPort {
		args = append(args, "--outbound-port", strconv.Itoa(int(port)))
	}
	if port := in.mesh.GetProxyInboundListenPort(); port != capture.InboundPort {
		args = append(args, "--inbound-port", strconv.Itoa(int(port)))
	}
	proxyUser, proxyGroup := int64(capture.ProxyID), int64(capture.ProxyID)
	if _, _, own := ownProxy(in.pod); own != nil && own.SecurityContext != nil { // else the proxy's own traffic would loop
		if user := own.SecurityContext.RunAsUser; user != nil && *user != 0 {
			args, proxyUser = append(args, "--proxy-uid", strconv.FormatInt(*user, 10)), *user
		}
		if group := own.SecurityContext.RunAsGroup; group != nil && *group != 0 {
			args, proxyGroup = append(args, "--proxy-gid", strconv.FormatInt(*group, 10)), *group
		}
	}
	in.warnOfBypass(proxyUser, proxyGroup)
	security := in.lockedDown(0, "NET_ADMIN", "NET_RAW")
	security.RunAsGroup, security.ReadOnlyRootFilesystem = new(int64(0)), new(false) // iptables takes a lock in /run
	return []corev1.Container{in.overridden(corev1.Container{
		Name: captureName, Image: in.image(), Args: args, Resources: in.resources(), SecurityContext: security,
	})}
}

// warnOfBypass names the containers that iptables will take for the proxy.
func (in *injection) warnOfBypass(proxyUser, proxyGroup int64) {
	shared := cmp.Or(in.pod.Spec.SecurityContext, &corev1.PodSecurityContext{})
	is := func(id *int64, proxy int64) bool { return id != nil && *id == proxy }
	for _, c := range in.pod.Spec.Containers {
		own := cmp.Or(c.SecurityContext, &corev1.SecurityContext{})
		if c.Name != proxyName && (is(cmp.Or(own.RunAsUser, shared.RunAsUser), proxyUser) || is(cmp.Or(own.RunAsGroup, shared.RunAsGroup), proxyGroup)) {
			in.Warnings = append(in.Warnings, "the container "+c.Name+" runs as the proxy's user or group, so its outgoing traffic bypasses the proxy")
		}
	}
}
