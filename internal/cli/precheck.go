package cli

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"telltale/internal/admission/lint"
	"telltale/internal/analysis/check"
	"telltale/internal/analysis/precheck"
	"telltale/internal/analysis/survey"
	"telltale/internal/base/display"
	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/model/implied"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
	"telltale/internal/source/settings"
)

func precheckCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "precheck [--use-kube] [PATH...]",
		Short: "Say which namespaces can move from Istio, and what would differ",
		Long: `Say, for each namespace of a cluster or a repo, whether it can move from Istio to telltale. It only reads.

  ready    nothing that it uses would change
  differs  it can move, and something would behave differently (a warning)
  blocked  something that it uses would be lost or refused (an error)

The exit code is 1 if a finding is as bad as --fail-on, and 2 if there was nothing to check.`,
		Example: "  telltale precheck --use-kube\n  telltale precheck --in shop --fail-on warning manifests/",
	}
	input, output, flags := addIstioctlInputFlags(cmd), outputFlag(cmd, "yaml"), cmd.Flags()
	refuseFlags(cmd, "this checks a move to telltale, and not an upgrade of Istio", "from-version", "skip-controlplane")
	cobra.CheckErr(flags.MarkHidden("proxy-build")) // a moved pod always runs stock Envoy
	failOn := choiceFlag(cmd, "fail-on", "", "the mildest severity that makes the exit code 1", "error", "warning")
	only := flags.StringSlice("in", nil, "report only on these `namespaces`")
	accept := flags.StringArrayP("suppress", "S", nil, "accept a `CODE`, or CODE='KIND NAMESPACE/NAME' with * as a wildcard")
	cmd.RunE = func(cmd *cobra.Command, paths []string) (err error) {
		input.clusterUnless(cmd, paths)
		if len(paths) == 0 && len(*only) == 0 && flags.Changed("namespace") { // as for istioctl; with files, -n is for the objects in them
			*only = []string{input.namespace}
		}
		var options precheck.Options
		if options.Accept, err = survey.Suppressions(*accept, settings.File{}); err != nil {
			return err
		}
		loaded, err := input.load(cmd, paths)
		if err != nil {
			return err
		}
		if options.Cluster, err = input.cluster.forPrecheck(cmd); err != nil {
			return err
		}
		options.Check = check.Options{Mesh: input.options(), Complete: input.isComplete(), Policies: new(lint.Memory)}
		var reports []precheck.Report
		for _, t := range loaded.Targets {
			reports = append(reports, precheck.Run(t, options))
		}
		if survey.Plain(loaded.Targets) {
			reports[0].Target = ""
		}
		if reports, err = narrowed(reports, *only); err != nil {
			return err
		}
		if output.value != "text" {
			err = printStructured(cmd.OutOrStdout(), map[string][]precheck.Report{"targets": reports}, output.value)
		} else {
			err = printPrechecks(cmd, reports, loaded.Remarks)
		}
		fails := func(r precheck.Report) bool { return finding.Count(r.Findings(), finding.Severity(failOn.value)) > 0 }
		if err == nil && slices.ContainsFunc(reports, fails) {
			return errProblem
		}
		return err
	}
	return cmd
}

// forPrecheck returns what a load of the cluster has left out, or nil if no cluster is named.
func (f *clusterFlags) forPrecheck(cmd *cobra.Command) (*precheck.Cluster, error) {
	if !f.given() {
		return nil, nil
	}
	client, err := f.connect()
	if err != nil {
		return nil, err
	}
	cluster := &precheck.Cluster{Forbidden: slices.Clone(f.forbidden)}
	for _, kind := range []struct {
		name string
		at   schema.GroupVersionResource
		// Only the objects with these labels, and with names that begin so, are wanted.
		selector, prefix string
	}{
		{resource.ConfigMap, corev1.SchemeGroupVersion.WithResource("configmaps"), mesh.RevisionLabel, implied.InjectorConfigMap},
		{resource.Secret, corev1.SchemeGroupVersion.WithResource("secrets"), precheck.MultiClusterLabel, ""},
		{"Ingress", networkingv1.SchemeGroupVersion.WithResource("ingresses"), "", ""},
	} {
		list, err := client.Dynamic.Resource(kind.at).List(cmd.Context(), metav1.ListOptions{LabelSelector: kind.selector})
		if apierrors.IsForbidden(err) {
			cluster.Forbidden = append(cluster.Forbidden, kind.name)
			continue
		} else if err != nil {
			return nil, err
		}
		for _, item := range list.Items {
			if !strings.HasPrefix(item.GetName(), kind.prefix) {
				continue
			}
			document, err := item.MarshalJSON()
			if err != nil {
				return nil, err
			}
			o, err := resource.FromJSON(document, resource.Options{})
			if err != nil {
				return nil, err
			}
			cluster.Unwatched = append(cluster.Unwatched, o)
		}
	}
	return cluster, nil
}

// narrowed keeps the namespaces named, and the targets that have one. A misspelt name would otherwise pass for ever.
func narrowed(reports []precheck.Report, only []string) ([]precheck.Report, error) {
	if len(only) == 0 {
		return reports, nil
	}
	missing := slices.Clone(only)
	isNamed := func(n precheck.Namespace) bool { return slices.Contains(only, n.Name) }
	for i := range reports {
		reports[i].Namespaces = lists.Filter(reports[i].Namespaces, isNamed)
		for _, n := range reports[i].Namespaces {
			missing = slices.DeleteFunc(missing, func(name string) bool { return name == n.Name })
		}
	}
	if len(missing) > 0 {
		return nil, fmt.Errorf("--in: the namespace %q has no proxy and none of the mesh's objects", missing[0])
	}
	return lists.Filter(reports, func(r precheck.Report) bool { return len(r.Namespaces) > 0 }), nil
}

func printPrechecks(cmd *cobra.Command, reports []precheck.Report, remarks []string) error {
	for _, r := range reports {
		if err := printPrecheck(cmd.OutOrStdout(), r); err != nil {
			return err
		}
		if !r.IstiodShown { // for a cluster there is a finding too
			cmd.PrintErrln("note: the input does not show istiod, so its flags and templates are not judged")
		}
		if r.LeftToCheck > 0 {
			cmd.PrintErrf("note: `telltale check` reports %s that a move does not change\n", counted(r.LeftToCheck, "problem", "problems"))
		}
		if r.Accepted > 0 {
			cmd.PrintErrf("note: %d suppressed\n", r.Accepted)
		}
	}
	for _, remark := range remarks {
		cmd.PrintErrln("note: " + display.Line(remark))
	}
	for _, difference := range reports[0].Everywhere {
		cmd.PrintErrln("note: in every namespace, " + difference)
	}
	return nil
}

func printPrecheck(w io.Writer, r precheck.Report) error {
	if r.Target != "" {
		if _, err := fmt.Fprintf(w, "target %s:\n", display.Line(r.Target)); err != nil {
			return err
		}
	}
	if err := r.WriteFindings(w); err != nil {
		return err
	}
	if len(r.Namespaces) == 0 {
		_, err := fmt.Fprintln(w, "no namespace has a proxy or any of the mesh's objects")
		return err
	}
	rows := [][]string{{"NAMESPACE", "WORKLOADS", "VERDICT", "FINDINGS"}}
	for _, n := range r.Namespaces {
		summary := finding.Summary(slices.Concat(r.MeshWide, n.Findings))
		rows = append(rows, []string{n.Name, strconv.Itoa(n.Workloads), string(n.Verdict), summary})
	}
	return printRows(w, rows)
}
