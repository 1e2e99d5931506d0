package cli

import "github.com/spf13/cobra"

func dumpCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "dump",
		Short: "Print the objects in effect and the state of every proxy, without secrets",
		Long: "Print the objects in effect and the state of every proxy, as one List that the offline commands read.\n" +
			"The values of Secrets, private keys, and containers' commands and environments are removed.",
		Example: "  telltale dump > mesh.yaml\n  telltale render --proxy cart.shop mesh.yaml",
		Args:    cobra.NoArgs,
	}
	client, output := remoteFlags(cmd), choiceFlag(cmd, "output", "o", "output format", "yaml", "json")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		c, err := client()
		if err != nil {
			return err
		}
		dump, err := c.Dump(cmd.Context())
		if err != nil {
			return err
		}
		if output.value == "json" {
			return printJSON(cmd.OutOrStdout(), dump)
		}
		return printYAML(cmd.OutOrStdout(), dump)
	}
	return cmd
}
