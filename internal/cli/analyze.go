package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"
)

// analyzeCommand is check with the flags that istioctl users type.
func analyzeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "analyze [-f PATH]... [PATH]...",
		Short:   "Run check, with the flags of istioctl analyze",
		Example: `  telltale analyze --use-kube=false -A --failure-threshold Warning manifests/`,
	}
	k, flags := newChecker(cmd), cmd.Flags()
	k.output.Allow("log")
	files := flags.StringSliceP("filename", "f", nil, "a file or folder to check, or - for standard input")
	thresholds := map[string]*string{
		"fail-on": flags.String("failure-threshold", "", "--fail-on, as Error, Warning or Info"),
		"show":    flags.String("output-threshold", "", "--show, as Error, Warning or Info"),
	}
	everywhere := flags.BoolP("all-namespaces", "A", false, "report on every namespace, even with -n")
	flags.BoolP("recursive", "R", false, "accepted; folders are always read to any depth")
	flags.Bool("ignore-unknown", false, "accepted; kinds that are not known are never an error")
	flags.BoolVar(&k.input.cluster.usual, "use-kube", false, "also read the cluster that kubectl would use")
	flags.StringVar(&k.input.meshConfig, "meshConfigFile", "", "--mesh-config")
	cmd.RunE = func(cmd *cobra.Command, paths []string) error {
		for name, value := range thresholds {
			if *value == "" {
				continue
			}
			if err := flags.Set(name, strings.ToLower(*value)); err != nil {
				return fmt.Errorf("threshold: %w", err)
			}
		}
		if flags.Changed("namespace") && !*everywhere {
			k.only = k.input.namespace
		}
		if k.output.value == "log" {
			k.output.value = "text"
		}
		return k.run(cmd, append(paths, *files...))
	}
	return cmd
}
