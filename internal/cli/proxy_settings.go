package cli

import (
	"strings"

	"github.com/spf13/cobra"

	"telltale/internal/analysis/render"
	"telltale/internal/base/display"
	"telltale/internal/base/memo"
	"telltale/internal/model/mesh"
)

func proxySettingsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "proxy-settings --proxy NAME.NAMESPACE PATH...",
		Short: "Show the ProxyConfig that a proxy starts with, and where each value comes from",
		Long: "Show the ProxyConfig that a proxy starts with, and where each value comes from. From strongest to weakest:\n" +
			"a ProxyConfig that selects the workload, its proxy.istio.io/config annotation, the namespace's ProxyConfig,\n" +
			"the root namespace's, the mesh config's defaultConfig, and the built-in defaults.",
		Example: "  telltale proxy-settings --proxy ingress.shop examples/shop",
	}
	input, output := addInputFlags(cmd), outputFlag(cmd)
	name := cmd.Flags().String("proxy", "", "the pod, Deployment or WorkloadEntry, as `NAME.NAMESPACE`")
	cobra.CheckErr(cmd.MarkFlagRequired("proxy"))
	cmd.RunE = func(cmd *cobra.Command, paths []string) error {
		e, clean, err := input.loadMesh(cmd, paths, *name)
		if err != nil {
			return err
		}
		var settings []render.Setting
		var problems []string
		e.Read(func(c *memo.Ctx) {
			var p *mesh.Proxy
			if p, err = input.proxyNamed(c, *name); err == nil {
				settings, problems, err = render.Settings(c, p)
			}
		})
		if err != nil {
			return err
		}
		if err := printSettings(cmd, settings, output.value); err != nil {
			return err
		}
		for _, problem := range problems {
			cmd.PrintErrln(display.Line(problem))
		}
		if !clean || len(problems) > 0 {
			return errProblem
		}
		return nil
	}
	return cmd
}

func printSettings(cmd *cobra.Command, settings []render.Setting, format string) error {
	if format == "json" {
		return printJSON(cmd.OutOrStdout(), struct {
			Settings []render.Setting `json:"settings"`
		}{settings})
	}
	rows := [][]string{{"SETTING", "VALUE", "FROM", "AT", "OVERRIDES"}}
	for _, setting := range settings {
		var at string
		if setting.Position != nil {
			at = setting.String()
		}
		var hidden []string
		for _, value := range setting.Overrides {
			hidden = append(hidden, value.Text()+" ("+value.Layer+")")
		}
		rows = append(rows, []string{setting.Name, setting.Text(), setting.Layer, at, strings.Join(hidden, ", ")})
	}
	return printRows(cmd.OutOrStdout(), rows)
}
