package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"telltale/internal/admission"
	"telltale/internal/admission/tally"
	"telltale/internal/base/finding"
	"telltale/internal/model/resource"
	"telltale/internal/source/load"
)

type admitFlags struct {
	admission.Request
	admission.Options
	output, operation        *choice
	cluster                  []string
	live                     clusterFlags
	repo                     repoFlags
	namespace, old, auditLog string
	summary                  bool
}

func admitCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "admit [--cluster PATH]... PATH...",
		Short: "Give the verdict of ValidatingAdmissionPolicies on objects, with no cluster",
		Example: `  telltale admit --cluster policies/ --explain route.yaml
  telltale admit --cluster policies/ --summary --as-deny dump.yaml
  telltale admit --audit-log audit.log`,
	}
	f, flags := &admitFlags{output: outputFlag(cmd)}, cmd.Flags()
	f.operation = choiceFlag(cmd, "operation", "", "what is done to each object", "CREATE", "UPDATE", "DELETE")
	flags.StringArrayVar(&f.cluster, "cluster", nil,
		"`path` with the policies, bindings, params, namespaces, CRDs and roles (default: the PATHs)")
	f.live.addConnection(cmd)
	f.repo.add(cmd)
	flags.StringVar(&f.old, "old", "", "`file` with the objects that an UPDATE replaces (default: the cluster's)")
	flags.StringVar(&f.User, "as", admission.DefaultUser, "`user` who sends the requests")
	flags.StringArrayVar(&f.Groups, "as-group", nil, "`group` of that user, besides system:authenticated")
	flags.StringVarP(&f.namespace, "namespace", "n", "default", "namespace of objects that name none")
	flags.BoolVar(&f.Explain, "explain", false, "show why each policy matched or not, and each expression's result")
	flags.BoolVar(&f.summary, "summary", false, "count what each binding denies, warns of and audits, by namespace")
	flags.BoolVar(&f.AsDeny, "as-deny", false, "act as if every binding's validationActions were [Deny]")
	flags.StringVar(&f.auditLog, "audit-log", "",
		"take the counts of --summary from an API server's audit log `file`, or - for standard input")
	cmd.MarkFlagsMutuallyExclusive("explain", "summary")
	for _, other := range []string{"cluster", "kubeconfig", "context", "old", "operation", "as", "as-group", "explain", "namespace"} {
		cmd.MarkFlagsMutuallyExclusive("audit-log", other)
	}
	cmd.RunE = func(cmd *cobra.Command, paths []string) error {
		switch {
		case f.auditLog != "" && len(paths) > 0:
			return errors.New("--audit-log takes no PATH")
		case f.auditLog != "":
			return f.countLog(cmd)
		case len(paths) == 0:
			return errors.New("give a file, a folder, or - for standard input")
		case f.old != "" && f.operation.value == "CREATE":
			return errors.New("--old needs --operation UPDATE")
		}
		return f.admit(cmd, paths)
	}
	return cmd
}

// read loads each path by itself, so that two files may hold two tries at one object.
func (f *admitFlags) read(cmd *cobra.Command, paths ...string) (objects []*resource.Object, err error) {
	reading, err := f.repo.options(cmd, f.namespace)
	if err != nil {
		return nil, err
	}
	for _, path := range paths {
		input, err := load.Part(path, reading)
		if err != nil {
			return nil, err
		}
		loaded := input.Union()
		printUnknowns(cmd, loaded.Unreadable)
		if finding.Count(loaded.Unreadable, finding.Error) > 0 {
			return nil, errors.Join(finding.WriteText(cmd.ErrOrStderr(), loaded.Unreadable), fmt.Errorf("cannot read all of %s", path))
		}
		if len(loaded.Upserts) == 0 {
			return nil, fmt.Errorf("no manifests in %s", path)
		}
		objects = append(objects, loaded.Upserts...)
	}
	return objects, nil
}

func (f *admitFlags) admit(cmd *cobra.Command, paths []string) error {
	objects, err := f.read(cmd, paths...)
	if err != nil {
		return err
	}
	requests, err := f.requests(cmd, objects)
	if err != nil {
		return err
	}
	held := objects
	if len(f.cluster) > 0 || f.live.given() {
		if held, err = f.read(cmd, f.cluster...); err != nil {
			return err
		}
	}
	stored, err := f.live.policies(cmd, slices.Concat(held, objects))
	if err != nil {
		return err
	}
	cluster := admission.New(slices.Concat(admission.Surroundings(objects), stored, held), f.Options)
	if len(cluster.Policies) == 0 {
		cmd.PrintErrln("note: there is no ValidatingAdmissionPolicy to apply; name some with --cluster")
	}
	faults := admissionFaults(cluster, objects)
	if err := finding.WriteText(cmd.ErrOrStderr(), faults); err != nil {
		return err
	}
	results := cluster.AdmitAll(requests)
	if err := f.print(cmd.OutOrStdout(), cluster, objects, results); err != nil {
		return err
	}
	if len(faults) > 0 || slices.ContainsFunc(results, func(r admission.Result) bool { return !r.Allowed }) {
		return errProblem
	}
	return nil
}

func (f *admitFlags) requests(cmd *cobra.Command, objects []*resource.Object) ([]admission.Request, error) {
	before := map[finding.Ref]*resource.Object{}
	if f.old != "" {
		olds, err := f.read(cmd, f.old)
		if err != nil {
			return nil, err
		}
		for _, o := range olds {
			before[o.Ref] = o
		}
	}
	requests := make([]admission.Request, len(objects))
	for i, o := range objects {
		if f.old != "" && before[o.Ref] == nil {
			return nil, fmt.Errorf("%s has no old version of %s", f.old, o.Ref)
		}
		requests[i] = f.Request
		requests[i].Operation, requests[i].Object, requests[i].Old = admission.Operation(f.operation.value), o, before[o.Ref]
	}
	return requests, nil
}

// admissionFaults are what the server would refuse before any policy is asked: a broken policy, binding or object.
func admissionFaults(cluster *admission.Cluster, objects []*resource.Object) []finding.Finding {
	faults := cluster.Refusals()
	resource.Locate(faults, cluster.Object)
	for _, o := range objects {
		faults = append(faults, o.Findings...)
	}
	return finding.Sorted(slices.DeleteFunc(faults, func(f finding.Finding) bool {
		return f.Code != finding.InvalidResource && f.Code != finding.DuplicateObject
	}))
}

func (f *admitFlags) print(w io.Writer, cluster *admission.Cluster, objects []*resource.Object, results []admission.Result) error {
	if f.summary {
		return f.printSummary(w, tally.Results(cluster, results))
	}
	for i, o := range objects {
		results[i].Position = o.Position("")
	}
	if f.output.value == "json" {
		return printJSON(w, struct {
			Results []admission.Result `json:"results"`
		}{results})
	}
	var text strings.Builder
	for _, result := range results {
		text.WriteString(verdictText(result))
	}
	_, err := io.WriteString(w, text.String())
	return err
}

func (f *admitFlags) countLog(cmd *cobra.Command) error {
	log := cmd.InOrStdin()
	if f.auditLog != "-" {
		file, err := os.Open(f.auditLog)
		if err != nil {
			return err
		}
		defer file.Close() //nolint:errcheck // it was only read
		log = file
	}
	summary, err := tally.AuditLog(log, f.AsDeny)
	if err != nil {
		return fmt.Errorf("%s: %w", f.auditLog, err)
	}
	if err := f.printSummary(cmd.OutOrStdout(), summary); err != nil || summary.Denied == 0 {
		return err
	}
	return errProblem
}
