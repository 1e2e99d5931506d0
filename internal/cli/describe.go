package cli

import (
	"errors"
	"fmt"
	"io"
	"strconv"

	"github.com/spf13/cobra"

	"telltale/internal/analysis/describe"
	"telltale/internal/base/display"
	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/envoy/configdump"
	"telltale/internal/model/mesh"
	"telltale/internal/source/load"
)

// askWorkload loads the paths after a workload's name, or else the cluster, and puts a question about that workload.
// clean is false if the input has errors.
func (in *inputFlags) askWorkload(cmd *cobra.Command, args []string, ask func(*memo.Ctx, *mesh.Workload)) (clean bool, err error) {
	name, paths := withoutKind(args[0]), args[1:]
	in.clusterUnless(cmd, paths)
	t, clean, err := in.loadOne(cmd, paths, load.Workload(name))
	if err != nil {
		return false, err
	}
	in.assemble(t).Read(func(c *memo.Ctx) {
		var proxy *mesh.Proxy
		if proxy, err = in.proxyNamed(c, name); err == nil {
			ask(c, mesh.WorkloadOf(c, proxy.Workload))
		}
	})
	return clean, err
}

func describeCommand() *cobra.Command {
	pod := &cobra.Command{
		Use:     "pod NAME[.NAMESPACE] [PATH...]",
		Aliases: []string{"po"},
		Short:   "Say what applies to a workload, and from which line",
		Long: "Say what applies to a pod, a Deployment or a WorkloadEntry, and from which line: its services, subsets, routes,\n" +
			"mutual TLS, policies and extensions. With no PATH it reads the cluster that kubectl would use.",
		Example: "  telltale x describe pod cart-7d9c5-x2k4f -n shop\n  telltale describe pod cart.shop manifests/",
		Args:    cobra.MinimumNArgs(1),
	}
	input, output := addIstioctlInputFlags(pod), outputFlag(pod)
	pod.Flags().Bool("ignoreUnmeshed", false, "accepted; a workload with no proxy is never an error")
	pod.RunE = func(cmd *cobra.Command, args []string) error {
		var report describe.Report
		clean, err := input.askWorkload(cmd, args, func(c *memo.Ctx, w *mesh.Workload) { report = describe.Workload(c, w) })
		switch {
		case err != nil:
			return err
		case output.value == "json":
			err = printJSON(cmd.OutOrStdout(), report)
		default:
			err = printDescription(cmd.OutOrStdout(), report)
		}
		if err == nil && !clean {
			return errProblem
		}
		return err
	}
	service := equivalent("service",
		"use `telltale graph --search NAME` for its routes and subsets, or `telltale describe pod` on one of its pods")
	service.Aliases = []string{"svc"}
	cmd := group("describe", "Say what applies to a workload", pod, service)
	cmd.Aliases = []string{"des"}
	return cmd
}

func withoutProxy(workload finding.Ref, ambient bool) string {
	if ambient {
		return workload.String() + " is in ambient mode, which is not modelled, so the policies that guard it are not listed"
	}
	return workload.String() + " has no proxy, so no policy of the mesh guards it"
}

func printDescription(w io.Writer, report describe.Report) error {
	headline := fmt.Sprintf("%s has a %s proxy, and runs as %s", report.Workload, report.Proxy, report.Identity)
	if report.Proxy == "" {
		headline = withoutProxy(report.Workload, report.Ambient)
	}
	if _, err := fmt.Fprintln(w, display.Line(headline)); err != nil || len(report.Entries) == 0 {
		return err
	}
	rows := [][]string{{}, {"TOPIC", "WHAT", "FROM"}}
	for _, e := range report.Entries {
		rows = append(rows, []string{e.Topic, e.Text, e.Where()})
	}
	return printRows(w, rows)
}

func authzCommand() *cobra.Command {
	check := &cobra.Command{
		Use:   "check ([TYPE/]NAME[.NAMESPACE] [PATH...] | --file FILE)",
		Short: "List the AuthorizationPolicies that apply to a workload",
		Long: "List the AuthorizationPolicies that apply to a workload, in the order that a request meets them.\n" +
			"With no PATH it reads the cluster that kubectl would use. `telltale trace` says whether one request is let in.",
		Example: "  telltale x authz check deployment/cart -n shop\n" +
			"  telltale pc all cart-7d9c5-x2k4f.shop -o json | telltale x authz check -f -",
	}
	input, output := addIstioctlInputFlags(check), outputFlag(check)
	refuseFlags(check, "the policies are read from the cluster or from files; give a saved dump with --file", "proxy-admin-port")
	file := check.Flags().StringP("file", "f", "", "list those in a saved /config_dump, or - for standard input")
	check.RunE = func(cmd *cobra.Command, args []string) (err error) {
		var policies []describe.Policy
		clean := true
		switch {
		case (len(args) > 0) == (*file != ""):
			return errors.New("name a workload, or a saved dump with --file, but not both")
		case *file != "":
			policies, err = policiesInDump(cmd, *file)
		default:
			clean, err = input.askWorkload(cmd, args, func(c *memo.Ctx, w *mesh.Workload) {
				if policies = describe.Policies(c, w); w.Proxy == "" {
					cmd.PrintErrln("note: " + display.Line(withoutProxy(w.Object, mesh.IsAmbient(c, w))))
				}
			})
		}
		if err != nil {
			return err
		}
		if err = printPolicies(cmd.OutOrStdout(), policies, output.value); err == nil && !clean {
			return errProblem
		}
		return err
	}
	return group("authz", "Inspect authorization", check)
}

func policiesInDump(cmd *cobra.Command, file string) (policies []describe.Policy, err error) {
	page, err := readFileOrStdin(cmd, file)
	if err != nil {
		return nil, err
	}
	dump, err := configdump.Parse(page)
	if err == nil {
		policies, err = describe.PoliciesIn(dump)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	return policies, nil
}

func printPolicies(w io.Writer, policies []describe.Policy, format string) error {
	if format == "json" {
		return printJSON(w, map[string][]describe.Policy{"policies": policies})
	}
	rows := [][]string{{"ACTION", "AuthorizationPolicy", "RULES", "FROM"}}
	for _, p := range policies {
		rows = append(rows, []string{p.ShownAction(), p.Object.Name + "." + p.Object.Namespace, strconv.Itoa(p.Rules), p.Where()})
	}
	return printRows(w, rows)
}
