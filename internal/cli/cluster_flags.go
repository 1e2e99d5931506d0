package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation"

	"telltale/internal/admission"
	"telltale/internal/admission/apis"
	"telltale/internal/analysis/diff"
	"telltale/internal/analysis/livepolicy"
	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/control/debugapi"
	"telltale/internal/model/resource"
	"telltale/internal/source/kube"
	"telltale/internal/source/target"
)

// clusterFlags name a Kubernetes cluster. No command reaches one unless it is asked to.
type clusterFlags struct {
	kubeconfig, context string
	meshConfigMap       objectName
	// usual asks for the cluster that kubectl would use.
	usual bool
	// forbidden are the kinds that the first load to lack any had to leave out.
	forbidden []string
}

func (f *clusterFlags) add(cmd *cobra.Command) {
	f.addConnection(cmd)
	f.meshConfigMap.Kind = resource.ConfigMap
	cmd.Flags().Var(&f.meshConfigMap, "mesh-configmap",
		"the cluster's ConfigMap of mesh config (default istio-system/istio; for an offline command, else the chart's)")
}

func (f *clusterFlags) addConnection(cmd *cobra.Command) {
	cmd.Flags().StringVarP(&f.kubeconfig, "kubeconfig", "c", "", "read the cluster of this kubeconfig `file`")
	cmd.Flags().StringVar(&f.context, "context", "", "read the cluster of this kubeconfig context")
}

func (f *clusterFlags) given() bool { return f.kubeconfig != "" || f.context != "" || f.usual }

// whole reports whether all of a cluster has been read, so that what is missing does not exist.
func (f *clusterFlags) whole() bool { return f.given() && f.forbidden == nil }

func (f *clusterFlags) connect() (*kube.Client, error) { return kube.Connect(f.kubeconfig, f.context) }

// reader returns the function that reads the cluster's objects, or nil if no cluster is named.
func (f *clusterFlags) reader(cmd *cobra.Command) (func() ([]*resource.Object, error), error) {
	if !f.given() {
		if f.meshConfigMap.Name != "" {
			return nil, errors.New("--mesh-configmap needs --kubeconfig or --context")
		}
		return nil, nil
	}
	return func() ([]*resource.Object, error) {
		return f.read(cmd, func(client *kube.Client) (kube.Snapshot, error) {
			if err := f.findMeshConfig(cmd, client); err != nil {
				return kube.Snapshot{}, err
			}
			return kube.Load(cmd.Context(), client, f.meshConfigMap.Ref)
		})
	}, nil
}

// findMeshConfig falls back on istiod's, and then on the chart's. It says which it took, unless there was only istiod's.
func (f *clusterFlags) findMeshConfig(cmd *cobra.Command, client *kube.Client) error {
	if f.meshConfigMap.Name != "" {
		return client.CheckMeshConfigMap(cmd.Context(), f.meshConfigMap.Ref)
	}
	all := client.MeshConfigMaps(cmd.Context())
	if len(all) == 0 {
		return nil
	}
	if f.meshConfigMap.Ref = all[0]; len(all) > 1 {
		cmd.PrintErrf("warning: the mesh config is %s, but there is also %s; choose with --mesh-configmap\n", all[0], all[1])
	} else if all[0] != resource.MeshConfigRef {
		cmd.PrintErrln("note: the mesh config is", all[0])
	}
	return nil
}

// useControlPlane returns a pod of one of telltale's installations, and has its mesh config read unless another is named.
func (f *clusterFlags) useControlPlane(cmd *cobra.Command, wanted debugapi.Install) (*corev1.Pod, error) {
	client, err := f.connect()
	if err != nil {
		return nil, err
	}
	pod, err := debugapi.ControlPlanePod(cmd.Context(), client, wanted)
	if err == nil && f.meshConfigMap.Name == "" && serveFlag(pod, "mesh-configmap") != "" {
		err = f.meshConfigMap.Set(serveFlag(pod, "mesh-configmap"))
	}
	return pod, err
}

// serveFlag returns the value that the chart gives a flag of the control plane's, or "".
func serveFlag(pod *corev1.Pod, name string) string {
	for _, container := range pod.Spec.Containers {
		for _, arg := range container.Args {
			if value, found := strings.CutPrefix(arg, "--"+name+"="); found {
				return value
			}
		}
	}
	return ""
}

// policies returns what the cluster, if one is named, would consult to admit the local objects.
func (f *clusterFlags) policies(cmd *cobra.Command, local []*resource.Object) ([]*resource.Object, error) {
	if !f.given() {
		return nil, nil
	}
	return f.read(cmd, func(client *kube.Client) (kube.Snapshot, error) { return livepolicy.Load(cmd.Context(), client, local) })
}

// policiesOver is policies for check, which goes on without them if it must.
func (f *clusterFlags) policiesOver(cmd *cobra.Command, targets []*target.Target) ([]*resource.Object, error) {
	var local []*resource.Object
	for _, t := range targets {
		local = append(local, lists.Filter(t.Upserts, func(o *resource.Object) bool { return o.Source != nil && !o.IsImplied() })...)
	}
	// No stored version is needed, so one object of each kind is enough to have its CRD read.
	ofEachKind := lists.FirstOfEach(local, func(o *resource.Object) string { return o.APIVersion + " " + o.Kind })
	apart := clusterFlags{kubeconfig: f.kubeconfig, context: f.context, usual: f.usual} // the mesh is whole, whatever is forbidden here
	stored, err := apart.policies(cmd, append(ofEachKind, lists.Filter(local, admission.Judges)...))
	if apierrors.IsForbidden(err) {
		cmd.PrintErrln("warning: you may not read the cluster's admission policies or their params, so they are not applied")
		return nil, nil
	}
	return stored, err
}

// admissionReader is how diff reads what the cluster's policies consult, and what they judge.
func (f *clusterFlags) admissionReader(cmd *cobra.Command) diff.Live {
	return diff.Live{
		Policies: func(local []*resource.Object) ([]*resource.Object, error) {
			stored, err := f.policies(cmd, local)
			if apierrors.IsForbidden(err) {
				cmd.PrintErrln("warning: you may not read the cluster's admission policies, so admission is not compared")
			}
			return stored, err
		},
		Objects: func(wanted func(*apis.Resource) bool) ([]*resource.Object, error) {
			return f.read(cmd, func(client *kube.Client) (kube.Snapshot, error) {
				return livepolicy.List(cmd.Context(), client, wanted)
			})
		},
	}
}

func (f *clusterFlags) read(cmd *cobra.Command, load func(*kube.Client) (kube.Snapshot, error)) ([]*resource.Object, error) {
	client, err := f.connect()
	if err != nil {
		return nil, err
	}
	snapshot, err := load(client)
	if err == nil && len(snapshot.Forbidden) > 0 && f.forbidden == nil {
		f.forbidden = snapshot.Forbidden
		cmd.PrintErrln("warning: you may not read these kinds, so the answer leaves them out:", strings.Join(snapshot.Forbidden, ", "))
	}
	return snapshot.Objects, err
}

// objectName is a flag that takes NAMESPACE/NAME.
type objectName struct{ finding.Ref }

func (o *objectName) Type() string { return "NAMESPACE/NAME" }

func (o *objectName) String() string { return strings.Trim(o.Namespace+"/"+o.Name, "/") }

func (o *objectName) Set(text string) error {
	o.Namespace, o.Name, _ = strings.Cut(text, "/")
	if len(validation.IsDNS1123Label(o.Namespace))+len(validation.IsDNS1123Subdomain(o.Name)) > 0 {
		return fmt.Errorf("must be %s", o.Type())
	}
	return nil
}
