package admission

import (
	"maps"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"telltale/internal/base/lists"
)

// Blame says which part of a pod is at fault. It is found by sending the pod again with parts left out.
type Blame struct {
	// Containers are those with which alone the pod fails. There are none if it fails without any.
	Containers []string
	// Injected is set if the pod would not fail without its proxy.
	Injected bool
	// Assumed is what the input does not show of the injector, if the failure may depend on it.
	Assumed Assumption
}

// Assumption is something about the injector that was not known.
type Assumption string

// The assumptions. Each is fit to show.
const (
	AssumedImage   Assumption = "the proxy's image is assumed; --proxy-image names the real one"
	AssumedInstall Assumption = "the input has no control plane, so its defaults are assumed; --cni says that there is a CNI plugin"
)

// container is one of a pod's.
type container struct {
	list, name string
	fields     map[string]any
}

var containerLists = []string{"initContainers", "containers"}

func containersOf(pod *unstructured.Unstructured) (all []container) {
	spec, _ := pod.Object["spec"].(map[string]any)
	for _, list := range containerLists {
		items, _ := spec[list].([]any)
		for _, item := range items {
			fields, _ := item.(map[string]any)
			name, _ := fields["name"].(string)
			all = append(all, container{list, name, fields})
		}
	}
	return all
}

func (f Failure) sameAs(other Failure) bool {
	return f.Policy == other.Policy && f.Binding == other.Binding && f.Cause == other.Cause && f.At == other.At
}

// trial gives the failures of a variant of the pod, when they are first asked for.
type trial func() []Failure

func (t trial) fails(f Failure) bool { return slices.ContainsFunc(t(), f.sameAs) }

// withContainers validates the pod with other containers. A list that it had stays, though empty, so that reading it is no error.
func (w *watch) withContainers(containers ...container) trial {
	return sync.OnceValue(func() []Failure {
		pod := &unstructured.Unstructured{Object: maps.Clone(w.object.Object)}
		spec, _ := pod.Object["spec"].(map[string]any)
		spec = maps.Clone(spec)
		for _, list := range containerLists {
			if spec[list] != nil {
				kept := lists.Filter(containers, func(c container) bool { return c.list == list })
				spec[list] = lists.Map(kept, func(c container) any { return c.fields })
			}
		}
		pod.Object["spec"] = spec
		again, _ := w.cluster.begin(Request{Object: w.request.Object, User: w.request.User, Groups: w.request.Groups}) // as it did before
		again.validate(pod, nil)
		return again.Failures
	})
}

// withOwnImage gives the injected containers the image of the application, which the policy evidently allows.
func (w *watch) withOwnImage() trial {
	all := containersOf(w.object)
	own := slices.IndexFunc(all, func(c container) bool { return !slices.Contains(w.Injected, c.name) })
	for i, c := range all {
		if own >= 0 && slices.Contains(w.Injected, c.name) {
			all[i].fields = maps.Clone(c.fields)
			all[i].fields["image"] = all[own].fields["image"]
		}
	}
	return w.withContainers(all...)
}

// blame fills in the Blame of a new pod's failures.
func (w *watch) blame() {
	if !w.request.Follow || !w.createsPod() || len(w.Failures) == 0 {
		return
	}
	containers, bare, ownImage := containersOf(w.object), w.withContainers(), w.withOwnImage()
	alone := lists.Map(containers, func(c container) trial { return w.withContainers(c) })
	uninjected := trial(sync.OnceValue(func() []Failure {
		return w.cluster.run(Request{Object: w.request.Object, User: w.request.User, Groups: w.request.Groups, uninjected: true}).Failures
	}))
	for i, f := range w.Failures {
		if len(f.Actions) == 0 || f.Cause == Misconfigured {
			continue
		}
		blame := &w.Failures[i].Blame
		for j, c := range containers {
			if !bare.fails(f) && alone[j].fails(f) {
				blame.Containers = append(blame.Containers, c.name)
			}
		}
		if blame.Injected = len(w.Injected) > 0 && !uninjected.fails(f); !blame.Injected {
			continue
		}
		pod, _ := w.typed(w.object).(*corev1.Pod) // it has been injected, so it is one
		if install := w.cluster.injectorFor(pod); install.ImageAssumed && !w.namesProxyImage() && !ownImage.fails(f) {
			blame.Assumed = AssumedImage
		} else if install.Assumed {
			blame.Assumed = AssumedInstall
		}
		w.Notes = lists.Unique(append(w.Notes, blame.notes()...))
	}
}

func (w *watch) namesProxyImage() bool {
	return w.object.GetAnnotations()["sidecar.istio.io/proxyImage"] != ""
}
