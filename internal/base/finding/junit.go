package finding

import (
	"cmp"
	"encoding/xml"
	"io"
)

type junitSuite struct {
	Name     string      `xml:"name,attr"`
	Tests    int         `xml:"tests,attr"`
	Failures int         `xml:"failures,attr"`
	Cases    []junitCase `xml:"testcase"`
}

type junitCase struct {
	Class   string        `xml:"classname,attr"`
	Name    string        `xml:"name,attr"`
	File    string        `xml:"file,attr,omitempty"`
	Line    int           `xml:"line,attr,omitempty"`
	Failure *junitFailure `xml:"failure"`
	Output  string        `xml:"system-out,omitempty"`
}

type junitFailure struct {
	Type    Code   `xml:"type,attr"`
	Message string `xml:"message,attr"`
	Text    string `xml:",chardata"`
}

// writeJUnit prints a test for each finding, and a passing one for each object that has none.
func writeJUnit(w io.Writer, report Report) error {
	suite := junitSuite{Name: "telltale"}
	blamed := map[Ref]bool{}
	for _, f := range report.Findings {
		blamed[f.Object] = true
		test := junitCase{Class: f.Object.String(), Name: string(f.Code) + " at " + where(f.Position, f.Origin), File: f.File, Line: f.Line}
		if f.Object == (Ref{}) {
			test.Class = cmp.Or(f.File, suite.Name)
		}
		if f.Severity.AtLeast(cmp.Or(report.FailOn, Error)) {
			test.Failure = &junitFailure{f.Code, f.Message, f.text(false)}
			suite.Failures++
		} else {
			test.Output = f.text(false)
		}
		suite.Cases = append(suite.Cases, test)
	}
	for _, ref := range report.Checked {
		if !blamed[ref] {
			suite.Cases = append(suite.Cases, junitCase{Class: ref.String(), Name: "no findings"})
		}
	}
	if suite.Cases == nil { // some CI systems fail a report with no tests
		suite.Cases = []junitCase{{Class: suite.Name, Name: "no findings"}}
	}
	suite.Tests = len(suite.Cases)
	out, err := xml.MarshalIndent(struct {
		XMLName xml.Name   `xml:"testsuites"`
		Suite   junitSuite `xml:"testsuite"`
	}{Suite: suite}, "", "  ")
	if err != nil {
		return err
	}
	_, err = io.WriteString(w, xml.Header+string(out)+"\n")
	return err
}
