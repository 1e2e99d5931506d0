package cli

import (
	"encoding/json"
	"encoding/xml"
	"errors"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"

	"telltale/internal/base/finding"
	"telltale/test/testbed"
)

// runInProcess runs a command as Main does, and returns its standard output and exit code.
func runInProcess(t *testing.T, stdin string, args ...string) (string, int) {
	t.Helper()
	var out, log strings.Builder
	root := newRoot()
	root.SetArgs(args)
	root.SetIn(strings.NewReader(stdin))
	root.SetOut(&out)
	root.SetErr(&log)
	switch err := root.Execute(); {
	case err == nil:
		return out.String(), 0
	case errors.Is(err, errProblem):
		return out.String(), 1
	default:
		return err.Error(), 2
	}
}

const (
	withAnError  = "--- VirtualService web\ngateways: [publik]\n"
	withAWarning = "--- PeerAuthentication web\nselector: {matchLabels: {app: wbe}}\n"
)

func TestEveryFormatHasTheSameExitCode(t *testing.T) {
	for _, c := range []struct {
		name, input, failOn string
		want                int
	}{
		{"a sound mesh", manifests(t, "", ""), "info", 0},
		{"an error", manifests(t, withAnError, ""), "error", 1},
		{"a warning", manifests(t, withAWarning, ""), "error", 0},
		{"a warning that counts", manifests(t, withAWarning, ""), "warning", 1},
		{"a file that does not parse", "apiVersion: v1\nkind: [", "error", 1},
		{"no input", "", "error", 2},
		{"only comments", "---\n# Source: chart/templates/empty.yaml\n", "error", 2},
	} {
		for _, format := range finding.Formats {
			if out, got := runInProcess(t, c.input, "check", "-o", format, "--fail-on", c.failOn, "-"); got != c.want {
				t.Errorf("%s as %s: exit %d, want %d\n%s", c.name, format, got, c.want, out)
			}
		}
	}
}

// awkwardReport checks a file whose name and content are special in every format.
func awkwardReport(t *testing.T, format string) string {
	t.Helper()
	input := manifests(t, `--- VirtualService web
http: [{match: [{method: {exact: "</a>]]>[x](y) {0} %0A\n::error::\e[2J"}}], route: [{destination: {host: web, subset: v9}}]}]
--- DestinationRule web
host: web
`, "")
	t.Chdir(t.TempDir())
	if err := os.WriteFile(awkwardFile, []byte(input), 0o644); err != nil {
		t.Fatal(err)
	}
	out, _ := runInProcess(t, "", "check", "-o", format, awkwardFile)
	return out
}

const awkwardFile = "a, <b> & 100%.yaml"

func TestUsersTextStaysText(t *testing.T) {
	t.Run("text", func(t *testing.T) {
		if out := awkwardReport(t, "text"); strings.Contains(out, "\x1b") || strings.Contains(out, "\n::") ||
			!strings.Contains(out, `\n::ERROR::\x1b[2J`) {
			t.Error(out)
		}
	})
	t.Run("github", func(t *testing.T) {
		lines := slices.Collect(strings.Lines(awkwardReport(t, "github")))
		if len(lines) != 2 || !strings.HasPrefix(lines[0], "::error file=a%2C <b> & 100%25.yaml,line=") || !strings.Contains(lines[0], "%250A") {
			t.Error(lines)
		}
	})
	t.Run("json", func(t *testing.T) {
		var report struct{ Findings []finding.Finding }
		if err := json.Unmarshal([]byte(awkwardReport(t, "json")), &report); err != nil || len(report.Findings) != 2 ||
			report.Findings[0].File != awkwardFile || !strings.Contains(report.Findings[0].Fix, "\n::ERROR::\x1b") {
			t.Errorf("%+v, %v", report, err)
		}
	})
	t.Run("junit", func(t *testing.T) {
		var report struct {
			Failures []string `xml:"testsuite>testcase>failure"`
		}
		if err := xml.Unmarshal([]byte(awkwardReport(t, "junit")), &report); err != nil ||
			len(report.Failures) != 2 || !strings.Contains(report.Failures[0], "</A>]]>") {
			t.Errorf("%+v, %v", report, err)
		}
	})
}

func TestSARIFHasWhatTheStandardRequires(t *testing.T) {
	type text struct{ Text string }
	type location struct {
		ID               int
		PhysicalLocation struct {
			ArtifactLocation struct{ URI string }
			Region           struct{ StartLine, StartColumn int }
		}
	}
	var log struct {
		Version string
		Runs    []struct {
			Tool struct {
				Driver struct {
					Name  string
					Rules []struct {
						ID               string
						ShortDescription text
					}
				}
			}
			Results []struct {
				RuleID, Level               string
				RuleIndex                   int
				Message                     text
				Locations, RelatedLocations []location
			}
		}
	}
	if err := json.Unmarshal([]byte(awkwardReport(t, "sarif")), &log); err != nil ||
		log.Version != "2.1.0" || len(log.Runs) != 1 || len(log.Runs[0].Results) != 2 {
		t.Fatalf("%+v, %v", log, err)
	}
	driver := log.Runs[0].Tool.Driver
	for _, result := range log.Runs[0].Results {
		if rule := driver.Rules[result.RuleIndex]; driver.Name == "" || rule.ID != result.RuleID ||
			rule.ShortDescription.Text == "" || result.Level != "error" {
			t.Errorf("rule %+v for %+v", rule, result)
		}
		if message := result.Message.Text; message == "" || strings.Contains(message, "](") {
			t.Errorf("the message is empty or holds a link: %q", message)
		}
		for _, l := range append(result.Locations, result.RelatedLocations...) {
			place := l.PhysicalLocation
			if uri, err := url.Parse(place.ArtifactLocation.URI); err != nil || uri.Path != awkwardFile ||
				strings.ContainsAny(place.ArtifactLocation.URI, " <>") ||
				place.Region.StartLine < 1 || place.Region.StartColumn < 1 {
				t.Errorf("location %+v, %v", l, err)
			}
		}
	}
}

// Whether a file exists is beyond the verdict, and a real Envoy finds out.
func TestCheckAsksARealEnvoy(t *testing.T) {
	t.Setenv("TELLTALE_ENVOY", testbed.EnvoyPath(t))
	const patch = `--- EnvoyFilter script
workloadSelector: {labels: {app: web}}
configPatches:
- applyTo: HTTP_FILTER
  match: {context: SIDECAR_INBOUND}
  patch:
    operation: INSERT_FIRST
    value:
      name: script
      typed_config:
        '@type': type.googleapis.com/envoy.extensions.filters.http.lua.v3.Lua
<         default_source_code: {filename: /no/such/script.lua}
>         default_source_code: {inline_string: 'function envoy_on_request(h) end'}
`
	for side, want := range map[string]int{"<": 1, ">": 0} {
		if out, got := runInProcess(t, manifests(t, patch, side), "check", "--envoy", "-"); got != want ||
			strings.Contains(out, "[envoy-rejected]") != (want == 1) {
			t.Errorf("exit %d, want %d\n%s", got, want, out)
		}
	}
}
