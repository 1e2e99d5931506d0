package stored

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"

	v1 "k8s.io/api/autoscaling/v1"
	v2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Convert returns an object in another version of its kind. Apart from the
// HorizontalPodAutoscaler's, versions differ only in name.
func Convert(object *unstructured.Unstructured, to schema.GroupVersionKind) (_ *unstructured.Unstructured, err error) {
	converted := &unstructured.Unstructured{Object: maps.Clone(object.Object)}
	switch {
	case object.GroupVersionKind() == to:
	case to == v1.SchemeGroupVersion.WithKind("HorizontalPodAutoscaler"):
		converted.Object, err = through(object, autoscalerV1)
	case to == v2.SchemeGroupVersion.WithKind("HorizontalPodAutoscaler"):
		converted.Object, err = through(object, autoscalerV2)
	}
	converted.SetGroupVersionKind(to)
	return converted, err
}

func through[From, To any](object *unstructured.Unstructured, convert func(*From) *To) (fields, error) {
	from := new(From)
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, from); err != nil {
		return nil, err
	}
	return runtime.DefaultUnstructuredConverter.ToUnstructured(convert(from))
}

func defaultAutoscaler(spec *v2.HorizontalPodAutoscalerSpec) {
	orSet(&spec.MinReplicas, 1)
	if len(spec.Metrics) == 0 {
		spec.Metrics = []v2.MetricSpec{cpuMetric(80)}
	}
	if spec.Behavior == nil {
		return
	}
	double := v2.HPAScalingPolicy{Type: v2.PercentScalingPolicy, Value: 100, PeriodSeconds: 15}
	up := defaultScaling(&spec.Behavior.ScaleUp, v2.HPAScalingPolicy{Type: v2.PodsScalingPolicy, Value: 4, PeriodSeconds: 15}, double)
	orSet(&up.StabilizationWindowSeconds, 0)
	defaultScaling(&spec.Behavior.ScaleDown, double)
}

func defaultScaling(field **v2.HPAScalingRules, policies ...v2.HPAScalingPolicy) *v2.HPAScalingRules {
	rules := orSet(field, v2.HPAScalingRules{})
	orSet(&rules.SelectPolicy, v2.MaxChangePolicySelect)
	if rules.Policies == nil {
		rules.Policies = policies
	}
	return rules
}

func cpuMetric(percent int32) v2.MetricSpec {
	return v2.MetricSpec{
		Type:     v2.ResourceMetricSourceType,
		Resource: &v2.ResourceMetricSource{Name: corev1.ResourceCPU, Target: target(&percent, nil, nil)},
	}
}

func isCPUMetric(m v2.MetricSpec) bool {
	return m.Resource != nil && m.Resource.Name == corev1.ResourceCPU && m.Resource.Target.AverageUtilization != nil
}

// What v1 has no field for, it carries in annotations.
const (
	metricsAnnotation  = "autoscaling.alpha.kubernetes.io/metrics"
	behaviorAnnotation = "autoscaling.alpha.kubernetes.io/behavior"
)

func autoscalerV2(in *v1.HorizontalPodAutoscaler) *v2.HorizontalPodAutoscaler {
	out := &v2.HorizontalPodAutoscaler{TypeMeta: in.TypeMeta, ObjectMeta: *in.ObjectMeta.DeepCopy(), Spec: v2.HorizontalPodAutoscalerSpec{
		ScaleTargetRef: v2.CrossVersionObjectReference(in.Spec.ScaleTargetRef),
		MinReplicas:    in.Spec.MinReplicas, MaxReplicas: in.Spec.MaxReplicas,
	}}
	out.Status.CurrentReplicas, out.Status.DesiredReplicas = in.Status.CurrentReplicas, in.Status.DesiredReplicas
	var others []v1.MetricSpec
	if json.Unmarshal([]byte(in.Annotations[metricsAnnotation]), &others) == nil {
		for _, m := range others {
			out.Spec.Metrics = append(out.Spec.Metrics, metricV2(m))
		}
	}
	ifSet(in.Spec.TargetCPUUtilizationPercentage, func(percent *int32) { out.Spec.Metrics = append(out.Spec.Metrics, cpuMetric(*percent)) })
	defaultAutoscaler(&out.Spec)
	if json.Unmarshal([]byte(in.Annotations[behaviorAnnotation]), &out.Spec.Behavior) != nil {
		out.Spec.Behavior = nil
	}
	delete(out.Annotations, metricsAnnotation)
	delete(out.Annotations, behaviorAnnotation)
	return out
}

func autoscalerV1(in *v2.HorizontalPodAutoscaler) *v1.HorizontalPodAutoscaler {
	out := &v1.HorizontalPodAutoscaler{TypeMeta: in.TypeMeta, ObjectMeta: *in.ObjectMeta.DeepCopy(), Spec: v1.HorizontalPodAutoscalerSpec{
		ScaleTargetRef: v1.CrossVersionObjectReference(in.Spec.ScaleTargetRef),
		MinReplicas:    in.Spec.MinReplicas, MaxReplicas: in.Spec.MaxReplicas,
	}}
	out.Status.CurrentReplicas, out.Status.DesiredReplicas = in.Status.CurrentReplicas, in.Status.DesiredReplicas
	if i := slices.IndexFunc(in.Spec.Metrics, isCPUMetric); i >= 0 {
		out.Spec.TargetCPUUtilizationPercentage = in.Spec.Metrics[i].Resource.Target.AverageUtilization
	}
	var others []v1.MetricSpec
	for _, m := range in.Spec.Metrics {
		if !isCPUMetric(m) {
			others = append(others, metricV1(m))
		}
	}
	if text, err := json.Marshal(others); err == nil && len(others) > 0 {
		set(&out.Annotations, metricsAnnotation, string(text))
	}
	if behavior := in.Spec.Behavior; behavior != nil {
		if text, err := json.Marshal(struct{ ScaleUp, ScaleDown *bareRules }{bare(behavior.ScaleUp), bare(behavior.ScaleDown)}); err == nil {
			set(&out.Annotations, behaviorAnnotation, string(text))
		}
	}
	return out
}

// bareRules is v2.HPAScalingRules as the annotation spells it: with Go's field names.
type bareRules struct {
	StabilizationWindowSeconds *int32
	SelectPolicy               *v2.ScalingPolicySelect
	Policies                   []barePolicy
	Tolerance                  *resource.Quantity
}

type barePolicy struct {
	Type                 v2.HPAScalingPolicyType
	Value, PeriodSeconds int32
}

func bare(rules *v2.HPAScalingRules) *bareRules {
	if rules == nil {
		return nil
	}
	out := &bareRules{StabilizationWindowSeconds: rules.StabilizationWindowSeconds, SelectPolicy: rules.SelectPolicy}
	for _, policy := range rules.Policies {
		out.Policies = append(out.Policies, barePolicy(policy))
	}
	return out
}

func target(utilization *int32, average, value *resource.Quantity) v2.MetricTarget {
	t := v2.MetricTarget{Type: v2.ValueMetricType, AverageUtilization: utilization, AverageValue: average, Value: value}
	if utilization != nil {
		t.Type = v2.UtilizationMetricType
	} else if average != nil {
		t.Type = v2.AverageValueMetricType
	}
	return t
}

func metricV2(in v1.MetricSpec) v2.MetricSpec {
	out := v2.MetricSpec{Type: v2.MetricSourceType(in.Type)}
	if m := in.Resource; m != nil {
		out.Resource = &v2.ResourceMetricSource{Name: m.Name, Target: target(m.TargetAverageUtilization, m.TargetAverageValue, nil)}
	}
	if m := in.ContainerResource; m != nil {
		out.ContainerResource = &v2.ContainerResourceMetricSource{
			Name: m.Name, Container: m.Container, Target: target(m.TargetAverageUtilization, m.TargetAverageValue, nil),
		}
	}
	if m := in.Pods; m != nil {
		out.Pods = &v2.PodsMetricSource{
			Metric: v2.MetricIdentifier{Name: m.MetricName, Selector: m.Selector},
			Target: target(nil, &m.TargetAverageValue, nil),
		}
	}
	if m := in.Object; m != nil {
		out.Object = &v2.ObjectMetricSource{
			DescribedObject: v2.CrossVersionObjectReference(m.Target), Metric: v2.MetricIdentifier{Name: m.MetricName, Selector: m.Selector},
			Target: target(nil, m.AverageValue, &m.TargetValue),
		}
	}
	if m := in.External; m != nil {
		out.External = &v2.ExternalMetricSource{
			Metric: v2.MetricIdentifier{Name: m.MetricName, Selector: m.MetricSelector},
			Target: target(nil, m.TargetAverageValue, m.TargetValue),
		}
	}
	return out
}

func metricV1(in v2.MetricSpec) v1.MetricSpec {
	out := v1.MetricSpec{Type: v1.MetricSourceType(in.Type)}
	orZero := func(q *resource.Quantity) resource.Quantity { return *cmp.Or(q, &resource.Quantity{}) }
	if m := in.Resource; m != nil {
		out.Resource = &v1.ResourceMetricSource{
			Name: m.Name, TargetAverageUtilization: m.Target.AverageUtilization, TargetAverageValue: m.Target.AverageValue,
		}
	}
	if m := in.ContainerResource; m != nil {
		out.ContainerResource = &v1.ContainerResourceMetricSource{
			Name: m.Name, Container: m.Container, TargetAverageUtilization: m.Target.AverageUtilization, TargetAverageValue: m.Target.AverageValue,
		}
	}
	if m := in.Pods; m != nil {
		out.Pods = &v1.PodsMetricSource{MetricName: m.Metric.Name, Selector: m.Metric.Selector, TargetAverageValue: orZero(m.Target.AverageValue)}
	}
	if m := in.Object; m != nil {
		out.Object = &v1.ObjectMetricSource{
			Target: v1.CrossVersionObjectReference(m.DescribedObject), MetricName: m.Metric.Name, Selector: m.Metric.Selector,
			TargetValue: orZero(m.Target.Value), AverageValue: m.Target.AverageValue,
		}
	}
	if m := in.External; m != nil {
		out.External = &v1.ExternalMetricSource{
			MetricName: m.Metric.Name, MetricSelector: m.Metric.Selector, TargetValue: m.Target.Value, TargetAverageValue: m.Target.AverageValue,
		}
	}
	return out
}
