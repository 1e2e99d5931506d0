package admission

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/base/memo"
	"telltale/internal/model/implied"
	"telltale/internal/model/inject"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// injector is the mesh's mutating webhook, as the input installs it.
type injector struct {
	implied.Injector
	mesh *memo.Ctx
	// revisions has each control plane, if there are several. The one that answers to istio-injection is also under "".
	revisions map[string]implied.Injector
}

func (c *Cluster) readInjector() *injector {
	objects := implied.Objects(slices.SortedFunc(maps.Values(c.objects), func(a, b *resource.Object) int { return a.Compare(b.Ref) }))
	graph, install := memo.NewGraph(), implied.InjectorOf(objects)
	mesh.NewStore(graph, mesh.Options{}).Apply(resource.Batch{Upserts: lists.Filter(objects, func(o *resource.Object) bool {
		return !o.Invalid && (o.Kind == resource.Namespace || o.Kind == resource.ProxyConfig || o.Ref == resource.MeshConfigRef)
	})})
	in := &injector{c.withFlags(install), graph.Read(), map[string]implied.Injector{}}
	if several := implied.InjectorsByRevision(objects); len(several) > 1 {
		for revision, own := range several {
			in.revisions[revision] = c.withFlags(own)
		}
		if own, found := in.revisions[implied.DefaultRevision(objects)]; found {
			in.revisions[""] = own
		}
	}
	return in
}

func (c *Cluster) withFlags(install implied.Injector) implied.Injector {
	if image := c.options.ProxyImage; image != "" {
		install.Image, install.ImageAssumed = image, false
	}
	if c.options.CNI {
		install.CNI, install.Assumed = true, false
	}
	return install
}

// injectorFor returns the control plane that the pod's namespace, or else the pod, asks for. istio-injection overrides a revision.
func (c *Cluster) injectorFor(pod *corev1.Pod) implied.Injector {
	labels := c.namespaceOf(pod).Labels
	revision := cmp.Or(labels[mesh.RevisionLabel], pod.Labels[mesh.RevisionLabel])
	if labels[mesh.NamespaceInjectLabel] != "" {
		revision = ""
	}
	if own, ok := c.injector().revisions[revision]; ok {
		return own
	}
	return c.injector().Injector
}

func (c *Cluster) namespaceOf(pod *corev1.Pod) *resource.Object {
	return cmp.Or(c.objects[finding.Ref{Kind: resource.Namespace, Name: pod.Namespace}], &resource.Object{})
}

// wouldInject reports whether the pod that a Pod or a template describes gets a proxy. A missing Namespace has no labels.
func (c *Cluster) wouldInject(pod *corev1.Pod) bool {
	if pod == nil || c.options.ValidatingOnly {
		return false
	}
	// Most pods of a cluster with no mesh are settled here, without reading the injector.
	namespace := c.namespaceOf(pod)
	labels := namespace.Labels[mesh.NamespaceInjectLabel] + namespace.Labels[mesh.RevisionLabel] +
		pod.Labels[mesh.InjectLabel] + pod.Labels[mesh.RevisionLabel]
	return labels != "" && mesh.InjectionOf(c.injector().mesh, pod) == mesh.Injected
}

func (w *watch) createsPod() bool {
	return w.operation == Create && w.Subresource == "" && w.resource.GroupResource() == corev1.Resource("pods")
}

// mayInject goes by the pod as it is sent. A mutating policy may yet change its labels.
func (w *watch) mayInject() bool {
	return w.createsPod() && !w.request.uninjected && w.cluster.wouldInject(mesh.PodOf(w.request.Object))
}

// inject changes the object in place. A pod with a uid is from a dump, and has had its turn.
func (w *watch) inject(object *unstructured.Unstructured) error {
	if !w.createsPod() || w.request.uninjected || object.GetUID() != "" {
		return nil
	}
	pod, _ := w.typed(object).(*corev1.Pod)
	if !w.cluster.wouldInject(pod) {
		return nil
	}
	in, before := w.cluster.injector(), containersOf(object)
	result, err := inject.Pod(in.mesh, pod, w.cluster.injectorFor(pod).Options)
	if err == nil && result.Skipped != "" {
		return nil
	} else if err == nil {
		err = applyPatch(object, result.Patch)
	}
	if err != nil {
		w.Failures = append(w.Failures, Failure{Cause: Injection, Message: err.Error(), Actions: denies})
		return apierrors.NewBadRequest("the injection webhook denied the request: " + err.Error())
	}
	for _, c := range containersOf(object) {
		if c.name == mesh.ProxyContainer || !slices.ContainsFunc(before, func(own container) bool { return own.name == c.name }) {
			w.Injected = append(w.Injected, c.name)
		}
	}
	return nil
}

func applyPatch(object *unstructured.Unstructured, patch inject.Patch) error {
	text, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	decoded, err := jsonpatch.DecodePatch(text)
	if err != nil {
		return err
	}
	document, err := object.MarshalJSON()
	if err != nil {
		return err
	}
	if document, err = decoded.Apply(document); err != nil {
		return err
	}
	return object.UnmarshalJSON(document)
}
