package finding

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"io"
	"net/url"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// The parts of SARIF 2.1.0 that code scanning services read.
type (
	sarifLog struct {
		Schema  string     `json:"$schema"`
		Version string     `json:"version"`
		Runs    []sarifRun `json:"runs"`
	}
	sarifRun struct {
		Tool struct {
			Driver struct {
				Name    string      `json:"name"`
				Version string      `json:"version,omitempty"`
				Rules   []sarifRule `json:"rules"`
			} `json:"driver"`
		} `json:"tool"`
		ColumnKind string        `json:"columnKind"`
		Results    []sarifResult `json:"results"`
	}
	sarifRule struct {
		ID       Code      `json:"id"`
		Short    sarifText `json:"shortDescription"`
		Full     sarifText `json:"fullDescription"`
		Help     sarifText `json:"help"`
		Defaults struct {
			Level string `json:"level"`
		} `json:"defaultConfiguration"`
	}
	sarifResult struct {
		RuleID       Code              `json:"ruleId"`
		RuleIndex    int               `json:"ruleIndex"`
		Level        string            `json:"level"`
		Message      sarifText         `json:"message"`
		Locations    []sarifLocation   `json:"locations"`
		Related      []sarifLocation   `json:"relatedLocations,omitempty"`
		Fingerprints map[string]string `json:"partialFingerprints"`
	}
	sarifLocation struct {
		ID       int            `json:"id,omitempty"`
		Physical sarifPhysical  `json:"physicalLocation"`
		Logical  []sarifLogical `json:"logicalLocations,omitempty"`
		Message  sarifText      `json:"message,omitzero"`
	}
	sarifPhysical struct {
		Artifact struct {
			URI string `json:"uri"`
		} `json:"artifactLocation"`
		Region struct {
			Line   int `json:"startLine"`
			Column int `json:"startColumn,omitempty"`
		} `json:"region"`
	}
	sarifLogical struct {
		Name string `json:"fullyQualifiedName"`
	}
	sarifText struct {
		Text string `json:"text"`
	}
)

var sarifLevels = map[Severity]string{Error: "error", Warning: "warning", Info: "note"}

func writeSARIF(w io.Writer, report Report) error {
	run := sarifRun{ColumnKind: "unicodeCodePoints", Results: []sarifResult{}}
	driver := &run.Tool.Driver
	driver.Name, driver.Version, driver.Rules = "telltale", report.Version, []sarifRule{}
	for _, f := range report.Findings {
		index := slices.IndexFunc(driver.Rules, func(rule sarifRule) bool { return rule.ID == f.Code })
		if index < 0 {
			index = len(driver.Rules)
			driver.Rules = append(driver.Rules, ruleOf(f))
		}
		result := sarifResult{
			RuleID: f.Code, RuleIndex: index, Level: sarifLevels[f.Severity], Message: messageOf(f.body()),
			Locations:    []sarifLocation{report.locationOf(f.Position, f.Origin)},
			Fingerprints: map[string]string{"telltale/v1": f.Fingerprint()},
		}
		for i, related := range f.Related {
			location := report.locationOf(related.Position, related.Origin)
			location.ID, location.Message = i+1, messageOf(related.Message)
			result.Related = append(result.Related, location)
		}
		run.Results = append(run.Results, result)
	}
	return newEncoder(w).Encode(sarifLog{"https://json.schemastore.org/sarif-2.1.0.json", "2.1.0", []sarifRun{run}})
}

// Fingerprint identifies a finding from run to run, wherever its lines move.
func (f Finding) Fingerprint() string {
	subject := f.Object.String()
	if f.Object == (Ref{}) {
		subject = filepath.ToSlash(f.File)
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q", f.Code, subject, f.Field, f.Message))
	return fmt.Sprintf("%x", sum[:12])
}

// messageOf keeps a user's [text](target) from becoming a link.
func messageOf(text string) sarifText { return sarifText{strings.ReplaceAll(text, "](", "] (")} }

func ruleOf(f Finding) sarifRule {
	entry, _ := Lookup(f.Code)
	summary := cmp.Or(entry.Summary, string(f.Code))
	detail := sarifText{cmp.Or(entry.Detail, summary)}
	rule := sarifRule{ID: f.Code, Short: sarifText{summary}, Full: detail, Help: detail}
	rule.Defaults.Level = sarifLevels[cmp.Or(entry.Severity, f.Severity)]
	return rule
}

// locationOf always gives a path and a line, since GitHub refuses a whole upload in which one result lacks them.
// What came from a pipe or a cluster gets a made-up path that names the object.
func (r Report) locationOf(position Position, origin Origin) sarifLocation {
	var location sarifLocation
	object := origin.Object
	if object != (Ref{}) {
		location.Logical = []sarifLogical{{where(Position{}, origin)}}
	}
	uri := url.URL{Path: r.repoPath(position.File)}
	switch {
	case position.File == "":
		uri.Path = path.Join("cluster", path.Join("/", object.Namespace, object.Kind, object.Name)) + ".yaml"
	case position.File == Stdin, strings.HasPrefix(position.File, "/dev/"):
		uri.Path = path.Join("stdin", path.Join("/", object.Namespace, object.Kind, object.Name)) + ".yaml"
	case filepath.IsAbs(filepath.FromSlash(uri.Path)):
		uri.Scheme, uri.Path = "file", "/"+strings.TrimPrefix(uri.Path, "/")
	}
	location.Physical.Artifact.URI = uri.String()
	location.Physical.Region.Line, location.Physical.Region.Column = max(position.Line, 1), position.Column
	return location
}
