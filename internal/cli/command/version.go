package command

import (
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"telltale/internal/protocol/proxyconfig"
)

// Version is set by the linker in `make build`.
var Version string

func versionCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "version", Short: "Print the version", Args: cobra.NoArgs}
	var output string
	OutputVar(cmd, &output)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		info := struct {
			Version      string `json:"version"`
			IstioVersion string `json:"istioVersion"`
			Go           string `json:"go"`
		}{Version, proxyconfig.IstioVersion, runtime.Version()}
		if build, ok := debug.ReadBuildInfo(); ok && Version == "" {
			info.Version = build.Main.Version
		}
		if output == "json" {
			return PrintJSON(cmd.OutOrStdout(), info)
		}
		const line = "telltale %s (follows Istio %s, built with %s)\n"
		_, err := fmt.Fprintf(cmd.OutOrStdout(), line, info.Version, info.IstioVersion, info.Go)
		return err
	}
	return cmd
}
