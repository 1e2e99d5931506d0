package cli

import (
	"fmt"
	"strings"
	"time"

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
	k.output.Allow("yaml")
	list := flags.BoolP("list-analyzers", "L", false, "list the codes of the findings, and check nothing")
	k.input.addRevisionFlags(cmd)
	flags.Duration("timeout", time.Minute, "accepted; the analysis always runs to its end")
	refuseFlags(cmd, "every rule runs; --suppress hides a code, and -L lists them", "analyzer")
	refuseFlags(cmd, "telltale reads one cluster; run it once for each, with --context", "remote-contexts")
	flags.Bool("color", true, "accepted; NO_COLOR turns colour off")
	flags.BoolP("verbose", "v", false, "accepted; the summary always says what was checked")
	files := flags.StringSliceP("filename", "f", nil, "a file or folder to check, or - for standard input")
	thresholds := map[string]*string{
		"fail-on": flags.String("failure-threshold", "", "--fail-on, as Error, Warning or Info"),
		"show":    flags.String("output-threshold", "", "--show, as Error, Warning or Info"),
	}
	everywhere := flags.BoolP("all-namespaces", "A", false, "report on every namespace, even with -n")
	flags.BoolP("recursive", "R", false, "accepted; folders are always read to any depth")
	flags.Bool("ignore-unknown", false, "accepted; kinds that are not known are never an error")
	flags.BoolVarP(&k.input.cluster.usual, "use-kube", "k", false,
		"also read the cluster that kubectl would use (default if there is no PATH)")
	flags.StringVar(&k.input.meshConfig, "meshConfigFile", "", "--mesh-config")
	cmd.RunE = func(cmd *cobra.Command, paths []string) error {
		if *list {
			return listCodes(cmd.OutOrStdout(), sortedCatalogue())
		}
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
		paths = append(paths, *files...)
		k.input.clusterUnless(cmd, paths)
		return k.run(cmd, paths)
	}
	return cmd
}
