package finding

import (
	"encoding/json"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"telltale/internal/base/display"
)

// Formats are the names that Write takes.
var Formats = []string{"text", "json", "sarif", "junit", "github"}

// Report is what Write prints.
type Report struct {
	Findings []Finding // in the order to print; see Sorted
	// Checked are the objects looked at. In JUnit those with no finding are passing tests.
	Checked []Ref
	// FailOn is the mildest severity that is a failure in JUnit; Error if empty.
	FailOn Severity
	// Version is telltale's, for SARIF.
	Version string
	// Targets are the names of all that were checked, for JSON.
	Targets []string
	// RepoPath, if set, returns the path by which a code host knows a file, for SARIF and GitHub.
	RepoPath func(file string) string
}

// repoPath returns a file's path with slashes.
func (r Report) repoPath(file string) string {
	if r.RepoPath != nil {
		file = r.RepoPath(file)
	}
	return filepath.ToSlash(file)
}

// Write prints the report in one of Formats.
func Write(w io.Writer, format string, report Report) error {
	switch format {
	case "text":
		return WriteText(w, report.Findings)
	case "json":
		return writeJSON(w, report)
	case "sarif":
		return writeSARIF(w, report)
	case "junit":
		return writeJUnit(w, report)
	case "github":
		return writeGitHub(w, report)
	}
	return fmt.Errorf("unknown format %q; use one of %s", format, strings.Join(Formats, ", "))
}

func writeJSON(w io.Writer, report Report) error {
	document := struct {
		Findings []Finding `json:"findings"`
		Targets  []string  `json:"targets,omitempty"`
	}{make([]Finding, len(report.Findings)), report.Targets}
	for i, f := range report.Findings {
		if f.Related == nil {
			f.Related = []Related{}
		}
		document.Findings[i] = f
	}
	return newEncoder(w).Encode(document)
}

func newEncoder(w io.Writer) *json.Encoder {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder
}

// where names the place of a finding: its line, or its object if it came from no file.
func where(position Position, origin Origin) string {
	switch {
	case position.File != "":
		return position.String()
	case origin.Object == Ref{}:
		return "telltale"
	}
	return strings.TrimSpace(origin.Object.String() + " " + origin.Field)
}

// details are the lines below the message, as label and text.
func (f Finding) details() [][2]string {
	var lines [][2]string
	if len(f.Targets) > 0 {
		lines = append(lines, [2]string{"target", FirstFew(f.Targets)})
	}
	for _, note := range f.Notes {
		lines = append(lines, [2]string{"note", note})
	}
	for _, related := range f.Related {
		lines = append(lines, [2]string{"see", where(related.Position, related.Origin) + ": " + related.Message})
	}
	if f.Fix != "" {
		lines = append(lines, [2]string{"help", f.Fix})
	}
	return lines
}

// FirstFew joins the first few names of a list, and counts the rest.
func FirstFew(names []string) string {
	const most = 5
	if len(names) > most {
		return fmt.Sprintf("%s, and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}

// body is the message and its details, for formats that give the position apart.
func (f Finding) body() string {
	lines := []string{display.Line(f.Message)}
	for _, detail := range f.details() {
		lines = append(lines, detail[0]+": "+display.Line(detail[1]))
	}
	return strings.Join(lines, "\n")
}
