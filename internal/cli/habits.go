package cli

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"telltale/internal/control/debugapi"
	"telltale/internal/model/implied"
	"telltale/internal/model/resource"
)

// This file has what the commands that istioctl's users type have in common.

// group is a command that only holds others. One that it lacks is an error, not a page of help.
func group(use, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	cmd.AddCommand(commands...)
	return cmd
}

// experimentalCommand has the commands that istioctl keeps under x.
func experimentalCommand() *cobra.Command {
	cmd := group("experimental", "describe, authz and precheck, where istioctl has them",
		describeCommand(), authzCommand(), precheckCommand(),
		equivalent("check-inject", "`telltale x describe pod` says whether a pod has a proxy, and `telltale check` why not"),
		equivalent("envoy-stats", "`telltale dashboard envoy POD` opens Envoy's admin pages, which have its stats"),
		equivalent("injector", "`kubectl get namespaces -L istio.io/rev,istio-injection` lists who injects where"),
		equivalent("internal-debug", "`telltale dump` prints the control plane's state"),
		equivalent("metrics", "`telltale dashboard grafana` opens the dashboards of Istio's metrics"),
		equivalent("proxy-status", "use `telltale proxy-status`"),
		equivalent("wait", "`telltale wait` returns once every proxy has its config"),
		equivalent("workload", "`telltale token` makes what a machine needs to join; see docs/guides/vm.md"))
	cmd.Aliases = []string{"x", "exp"}
	return cmd
}

// equivalents are istioctl's own commands that telltale lacks.
func equivalents() []*cobra.Command {
	const byHelm, oneCluster = "telltale is installed with Helm; see docs/guides/production.md", "telltale reads and serves one cluster"
	const noAmbient = "ambient mode is not built"
	return []*cobra.Command{
		equivalent("install", byHelm), equivalent("upgrade", byHelm), equivalent("uninstall", byHelm),
		equivalent("manifest", "`helm template` prints what the chart installs"),
		equivalent("verify-install", "`telltale wait --use-kube` returns once the mesh is in order"),
		equivalent("tag", "a namespace names the chart's revision in istio.io/rev, and there are no tags"),
		equivalent("admin", "the chart's logLevel, or serve's --log-level, sets the control plane's logging"),
		equivalent("create-remote-secret", oneCluster), equivalent("remote-clusters", oneCluster),
		equivalent("waypoint", noAmbient), equivalent("ztunnel-config", noAmbient),
	}
}

// addIstioctlInputFlags is addInputFlags for a command that reads a cluster unless it is given files.
func addIstioctlInputFlags(cmd *cobra.Command) *inputFlags {
	in := addInputFlags(cmd)
	cmd.Flags().BoolVarP(&in.cluster.usual, "use-kube", "k", false, "read the cluster that kubectl would use (default with no PATH)")
	in.addRevisionFlags(cmd)
	return in
}

func (in *inputFlags) addRevisionFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVarP(&in.controlPlane.Namespace, "istioNamespace", "i", "", "go by the mesh config of the control plane in this `namespace`")
	flags.StringVarP(&in.controlPlane.Revision, "revision", "r", "", "go by the mesh config of this `revision`")
}

// clusterUnless reads the cluster that kubectl would use if there are no paths, and --use-kube does not say otherwise.
func (in *inputFlags) clusterUnless(cmd *cobra.Command, paths []string) {
	if len(paths) == 0 && !cmd.Flags().Changed("use-kube") {
		in.cluster.usual = true
	}
	in.useRevision(cmd)
}

// useRevision has the cluster's mesh config read from the control plane chosen: one of telltale's, or else Istio's.
func (in *inputFlags) useRevision(cmd *cobra.Command) {
	f, chosen := &in.cluster, in.controlPlane
	if !f.given() || f.meshConfigMap.Name != "" || chosen == (implied.ControlPlane{}) {
		return
	}
	if _, err := f.useControlPlane(cmd, debugapi.Install{Revision: chosen.Revision, Namespace: chosen.Namespace}); err == nil {
		in.controlPlane = implied.ControlPlane{} // it is none of the installs of Istio that the files may have
		return
	}
	// If the cluster lacks this one too, or cannot be reached, the load says so.
	f.meshConfigMap.Namespace = cmp.Or(chosen.Namespace, resource.MeshConfigRef.Namespace)
	f.meshConfigMap.Name = strings.TrimSuffix("istio-"+cmp.Or(chosen.Revision, "default"), "-default")
}

// clusterUnlessServer is the same for a command with remoteFlags.
func clusterUnlessServer(cmd *cobra.Command) error {
	if flags := cmd.Flags(); !flags.Changed("server") && !flags.Changed("debug-token-file") && !flags.Changed("use-kube") {
		return flags.Set("use-kube", "true")
	}
	return nil
}

// withoutKind takes the type off a name such as deployment/cart.
func withoutKind(name string) string { return name[strings.LastIndex(name, "/")+1:] }

// equivalent is a command of istioctl's that telltale lacks. It says what to do in its place, and exits with 2.
func equivalent(name, advice string) *cobra.Command {
	return &cobra.Command{
		Use: name, Hidden: true, DisableFlagParsing: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return fmt.Errorf("there is no `%s`; %s", cmd.CommandPath(), advice)
		},
	}
}

// refusal is the error of a flag that cannot be honoured.
type refusal struct{ flag, advice string }

func (r refusal) Error() string { return fmt.Sprintf("there is no --%s; %s", r.flag, r.advice) }

// refuseFlags adds flags of istioctl's, each written NAME or NAME,SHORTHAND, that give an error with the advice.
func refuseFlags(cmd *cobra.Command, advice string, names ...string) {
	for _, written := range names {
		name, shorthand, _ := strings.Cut(written, ",")
		cmd.Flags().BoolFuncP(name, shorthand, "", func(string) error { return refusal{name, advice} })
		cobra.CheckErr(cmd.Flags().MarkHidden(name))
	}
	cmd.SetFlagErrorFunc(func(failed *cobra.Command, err error) error {
		if refused, is := errors.AsType[refusal](err); is {
			return refused // without the parser's words about a bad value
		}
		return failed.Root().FlagErrorFunc()(failed, err)
	})
}
