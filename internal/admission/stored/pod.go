package stored

import (
	"cmp"
	"slices"
	"strings"

	"github.com/distribution/reference"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	podresources "k8s.io/component-helpers/resource"
)

// defaultPod adds what a Pod gets and a template does not.
func defaultPod(pod *corev1.Pod) {
	spec := &pod.Spec
	defaultPodSpec(spec)
	orSet(&spec.EnableServiceLinks, true)
	eachContainer(spec, func(c *corev1.Container) {
		putAll(&c.Resources.Requests, c.Resources.Limits)
		if spec.HostNetwork {
			each(c.Ports, func(port *corev1.ContainerPort) { fill(&port.HostPort, port.ContainerPort) })
		}
	})
	if own := spec.Resources; own != nil && len(own.Limits)+len(own.Requests) > 0 {
		sumContainers(pod, own)
	}
}

// sumContainers completes the resources that a pod asks for as a whole.
func sumContainers(pod *corev1.Pod, own *corev1.ResourceRequirements) {
	for name, sum := range podresources.AggregateContainerLimits(pod, podresources.PodResourcesOptions{}) {
		if _, asked := own.Requests[name]; !asked && strings.HasPrefix(string(name), corev1.ResourceHugePagesPrefix) {
			put(&own.Limits, name, sum)
		}
	}
	if len(own.Limits) == 0 {
		return
	}
	for name, sum := range podresources.AggregateContainerRequests(pod, podresources.PodResourcesOptions{}) {
		if name == corev1.ResourceCPU || name == corev1.ResourceMemory {
			put(&own.Requests, name, sum)
		}
	}
	putAll(&own.Requests, own.Limits)
}

func defaultPodSpec(spec *corev1.PodSpec) {
	fill(&spec.DNSPolicy, corev1.DNSClusterFirst)
	fill(&spec.RestartPolicy, corev1.RestartPolicyAlways)
	fill(&spec.SchedulerName, corev1.DefaultSchedulerName)
	orSet(&spec.SecurityContext, corev1.PodSecurityContext{})
	if grace := orSet(&spec.TerminationGracePeriodSeconds, 30); *grace < 0 {
		*grace = 1
	}
	useAccount(spec, cmp.Or(spec.ServiceAccountName, spec.DeprecatedServiceAccount))
	eachContainer(spec, defaultContainer)
	each(spec.EphemeralContainers, func(c *corev1.EphemeralContainer) { defaultContainer((*corev1.Container)(&c.EphemeralContainerCommon)) })
	each(spec.Volumes, func(v *corev1.Volume) { defaultVolume(&v.VolumeSource) })
	ifSet(spec.Resources, func(r *corev1.ResourceRequirements) { roundUp(r.Limits, r.Requests) })
	roundUp(spec.Overhead)
}

func useAccount(spec *corev1.PodSpec, name string) {
	spec.ServiceAccountName, spec.DeprecatedServiceAccount = name, name
}

func eachContainer(spec *corev1.PodSpec, do func(*corev1.Container)) {
	each(spec.Containers, do)
	each(spec.InitContainers, do)
}

func defaultContainer(c *corev1.Container) {
	fill(&c.ImagePullPolicy, pullPolicy(c.Image))
	fill(&c.TerminationMessagePath, corev1.TerminationMessagePathDefault)
	fill(&c.TerminationMessagePolicy, corev1.TerminationMessageReadFile)
	each(c.Ports, func(port *corev1.ContainerPort) { fill(&port.Protocol, corev1.ProtocolTCP) })
	each(c.Env, func(env *corev1.EnvVar) {
		ifSet(env.ValueFrom, func(from *corev1.EnvVarSource) {
			ifSet(from.FieldRef, defaultFieldRef)
			ifSet(from.FileKeyRef, func(ref *corev1.FileKeySelector) { orSet(&ref.Optional, false) })
		})
	})
	roundUp(c.Resources.Limits, c.Resources.Requests)
	for _, probe := range []*corev1.Probe{c.LivenessProbe, c.ReadinessProbe, c.StartupProbe} {
		ifSet(probe, defaultProbe)
	}
	if c.Lifecycle != nil {
		for _, handler := range []*corev1.LifecycleHandler{c.Lifecycle.PostStart, c.Lifecycle.PreStop} {
			ifSet(handler, func(h *corev1.LifecycleHandler) { ifSet(h.HTTPGet, defaultGet) })
		}
	}
}

// pullPolicy is IfNotPresent for a name that does not parse, too.
func pullPolicy(image string) corev1.PullPolicy {
	if strings.Contains(image[strings.LastIndexByte(image, '/')+1:], ":") && !strings.Contains(image, ":latest") {
		return corev1.PullIfNotPresent // the usual case, without the cost of parsing
	}
	name, err := reference.ParseNormalizedNamed(image)
	if err != nil {
		return corev1.PullIfNotPresent
	}
	if tagged, ok := reference.TagNameOnly(name).(reference.Tagged); ok && tagged.Tag() == "latest" {
		return corev1.PullAlways
	}
	return corev1.PullIfNotPresent
}

func defaultFieldRef(ref *corev1.ObjectFieldSelector) { fill(&ref.APIVersion, "v1") }

func defaultProbe(probe *corev1.Probe) {
	fill(&probe.TimeoutSeconds, 1)
	fill(&probe.PeriodSeconds, 10)
	fill(&probe.SuccessThreshold, 1)
	fill(&probe.FailureThreshold, 3)
	ifSet(probe.HTTPGet, defaultGet)
	ifSet(probe.GRPC, func(action *corev1.GRPCAction) { orSet(&action.Service, "") })
}

func defaultGet(get *corev1.HTTPGetAction) {
	fill(&get.Path, "/")
	fill(&get.Scheme, corev1.URISchemeHTTP)
}

// roundUp drops what is finer than a thousandth.
func roundUp(lists ...corev1.ResourceList) {
	for _, list := range lists {
		for name, amount := range list {
			amount.RoundUp(resource.Milli)
			list[name] = amount
		}
	}
}

// putAll adds the amounts that to lacks, and returns their names in order.
func putAll(to *corev1.ResourceList, from corev1.ResourceList) (added []string) {
	for name, amount := range from {
		if put(to, name, amount) {
			added = append(added, string(name))
		}
	}
	slices.Sort(added)
	return added
}

// startPod is what the server does to a new Pod once the plugins have run.
func startPod(pod *corev1.Pod) {
	pod.Status = corev1.PodStatus{Phase: corev1.PodPending, QOSClass: qualityOfService(&pod.Spec)}
	if len(pod.Spec.SchedulingGates) > 0 {
		pod.Status.Conditions = []corev1.PodCondition{{
			Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonSchedulingGated,
			Message: "Scheduling is blocked due to non-empty scheduling gates", LastTransitionTime: madeUpTime(),
		}}
	}
	each(pod.Spec.TopologySpreadConstraints, func(c *corev1.TopologySpreadConstraint) {
		selectLike(pod, c.LabelSelector, c.MatchLabelKeys, metav1.LabelSelectorOpIn)
	})
	for _, term := range affinityTerms(pod.Spec.Affinity) {
		selectLike(pod, term.LabelSelector, term.MatchLabelKeys, metav1.LabelSelectorOpIn)
		selectLike(pod, term.LabelSelector, term.MismatchLabelKeys, metav1.LabelSelectorOpNotIn)
	}
	eachContainer(&pod.Spec, func(c *corev1.Container) { adoptAppArmor(pod, c) })
}

func qualityOfService(spec *corev1.PodSpec) corev1.PodQOSClass {
	var all []corev1.ResourceRequirements
	eachContainer(spec, func(c *corev1.Container) { all = append(all, c.Resources) })
	if own := spec.Resources; own != nil && len(own.Limits)+len(own.Requests) > 0 {
		all = []corev1.ResourceRequirements{*own}
	}
	asks, guaranteed := false, true
	for _, r := range all {
		for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory} {
			request, limit := r.Requests[name], r.Limits[name]
			asks = asks || !request.IsZero() || !limit.IsZero()
			guaranteed = guaranteed && !limit.IsZero() && limit.Equal(request)
		}
	}
	switch {
	case !asks:
		return corev1.PodQOSBestEffort
	case guaranteed:
		return corev1.PodQOSGuaranteed
	}
	return corev1.PodQOSBurstable
}

func affinityTerms(affinity *corev1.Affinity) (terms []corev1.PodAffinityTerm) {
	if affinity == nil {
		return nil
	}
	for _, a := range []*corev1.PodAffinity{affinity.PodAffinity, (*corev1.PodAffinity)(affinity.PodAntiAffinity)} {
		if a != nil {
			terms = append(terms, a.RequiredDuringSchedulingIgnoredDuringExecution...)
			for _, weighted := range a.PreferredDuringSchedulingIgnoredDuringExecution {
				terms = append(terms, weighted.PodAffinityTerm)
			}
		}
	}
	return terms
}

// selectLike narrows a selector by the pod's own values for keys.
func selectLike(pod *corev1.Pod, selector *metav1.LabelSelector, keys []string, operator metav1.LabelSelectorOperator) {
	for _, key := range keys {
		if value, found := pod.Labels[key]; found && selector != nil {
			selector.MatchExpressions = append(selector.MatchExpressions,
				metav1.LabelSelectorRequirement{Key: key, Operator: operator, Values: []string{value}})
		}
	}
}

// adoptAppArmor moves the old annotation into the field that replaced it.
func adoptAppArmor(pod *corev1.Pod, c *corev1.Container) {
	var profile corev1.AppArmorProfile
	written := pod.Annotations["container.apparmor.security.beta.kubernetes.io/"+c.Name]
	switch name, local := strings.CutPrefix(written, "localhost/"); {
	case local:
		profile = corev1.AppArmorProfile{Type: corev1.AppArmorProfileTypeLocalhost, LocalhostProfile: &name}
	case written == "runtime/default":
		profile.Type = corev1.AppArmorProfileTypeRuntimeDefault
	case written == "unconfined":
		profile.Type = corev1.AppArmorProfileTypeUnconfined
	default:
		return
	}
	if shared := pod.Spec.SecurityContext.AppArmorProfile; shared == nil || shared.String() != profile.String() {
		orSet(&orSet(&c.SecurityContext, corev1.SecurityContext{}).AppArmorProfile, profile)
	}
}
