package suite

import (
	"cmp"
	"fmt"
	"strings"

	"telltale/internal/analysis/offline"
	"telltale/internal/analysis/trace"
	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource/tree"
	"telltale/internal/source/load"
)

func runRequests(f *File, live Cluster, report *Report) error {
	if len(f.Requests) == 0 {
		return nil
	}
	options := offline.Options(mesh.Options{Build: f.ProxyBuild})
	if options.Build != "" && options.Build != mesh.Istio && options.Build != mesh.Upstream {
		return f.errorAt("proxyBuild", "proxyBuild must be %s or %s", mesh.Istio, mesh.Upstream)
	}
	objects, err := load.Complete(f.objects, load.Options{Cluster: live.Mesh})
	if err != nil {
		return err
	}
	// An invalid policy denies everything, so an expected 403 would pass for the wrong reason.
	for _, o := range objects {
		var problem []string
		for _, fault := range o.Findings {
			if o.Invalid && fault.Severity == finding.Error {
				problem = append(problem, fmt.Sprintf("%s: %s", cmp.Or(fault.Position.String(), fault.Field), fault.Message))
			}
		}
		if problem != nil {
			report.add(f, "input", o.String()+" is valid", problem)
		}
	}
	isComplete := live.Whole() || f.reading.Settings.Complete
	offline.Load(objects, options, isComplete).Read(func(c *memo.Ctx) { err = checkRequests(f, report, trace.New(c)) })
	return err
}

func checkRequests(f *File, report *Report, tracer *trace.Tracer) error {
	for i, expectation := range f.Requests {
		field, title := tree.Index("requests", i), expectation.Title()
		failure, err := expectation.In(cmp.Or(f.Namespace, "default")).Check(tracer)
		if err != nil {
			return f.errorAt(field, "%w", err)
		}
		report.add(f, field, title, strings.FieldsFunc(failure, func(r rune) bool { return r == '\n' }))
	}
	return nil
}
