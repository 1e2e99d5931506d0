package cli

import (
	"github.com/spf13/cobra"

	"telltale/internal/analysis/survey"
)

func validateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "validate [-f PATH]... [PATH]...",
		Short:   "Report the objects that Istio or the API server would refuse",
		Long:    "Validate each object on its own, as istioctl validate does. `telltale check` does this too, and looks between objects.",
		Example: `  telltale validate -f routing.yaml`,
	}
	k := &checker{
		input: addInputFlags(cmd), output: outputFlag(cmd, "sarif", "junit", "github"),
		failOn: choiceFlag(cmd, "fail-on", "", "the mildest severity that makes the exit code 1", "error", "warning"),
		show:   &choice{value: "info"},
	}
	files := cmd.Flags().StringSliceP("filename", "f", nil, "a file or folder to validate, or - for standard input")
	cmd.RunE = func(cmd *cobra.Command, paths []string) error {
		input, err := k.input.load(cmd, append(paths, *files...))
		if err != nil {
			return err
		}
		report := survey.Validate(input.Targets)
		return k.print(cmd, input, report, counted(len(report.Objects), "object", "objects"), nil)
	}
	return cmd
}
