package finding

import (
	"cmp"
	"io"

	"telltale/internal/base/junit"
)

// writeJUnit prints a test for each finding, and a passing one for each object that has none.
func writeJUnit(w io.Writer, report Report) error {
	const suite = "telltale"
	var tests junit.Report
	blamed := map[Ref]bool{}
	for _, f := range report.Findings {
		blamed[f.Object] = true
		test := junit.Case{Class: f.Object.String(), Name: string(f.Code) + " at " + where(f.Position, f.Origin), File: f.File,
			Line: f.Line}
		if f.Object == (Ref{}) {
			test.Class = cmp.Or(f.File, suite)
		}
		if f.Severity.AtLeast(cmp.Or(report.FailOn, Error)) {
			test.Failure = &junit.Problem{Type: string(f.Code), Message: f.Message, Text: f.text(false)}
		} else {
			test.Output = f.text(false)
		}
		tests.Add(suite, test)
	}
	for _, ref := range report.Checked {
		if !blamed[ref] {
			tests.Add(suite, junit.Case{Class: ref.String(), Name: "no findings"})
		}
	}
	if len(report.Findings)+len(report.Checked) == 0 { // Some CI systems fail a report with no tests.
		tests.Add(suite, junit.Case{Class: suite, Name: "no findings"})
	}
	return tests.Write(w)
}
