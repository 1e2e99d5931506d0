package survey

import (
	"telltale/internal/analysis/offline"
	"telltale/internal/analysis/trace"
	"telltale/internal/base/memo"
	"telltale/internal/source/target"
)

// Trace traces a request in one target, and names the errors that Check finds on its path.
func Trace(t *target.Target, request trace.Request, options Options) (result trace.Result, err error) {
	offline.Load(t.Upserts, offline.Options(options.Check.Mesh), options.Check.Complete).Read(func(c *memo.Ctx) {
		tracer := trace.New(c)
		if result, err = tracer.Trace(request); err != nil {
			return
		}
		var report Report
		options.Check.Only = result.Workloads()
		report, err = Check([]*target.Target{t}, options)
		tracer.NameErrors(&result, report.Findings)
	})
	return result, err
}
