package check

import (
	"fmt"
	"slices"

	"sigs.k8s.io/yaml"

	"telltale/internal/base/finding"
)

const settingsVersion = 1

// Settings are a repo's defaults for the flags of `check`.
type Settings struct {
	Version  int              `json:"version"`
	FailOn   finding.Severity `json:"failOn"`
	Complete bool             `json:"complete"`
	Baseline string           `json:"baseline"` // relative to the settings file
	Suppress []string         `json:"suppress"`
}

// ParseSettings reads the YAML of a settings file.
func ParseSettings(data []byte) (Settings, error) {
	var s Settings
	switch err := yaml.UnmarshalStrict(data, &s); {
	case err != nil:
		return s, err
	case s.Version != settingsVersion:
		return s, fmt.Errorf("it must have version: %d", settingsVersion)
	case !slices.Contains([]finding.Severity{"", finding.Error, finding.Warning, finding.Info}, s.FailOn):
		return s, fmt.Errorf("failOn is %q, and must be error, warning or info", s.FailOn)
	}
	for i, text := range s.Suppress {
		if _, err := ParseSuppression(text); err != nil {
			return s, fmt.Errorf("suppress[%d]: %w", i, err)
		}
	}
	return s, nil
}
