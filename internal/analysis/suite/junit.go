package suite

import (
	"io"
	"strings"

	"telltale/internal/base/junit"
)

// WriteJUnit writes a suite for each file, and one of the untested validations, which fail if coverage is required.
func (r *Report) WriteJUnit(w io.Writer, requireCoverage bool) error {
	var tests junit.Report
	for _, c := range r.Cases {
		test := junit.Case{Class: c.File, Name: c.Name, File: c.File, Line: c.Line}
		if !c.Passed {
			test.Failure = &junit.Problem{Message: c.Problem[0], Text: strings.Join(c.Problem, "\n")}
		}
		tests.Add(c.File, test)
	}
	for _, v := range r.Untested {
		test := junit.Case{Class: v.Policy, Name: v.Field, File: v.File, Line: v.Line}
		if problem := (&junit.Problem{Message: "no sample fails this validation", Text: v.Expression}); requireCoverage {
			test.Failure = problem
		} else {
			test.Skipped = problem
		}
		tests.Add("untested validations", test)
	}
	return tests.Write(w)
}
