// Package junit writes test results in the XML format that CI systems read.
package junit

import (
	"encoding/xml"
	"fmt"
	"io"
)

// Case is one test. It has passed unless it has a Failure or is Skipped.
type Case struct {
	Class   string   `xml:"classname,attr"`
	Name    string   `xml:"name,attr"`
	File    string   `xml:"file,attr,omitempty"`
	Line    int      `xml:"line,attr,omitempty"`
	Failure *Problem `xml:"failure"`
	Skipped *Problem `xml:"skipped"`
	Output  string   `xml:"system-out,omitempty"`
}

// Problem is why a test failed or was skipped.
type Problem struct {
	Type    string `xml:"type,attr,omitempty"`
	Message string `xml:"message,attr"`
	Text    string `xml:",chardata"`
}

type suite struct {
	Name     string `xml:"name,attr"`
	Tests    int    `xml:"tests,attr"`
	Failures int    `xml:"failures,attr"`
	Skipped  int    `xml:"skipped,attr"`
	Cases    []Case `xml:"testcase"`
}

// Report is a list of suites. The zero value is an empty one.
type Report struct{ suites []*suite }

// Add appends a test to the last suite, or starts a new suite if the last has another name.
func (r *Report) Add(name string, c Case) {
	if len(r.suites) == 0 || r.suites[len(r.suites)-1].Name != name {
		r.suites = append(r.suites, &suite{Name: name})
	}
	s := r.suites[len(r.suites)-1]
	s.Cases, s.Tests = append(s.Cases, c), s.Tests+1
	if c.Failure != nil {
		s.Failures++
	}
	if c.Skipped != nil {
		s.Skipped++
	}
}

// Write prints the report as one XML document.
func (r *Report) Write(w io.Writer) error {
	text, err := xml.MarshalIndent(struct {
		XMLName xml.Name `xml:"testsuites"`
		Suites  []*suite `xml:"testsuite"`
	}{Suites: r.suites}, "", "  ")
	if err == nil {
		_, err = fmt.Fprintf(w, "%s%s\n", xml.Header, text)
	}
	return err
}
