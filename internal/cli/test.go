package cli

import (
	"io"

	"github.com/spf13/cobra"

	"telltale/internal/analysis/suite"
	"telltale/internal/model/resource"
)

func testCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "test [PATH]...",
		Short: "Run test files: those named, and those in each folder that end in _test.yaml",
	}
	output := outputFlag(cmd, "junit")
	requireCoverage := cmd.Flags().Bool("require-coverage", false, "fail if some validation of a policy is failed by no sample")
	verbose := cmd.Flags().BoolP("verbose", "v", false, "list the cases that pass, too")
	var cluster clusterFlags
	cluster.add(cmd)
	var repo repoFlags
	repo.add(cmd)
	live := suite.Cluster{
		Whole: cluster.whole,
		Policies: func(local []*resource.Object) ([]*resource.Object, error) {
			stored, err := cluster.policies(cmd, local)
			return append(stored, local...), err
		},
	}
	cmd.RunE = func(cmd *cobra.Command, paths []string) error {
		if len(paths) == 0 {
			paths = []string{"."}
		}
		found, err := suite.Find(paths)
		if err != nil {
			return err
		}
		if live.Mesh, err = cluster.reader(cmd); err != nil {
			return err
		}
		reading, err := repo.options(cmd, "")
		if err != nil {
			return err
		}
		report, err := suite.Run(found, reading, live)
		if err != nil {
			return err
		}
		printUnknowns(cmd, report.Unknown)
		switch w := cmd.OutOrStdout(); output.value {
		case "json":
			err = printJSON(w, report)
		case "junit":
			err = report.WriteJUnit(w, *requireCoverage)
		default:
			_, err = io.WriteString(w, testText(report, *verbose))
		}
		if err == nil && (len(report.Failed()) > 0 || *requireCoverage && len(report.Untested) > 0) {
			return errProblem
		}
		return err
	}
	return cmd
}

func testText(report *suite.Report, verbose bool) string {
	var o outline
	for _, c := range report.Cases {
		if !c.Passed {
			o.line(0, "%s: FAIL: %s", c.Position, c.Name)
		} else if verbose {
			o.line(0, "%s: ok: %s", c.Position, c.Name)
		}
		for _, line := range c.Problem {
			o.line(1, "%s", line)
		}
	}
	for _, v := range report.Untested {
		o.line(0, "%s: untested: no sample fails this validation of %s", v.Position, v.Policy)
		o.line(1, "%s", v.Expression)
	}
	failed := len(report.Failed())
	o.line(0, "%d passed, %d failed", len(report.Cases)-failed, failed)
	if report.Validations > 0 {
		o.line(0, "%d of %d validations were failed by some sample", report.Validations-len(report.Untested), report.Validations)
	}
	return o.String()
}
