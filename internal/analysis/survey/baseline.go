package survey

import (
	"encoding/json"
	"fmt"
	"os"

	"telltale/internal/analysis/check"
	"telltale/internal/base/finding"
)

// WriteBaseline accepts all of the findings, in the file at path.
func WriteBaseline(path string, findings []finding.Finding) error {
	text, err := json.MarshalIndent(check.BaselineOf(findings), "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(path, append(text, '\n'), 0o644)
}

// ApplyBaseline returns the findings that the file at path does not accept, and how many of its own are gone.
func ApplyBaseline(path string, findings []finding.Finding) (fresh []finding.Finding, gone int, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, 0, fmt.Errorf("%w (--update-baseline creates it)", err)
	}
	baseline, err := check.ParseBaseline(data)
	if err != nil {
		return nil, 0, fmt.Errorf("%s: %w", path, err)
	}
	fresh, gone = baseline.Filter(findings)
	return fresh, gone, nil
}
