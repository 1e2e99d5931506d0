package cli

import (
	"bytes"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"telltale/internal/base/display"
	"telltale/internal/cli/command"
	"telltale/internal/control/debugapi"
	"telltale/internal/control/health"
)

func bugReportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bug-report",
		Short: "Save the control plane's state and its proxies' config in one archive, without secrets",
		Long: "Write bug-report.tar.gz, with what `telltale dump` prints, what each proxy's Envoy holds, and in a cluster the control\n" +
			"plane's logs. It has no values of Secrets, no private keys and no application's environment or logs. A password in free\n" +
			"text, such as a Lua script, cannot be recognised. The exit code is 1 if some part could not be had.",
		Example: "  telltale bug-report\n  telltale bug-report --include shop/cart --output-dir /tmp",
		Args:    cobra.NoArgs,
	}
	client, flags := remoteFlags(cmd), cmd.Flags()
	include := flags.StringArray("include", nil,
		"ask only the proxies of `NAMESPACES[/DEPLOYMENTS[/PODS]]`, each a list with * as a wildcard")
	exclude := flags.StringArray("exclude", nil, "do not ask these proxies, written as for --include")
	folder := flags.String("output-dir", ".", "the `folder` to write the archive in")
	dryRun := flags.Bool("dry-run", false, "list the proxies that would be asked, and write nothing")
	refuseFlags(cmd, "the report never holds a secret", "full-secrets")
	var logs debugapi.Logs
	flags.DurationVar(&logs.Since, "duration", 0, "how far back the logs go (default their last 10,000 lines)")
	flags.BoolVar(&logs.OfProxies, "proxy-logs", false, "also save the logs of the proxies, which may show their users' requests")
	refuseFlags(cmd, "--duration says how far back the logs go", "start-time", "end-time")
	refuseFlags(cmd, "the logs are saved whole, and not ranked", "critical-errs", "ignore-errs")
	refuseFlags(cmd, "--output-dir names the folder", "dir")
	refuseFlags(cmd, "--include chooses the proxies", "namespace,n", "filename,f")
	refuseFlags(cmd, "four requests are made at a time, and each has its own limit", "timeout", "rq-concurrency")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		for _, filter := range slices.Concat(*include, *exclude) {
			if _, err := path.Match(filter, ""); err != nil || strings.Count(strings.TrimRight(filter, "/"), "/") > 2 {
				return fmt.Errorf("%q: write NAMESPACES[/DEPLOYMENTS[/PODS]]", filter)
			}
		}
		if err := clusterUnlessServer(cmd); err != nil {
			return err
		}
		c, err := client()
		if err != nil {
			return err
		}
		dump, err := c.Dump(cmd.Context())
		if err != nil {
			return err
		}
		proxies := slices.DeleteFunc(slices.Clone(dump.Telltale.Proxies), func(p health.Proxy) bool {
			picks := func(filter string) bool { return picksProxy(filter, p) }
			return len(*include) > 0 && !slices.ContainsFunc(*include, picks) || slices.ContainsFunc(*exclude, picks)
		})
		if *dryRun {
			rows := [][]string{{"PROXY"}}
			for _, p := range proxies {
				rows = append(rows, []string{p.String()})
			}
			return printRows(cmd.OutOrStdout(), rows)
		}
		var archive bytes.Buffer
		if !c.HasLogs() {
			cmd.PrintErrln("note: the report has no logs, since only a cluster keeps them; add what serve has printed")
		}
		report := debugapi.Report{Version: command.Version, Dump: dump, Proxies: proxies, Logs: logs}
		missing, err := c.WriteReport(cmd.Context(), &archive, report)
		if err != nil {
			return err
		}
		file := filepath.Join(*folder, "bug-report.tar.gz")
		if err := os.WriteFile(file, archive.Bytes(), 0o600); err != nil {
			return err
		}
		cmd.PrintErrf("wrote %s, with %s; read it before you share it\n", file, counted(len(proxies), "proxy", "proxies"))
		for _, line := range missing {
			cmd.PrintErrln("missing: " + display.Line(line))
		}
		if len(missing) > 0 {
			return errProblem
		}
		return nil
	}
	return cmd
}

// picksProxy reads a filter such as shop,web/cart. An empty part matches anything. A Deployment's pods are known by their names.
func picksProxy(filter string, p health.Proxy) bool {
	parts := append(strings.Split(filter, "/"), "", "")
	matches := func(patterns, suffix, name string) bool {
		return patterns == "" || slices.ContainsFunc(strings.Split(patterns, ","), func(pattern string) bool {
			matched, _ := path.Match(pattern+suffix, name) // the command has tried the pattern
			return matched
		})
	}
	inDeployment := matches(parts[1], "", p.Name) || matches(parts[1], "-*", p.Name)
	return matches(parts[0], "", p.Namespace) && inDeployment && matches(parts[2], "", p.Name)
}
