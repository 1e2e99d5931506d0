package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"telltale/internal/control/debugapi"
)

func proxyStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "proxy-status [NAME[.NAMESPACE]]",
		Aliases: []string{"ps"},
		Short:   "Show whether each connected proxy has its current config",
		Long: "Show whether each connected proxy has its current config, and the line to blame where it has not.\n\n" +
			"  SYNCED    it has accepted the current version\n" +
			"  NOT SENT  it has not asked for this type, or there is none to give it\n" +
			"  STALE     it has yet to get or to answer the current version\n" +
			"  REJECTED  it refused what it was sent\n" +
			"  WITHHELD  it would refuse a resource, which was therefore not sent\n\n" +
			"The exit code is 1 if config is rejected or withheld, or an edit is held until it is put right.",
		Args: cobra.MaximumNArgs(1),
	}
	client, output := remoteFlags(cmd), outputFlag(cmd)
	namespace := cmd.Flags().StringP("namespace", "n", "", "show only this namespace")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		c, err := client()
		if err != nil {
			return err
		}
		status, err := c.Status(cmd.Context())
		if err != nil {
			return err
		}
		name, in := "", *namespace
		if len(args) == 1 {
			name, in = splitProxyName(args[0], cmp.Or(in, "default"))
		}
		status.Proxies = slices.DeleteFunc(status.Proxies, func(p debugapi.Proxy) bool {
			return name != "" && p.Name != name || in != "" && p.Namespace != in
		})
		if name != "" && len(status.Proxies) == 0 {
			return fmt.Errorf("%s.%s: %w", name, in, debugapi.ErrNoProxy)
		}
		slices.SortStableFunc(status.Proxies, func(a, b debugapi.Proxy) int { return strings.Compare(a.String(), b.String()) })
		if output.value == "json" {
			err = printJSON(cmd.OutOrStdout(), status)
		} else {
			err = printProxyStatus(cmd.OutOrStdout(), status)
		}
		// A hold that ends by itself is no problem.
		status.Holds = slices.DeleteFunc(status.Holds, func(h debugapi.Hold) bool { return !h.Until.IsZero() })
		if err == nil && len(troubles(status)) > 0 {
			return errProblem
		}
		return err
	}
	return cmd
}

func printProxyStatus(w io.Writer, status debugapi.Status) error {
	rows := [][]string{slices.Concat([]string{"NAME", "CLUSTER"}, statusTypes, []string{"SERVER", "VERSION"})}
	for _, p := range status.Proxies {
		row := []string{p.String(), cmp.Or(p.Cluster, "-")}
		for _, t := range statusTypes {
			row = append(row, p.Types[t].State)
		}
		rows = append(rows, append(row, p.Server, p.Version))
	}
	if err := printRows(w, rows); err != nil {
		return err
	}
	if lines := slices.Concat(cautions(status), troubles(status)); len(lines) > 0 {
		_, err := fmt.Fprintf(w, "\n%s\n", strings.Join(lines, "\n"))
		return err
	}
	return nil
}
