package cli

import (
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"telltale/internal/model/mesh"
)

// version is set by the linker in `make build`.
var version string

func newVersionCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "version", Short: "Print the version", Args: cobra.NoArgs}
	output := outputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		info := struct {
			Version      string `json:"version"`
			IstioVersion string `json:"istioVersion"`
			Go           string `json:"go"`
		}{version, mesh.DefaultIstioVersion, runtime.Version()}
		if build, ok := debug.ReadBuildInfo(); ok && version == "" {
			info.Version = build.Main.Version
		}
		if output.value == "json" {
			return printJSON(cmd.OutOrStdout(), info)
		}
		_, err := fmt.Fprintf(cmd.OutOrStdout(), "telltale %s (follows Istio %s, built with %s)\n", info.Version, info.IstioVersion, info.Go)
		return err
	}
	return cmd
}
