package suite

import (
	"fmt"
	"slices"

	"telltale/internal/base/finding"
	"telltale/internal/model/resource"
	"telltale/internal/source/load"
)

// Report is the outcome of some files.
type Report struct {
	Cases []Case `json:"cases"`
	// Validations counts the validations of all policies that were given samples. Untested lists those that no sample failed.
	Validations int          `json:"validations"`
	Untested    []Validation `json:"untestedValidations"`
	// Unknown are the notes on what the input does not show, and so no case could take into account.
	Unknown []finding.Finding `json:"unknown,omitempty"`

	coverage coverage
}

// Case is one expectation.
type Case struct {
	Name string `json:"name"`
	finding.Position
	Passed bool `json:"passed"`
	// Problem says what was expected and what happened, a line each.
	Problem []string `json:"problem,omitempty"`
}

// sections run the expectations of one sort each. An error is a mistake in the file, not a test that fails.
var sections = []func(*File, Cluster, *Report) error{
	runAdmission,
	runRequests,
}

// Cluster is the live cluster, if there is one, that a file's objects are laid over.
type Cluster struct {
	// Mesh reads its objects, for requests. It is nil if there is no cluster.
	Mesh func() ([]*resource.Object, error)
	// Whole reports whether Mesh has read all of a cluster.
	Whole func() bool
	// Policies returns the local objects with those that admission would consult.
	Policies func(local []*resource.Object) ([]*resource.Object, error)
}

// Run reads and runs each file.
func Run(paths []string, reading load.Options, live Cluster) (*Report, error) {
	report := &Report{coverage: coverage{}}
	for _, path := range paths {
		f, err := Read(path, reading)
		if err != nil {
			return nil, err
		}
		report.Unknown = finding.Sorted(append(report.Unknown, f.unknown...))
		before := len(report.Cases)
		for _, section := range sections {
			if err := section(f, live, report); err != nil {
				return nil, err
			}
		}
		if len(report.Cases) == before {
			return nil, fmt.Errorf("%s expects nothing", path)
		}
	}
	report.Validations, report.Untested = len(report.coverage), report.coverage.untested()
	return report, nil
}

// add records the expectation written at field. It passed if there is no problem.
func (r *Report) add(f *File, field, name string, problem []string) {
	r.Cases = append(r.Cases, Case{Name: name, Position: f.position(field), Passed: len(problem) == 0, Problem: problem})
}

// Failed lists the cases that did not pass.
func (r *Report) Failed() []Case {
	return slices.DeleteFunc(slices.Clone(r.Cases), func(c Case) bool { return c.Passed })
}
