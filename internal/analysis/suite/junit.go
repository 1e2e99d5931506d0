package suite

import (
	"encoding/xml"
	"fmt"
	"io"
	"strings"
)

type junitSuite struct {
	Name     string      `xml:"name,attr"`
	Tests    int         `xml:"tests,attr"`
	Failures int         `xml:"failures,attr"`
	Skipped  int         `xml:"skipped,attr"`
	Cases    []junitCase `xml:"testcase"`
}

type junitCase struct {
	Class   string     `xml:"classname,attr"`
	Name    string     `xml:"name,attr"`
	File    string     `xml:"file,attr"`
	Line    int        `xml:"line,attr"`
	Failure *junitNote `xml:"failure"`
	Skipped *junitNote `xml:"skipped"`
}

type junitNote struct {
	Message string `xml:"message,attr"`
	Text    string `xml:",chardata"`
}

type junitReport struct {
	XMLName xml.Name      `xml:"testsuites"`
	Suites  []*junitSuite `xml:"testsuite"`
}

func (r *junitReport) add(suite string, c junitCase) {
	if len(r.Suites) == 0 || r.Suites[len(r.Suites)-1].Name != suite {
		r.Suites = append(r.Suites, &junitSuite{Name: suite})
	}
	s := r.Suites[len(r.Suites)-1]
	s.Cases, s.Tests = append(s.Cases, c), s.Tests+1
	if c.Failure != nil {
		s.Failures++
	}
	if c.Skipped != nil {
		s.Skipped++
	}
}

// WriteJUnit writes a suite for each file, and one of the untested validations, which fail if coverage is required.
func (r *Report) WriteJUnit(w io.Writer, requireCoverage bool) error {
	var report junitReport
	for _, c := range r.Cases {
		test := junitCase{Class: c.File, Name: c.Name, File: c.File, Line: c.Line}
		if !c.Passed {
			test.Failure = &junitNote{c.Problem[0], strings.Join(c.Problem, "\n")}
		}
		report.add(c.File, test)
	}
	for _, v := range r.Untested {
		test := junitCase{Class: v.Policy, Name: v.Field, File: v.File, Line: v.Line, Skipped: &junitNote{"no sample fails this validation", v.Expression}}
		if requireCoverage {
			test.Failure, test.Skipped = test.Skipped, nil
		}
		report.add("untested validations", test)
	}
	text, err := xml.MarshalIndent(report, "", "  ")
	if err == nil {
		_, err = fmt.Fprintf(w, "%s%s\n", xml.Header, text)
	}
	return err
}
