package cli

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"telltale/internal/control/debugapi"
	"telltale/internal/model/implied"
	"telltale/internal/model/inject"
	"telltale/internal/model/resource"
)

// kubeInjectCommand is inject with the flags that istioctl users type.
func kubeInjectCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "kube-inject -f FILE",
		Short: "Run inject, with the flags of istioctl kube-inject",
		Long: "Print manifests with a proxy added to each workload. Without --proxy-image, it reads the cluster that kubectl would use,\n" +
			"and injects as the control plane there does.",
		Example: "  telltale kube-inject -f app.yaml | kubectl apply -f -",
		Args:    cobra.NoArgs,
	}
	var install installFlags
	install.add(cmd)
	input, flags := addMeshFlags(cmd), cmd.Flags()
	files := flags.StringSliceP("filename", "f", nil, "a file or folder to inject, or - for standard input")
	output := flags.StringP("output", "o", "", "the `file` to write, in place of standard output")
	flags.StringVar(&input.meshConfig, "meshConfigFile", "", "--mesh-config")
	refuseFlags(cmd, "telltale has no injection templates; give --proxy-image, --proxy-resources, --cni and --native-sidecars",
		"injectConfigFile", "valuesFile", "operatorFileName", "injectConfigMapName")
	refuseFlags(cmd, "--revision and --system-namespace choose the cluster's control plane, and --mesh-configmap its mesh config",
		"istioNamespace,i", "webhookConfig", "meshConfigMapName")
	cobra.CheckErr(cmd.MarkFlagRequired("filename"))
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		options, err := install.resolve()
		if err == nil && options.Image == "" {
			options, err = installedInjector(cmd, &input.cluster, options)
		}
		if err != nil {
			return err
		}
		documents, err := input.injected(cmd, *files, options)
		if err != nil {
			return err
		}
		if *output == "" || *output == "-" {
			return printManifests(cmd.OutOrStdout(), documents, "yaml")
		}
		var text bytes.Buffer
		if err := printManifests(&text, documents, "yaml"); err != nil {
			return err
		}
		return os.WriteFile(*output, text.Bytes(), 0o600)
	}
	return cmd
}

// installedInjector returns the options of the cluster's control plane, under any that were given, and has its mesh config read.
func installedInjector(cmd *cobra.Command, cluster *clusterFlags, given inject.Options) (inject.Options, error) {
	var wanted debugapi.Install
	changed := cmd.Flags().Changed
	if changed("revision") {
		wanted.Revision = given.Revision
	}
	if changed("system-namespace") {
		wanted.Namespace = given.Namespace
	}
	cluster.usual = true
	pod, err := cluster.useControlPlane(cmd, wanted)
	if err != nil {
		return given, fmt.Errorf("give --proxy-image, or a cluster that has telltale: %w", err)
	}
	installed := implied.InjectorOf([]*resource.Object{resource.FromAPI(resource.Pod, pod)})
	if installed.ImageAssumed {
		return given, errors.New("the cluster's control plane injects no pods; give --proxy-image")
	}
	options := installed.Options
	options.Address = cmp.Or(serveFlag(pod, "discovery-address"), options.Address)
	if changed("discovery-address") {
		options.Address = given.Address
	}
	if changed("native-sidecars") {
		options.Native = given.Native
	}
	if changed("cni") {
		options.CNI = given.CNI
	}
	if changed("proxy-resources") {
		options.Resources = given.Resources
	}
	return options, nil
}
