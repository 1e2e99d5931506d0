package debugapi

import (
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"telltale/internal/base/lists"
	"telltale/internal/control/health"
	"telltale/internal/envoy/redact"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// Logs says which go into a report. Only a cluster has any to give, and an application's never go in.
type Logs struct {
	Since     time.Duration // 0 is no bound
	OfProxies bool          // as well as those of the control plane
}

const mostLogLines = 10_000

// HasLogs reports whether the control plane is in a cluster.
func (c Client) HasLogs() bool { return c.cluster != nil }

// logParts has the log of each replica, with that from before its last restart, and if asked those of the proxies that are pods.
func (c Client) logParts(ctx context.Context, report Report) (parts []part, err error) {
	if !c.HasLogs() {
		return nil, nil
	}
	add := func(file, namespace, pod string, options corev1.PodLogOptions) {
		options.TailLines = ptr.To[int64](mostLogLines)
		if since := report.Logs.Since; since > 0 && !options.Previous {
			options.SinceSeconds = ptr.To(max(int64(since.Seconds()), 1))
		}
		parts = append(parts, part{file, func() ([]byte, error) {
			ctx, cancel := context.WithTimeout(ctx, answerTime)
			defer cancel()
			log, err := c.cluster.CoreV1().Pods(namespace).GetLogs(pod, &options).Do(ctx).Raw()
			return []byte(redact.Text(string(log))), err
		}})
	}
	if report.Logs.OfProxies {
		pods := podsIn(report.Dump)
		for _, p := range lists.FirstOfEach(report.Proxies, health.Proxy.String) {
			if pods[p.String()] {
				add("proxies/"+url.PathEscape(p.String())+".log", p.Namespace, p.Name, corev1.PodLogOptions{Container: mesh.ProxyContainer})
			}
		}
	}
	replicas, err := c.install.pods(ctx, c.cluster)
	for _, pod := range replicas {
		container := pod.Spec.Containers[0].Name
		add(fmt.Sprintf("control-plane/%s.log", pod.Name), pod.Namespace, pod.Name, corev1.PodLogOptions{Container: container})
		hasRestarted := func(s corev1.ContainerStatus) bool { return s.Name == container && s.RestartCount > 0 }
		if slices.ContainsFunc(pod.Status.ContainerStatuses, hasRestarted) {
			previous := corev1.PodLogOptions{Container: container, Previous: true}
			add(fmt.Sprintf("control-plane/%s.previous.log", pod.Name), pod.Namespace, pod.Name, previous)
		}
	}
	return parts, err
}

// podsIn has the dump's pods by their names as proxies. A proxy that is none of them runs on a machine.
func podsIn(dump Dump) map[string]bool {
	pods := map[string]bool{}
	for _, item := range dump.Items {
		var o metav1.PartialObjectMetadata
		if json.Unmarshal(item, &o) == nil && o.Kind == resource.Pod {
			pods[health.ProxyName(o.Name, o.Namespace)] = true
		}
	}
	return pods
}
