package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"telltale/internal/analysis/check"
	"telltale/internal/base/finding"
	"telltale/internal/base/footprint"
	"telltale/internal/base/memo"
	"telltale/internal/cli/command"
	"telltale/internal/compiler/engine"
	"telltale/internal/model/resource"
)

const settingsFile = ".telltale.yaml"

// checker is what check, analyze and graph share.
type checker struct {
	input          *inputFlags
	output, failOn *choice
	show           *choice
	envoy          *bool
	suppress       []string
	settings       string
	baseline       string
	updateBaseline bool
	complete       bool
	only           string // the one namespace to report on, if set
}

func checkCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check PATH...",
		Short: "Report what would break, with no cluster",
		Long: `Check each object, the references between them, and the config that every distinct proxy would get.

The exit code is 1 if a finding is as bad as --fail-on, and 2 if there was nothing to check.`,
		Example: `  telltale check manifests/
  helm template . | telltale check -
  telltale check --fail-on warning -o sarif manifests/ > telltale.sarif
  telltale check --baseline baseline.json --update-baseline manifests/`,
	}
	cmd.RunE = newChecker(cmd).run
	return cmd
}

func newChecker(cmd *cobra.Command) *checker {
	k := &checker{input: addInputFlags(cmd), output: outputFlag(cmd, "sarif", "junit", "github"), envoy: envoyFlag(cmd)}
	k.failOn = choiceFlag(cmd, "fail-on", "", "the mildest severity that makes the exit code 1", "error", "warning", "info")
	k.show = choiceFlag(cmd, "show", "", "the mildest severity to print", "info", "warning", "error")
	flags := cmd.Flags()
	flags.StringArrayVarP(&k.suppress, "suppress", "S", nil, "hide a `CODE`, or CODE='KIND NAMESPACE/NAME' with * as a wildcard")
	flags.StringVar(&k.settings, "config", "", "`file` with defaults for these flags (default "+settingsFile+", if there is one)")
	flags.StringVar(&k.baseline, "baseline", "", "`file` with the findings to accept")
	flags.BoolVar(&k.updateBaseline, "update-baseline", false, "accept all current findings, and write them to --baseline")
	flags.BoolVar(&k.complete, "complete", false, "the input is all that the cluster has, so whatever it lacks is a mistake")
	return k
}

// readSettings fills in the flags that were not given.
func (k *checker) readSettings(cmd *cobra.Command) error {
	path := cmp.Or(k.settings, settingsFile)
	data, err := os.ReadFile(path)
	if k.settings == "" && errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	settings, err := check.ParseSettings(data)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	k.suppress = append(k.suppress, settings.Suppress...)
	if !cmd.Flags().Changed("fail-on") {
		k.failOn.value = cmp.Or(string(settings.FailOn), k.failOn.value)
	}
	if !cmd.Flags().Changed("complete") {
		k.complete = settings.Complete
	}
	if k.baseline == "" && settings.Baseline != "" {
		if k.baseline = settings.Baseline; !filepath.IsAbs(k.baseline) {
			k.baseline = filepath.Join(filepath.Dir(path), k.baseline)
		}
	}
	return nil
}

// find loads and checks the paths. Kept are the findings that nothing suppresses.
func (k *checker) find(cmd *cobra.Command, paths []string) (loaded resource.Update, result check.Result, kept []finding.Finding, err error) {
	if err := k.readSettings(cmd); err != nil {
		return loaded, result, nil, err
	}
	var suppressions []check.Suppression
	for _, text := range k.suppress {
		s, err := check.ParseSuppression(text)
		if err != nil {
			return loaded, result, nil, fmt.Errorf("--suppress: %w", err)
		}
		suppressions = append(suppressions, s)
	}
	footprint.Hurry()
	loaded, err = k.input.load(cmd, paths)
	if err != nil {
		return loaded, result, nil, err
	}
	byRef := map[finding.Ref]*resource.Object{}
	for _, o := range loaded.Upserts {
		byRef[o.Ref] = o
	}
	lookup := func(ref finding.Ref) *resource.Object { return byRef[ref] }
	result, err = k.examine(cmd, loaded, lookup)
	if k.only != "" {
		result.Findings = slices.DeleteFunc(result.Findings, func(f finding.Finding) bool { return cmp.Or(f.Object.Namespace, k.only) != k.only })
	}
	return loaded, result, check.Suppress(result.Findings, suppressions, lookup), err
}

func (k *checker) run(cmd *cobra.Command, paths []string) error {
	loaded, result, kept, err := k.find(cmd, paths)
	if err != nil {
		return err
	}
	remarks := unchecked(result)
	if hidden := len(result.Findings) - len(kept); hidden > 0 {
		remarks = append(remarks, fmt.Sprintf("%d suppressed", hidden))
	}
	kept, remark, err := k.applyBaseline(kept)
	if err != nil {
		return err
	}
	what := counted(len(loaded.Upserts), "object", "objects") + " and " + counted(len(result.Proxies), "proxy", "proxies")
	return k.print(cmd, loaded.Upserts, kept, what, append(remarks, remark...))
}

func (k *checker) examine(cmd *cobra.Command, loaded resource.Update, lookup func(finding.Ref) *resource.Object) (check.Result, error) {
	bar := newProgress(cmd.ErrOrStderr(), "proxies")
	options := check.Options{Mesh: k.input.options(), Complete: k.complete || k.input.cluster.whole(), Progress: bar.show}
	if cmd.Flags().Changed("istio-version") {
		options.UpgradeTo = k.input.istioVersion
	}
	result := check.Run(loaded.Upserts, options)
	bar.clear()
	var more []finding.Finding
	var err error
	if *k.envoy {
		more, err = k.askEnvoy(cmd, loaded.Upserts, result)
	}
	resource.Locate(more, lookup)
	result.Findings = finding.Sorted(slices.Concat(result.Findings, loaded.Unreadable, more))
	return result, err
}

// askEnvoy puts each distinct proxy's config to a real Envoy, and keeps one objection for each cause.
func (k *checker) askEnvoy(cmd *cobra.Command, objects []*resource.Object, result check.Result) (found []finding.Finding, err error) {
	bar := newProgress(cmd.ErrOrStderr(), "proxies put to Envoy")
	defer bar.clear()
	engine.Load(objects, k.input.options()).Read(func(c *memo.Ctx) {
		for i, proxy := range result.Proxies {
			var objections []finding.Finding
			if objections, err = secondOpinion(cmd.Context(), c, proxy); err != nil {
				return
			}
			for _, f := range objections {
				if !slices.ContainsFunc(found, func(known finding.Finding) bool { return known.Origin == f.Origin }) {
					found = append(found, f)
				}
			}
			bar.show(i+1, len(result.Proxies))
		}
	})
	return found, err
}

func counted(n int, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return fmt.Sprint(n, " ", many)
}

// unchecked says what the input did not show.
func unchecked(result check.Result) (remarks []string) {
	if result.StandIns > 0 {
		remarks = append(remarks, "assumed "+counted(result.StandIns, "workload", "workloads")+" that the input lacks")
	}
	if names := result.Partial; len(names) > 0 {
		if len(names) > 5 {
			names = append(names[:5:5], fmt.Sprintf("and %d more", len(names)-5))
		}
		remarks = append(remarks, "not checked in full, for lack of the Namespace or its workloads: "+strings.Join(names, ", ")+" (--complete takes the input as whole)")
	}
	return remarks
}

func (k *checker) applyBaseline(findings []finding.Finding) (fresh []finding.Finding, remarks []string, err error) {
	switch {
	case k.baseline == "" && k.updateBaseline:
		return nil, nil, errors.New("--update-baseline needs --baseline FILE")
	case k.baseline == "":
		return findings, nil, nil
	case k.updateBaseline:
		var text strings.Builder
		if err := printJSON(&text, check.BaselineOf(findings)); err != nil {
			return nil, nil, err
		}
		return nil, []string{fmt.Sprintf("wrote %d to %s", len(findings), k.baseline)}, os.WriteFile(k.baseline, []byte(text.String()), 0o644)
	}
	data, err := os.ReadFile(k.baseline)
	if err != nil {
		return nil, nil, fmt.Errorf("%w (--update-baseline creates it)", err)
	}
	baseline, err := check.ParseBaseline(data)
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", k.baseline, err)
	}
	fresh, gone := baseline.Filter(findings)
	remarks = []string{fmt.Sprintf("%d accepted by %s", len(findings)-len(fresh), k.baseline)}
	if gone > 0 {
		remarks = append(remarks, fmt.Sprintf("%d in the baseline no longer found; --update-baseline drops them", gone))
	}
	return fresh, remarks, nil
}

func (k *checker) print(cmd *cobra.Command, objects []*resource.Object, findings []finding.Finding, what string, remarks []string) error {
	report := finding.Report{FailOn: finding.Severity(k.failOn.value), Version: command.Version}
	for _, f := range findings {
		if f.Severity.AtLeast(finding.Severity(k.show.value)) || f.Severity.AtLeast(report.FailOn) {
			report.Findings = append(report.Findings, f)
		}
	}
	for _, o := range objects {
		report.Checked = append(report.Checked, o.Ref)
	}
	if err := finding.Write(cmd.OutOrStdout(), k.output.value, report); err != nil {
		return err
	}
	if k.output.value == "text" {
		cmd.PrintErrf("checked %s: %s\n", what, finding.Summary(findings))
		for _, remark := range remarks {
			cmd.PrintErrln("  " + remark)
		}
	}
	if finding.Count(findings, report.FailOn) > 0 {
		return errProblem
	}
	return nil
}
