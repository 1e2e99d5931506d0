package finding

import (
	"encoding/json"
	"encoding/xml"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

const awkward = "a <b> & \"c\" 100%\n::error::\x1b[31m"

func written(t *testing.T, format string) string {
	t.Helper()
	web := Ref{"VirtualService", "shop", "web"}
	first := New(InvalidResource, web.At("spec.hosts[0]"), awkward, "mend it")
	first.Position, first.Excerpt = Position{"my dir/a,b.yaml", 9, 6}, Excerpt{"  世界: ", "oops", " # why"}
	first.Notes = []string{"it matters"}
	first.Related = []Related{{web.At("spec"), Position{"b.yaml", 2, 1}, "the other end"}}
	second := New(UnsupportedField, web.At("spec.x"), "from no file", "")
	var out strings.Builder
	report := Report{Findings: []Finding{first, second}, Checked: []Ref{web, {Kind: "Namespace", Name: "shop"}}}
	if err := Write(&out, format, report); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestTextAndGitHubKeepAUsersTextOnItsLine(t *testing.T) {
	for format, want := range map[string]string{
		"text": `my dir/a,b.yaml:9:6: error: a <b> & "c" 100%\n::error::\x1b[31m [invalid-resource]
    9 |   世界: oops # why
      |         ^^^^
  note: it matters
  see: b.yaml:2:1: the other end
  help: mend it

VirtualService shop/web spec.x: warning: from no file [unsupported-field]
`,
		"github": `::error file=my dir/a%2Cb.yaml,line=9,col=6,title=invalid-resource::a <b> & "c" 100%25\n::error::\x1b[31m` +
			`%0Anote: it matters%0Asee: b.yaml:2:1: the other end%0Ahelp: mend it
::warning title=unsupported-field::VirtualService shop/web spec.x: from no file
`,
	} {
		if diff := cmp.Diff(want, written(t, format)); diff != "" {
			t.Errorf("%s:\n%s", format, diff)
		}
	}
}

func TestStructuredFormatsReadBack(t *testing.T) {
	var plain struct{ Findings []Finding }
	if err := json.Unmarshal([]byte(written(t, "json")), &plain); err != nil ||
		plain.Findings[0].Message != awkward || plain.Findings[0].Related[0].Line != 2 {
		t.Errorf("JSON: %+v, %v", plain, err)
	}
	var junit struct {
		Suite struct {
			Failures int        `xml:"failures,attr"`
			Cases    []struct{} `xml:"testcase"`
		} `xml:"testsuite"`
	}
	if err := xml.Unmarshal([]byte(written(t, "junit")), &junit); err != nil || len(junit.Suite.Cases) != 3 || junit.Suite.Failures != 1 {
		t.Errorf("JUnit: %+v, %v", junit, err)
	}
	var sarif sarifLog
	if err := json.Unmarshal([]byte(written(t, "sarif")), &sarif); err != nil {
		t.Fatal(err)
	}
	run := sarif.Runs[0]
	if place := run.Results[0].Locations[0].Physical; place.Artifact.URI != "my%20dir/a,b.yaml" || place.Region.Line != 9 {
		t.Errorf("SARIF place: %+v", place)
	}
	if rule := run.Tool.Driver.Rules[run.Results[1].RuleIndex]; rule.ID != UnsupportedField {
		t.Errorf("SARIF rule: %+v", rule)
	}
}

func TestSortedKeepsTheWorstOfEachCause(t *testing.T) {
	at := func(line int, severity Severity) Finding {
		return Finding{Severity: severity, Position: Position{"a.yaml", line, 1}}
	}
	got := Sorted([]Finding{at(10, Info), at(9, Warning), at(10, Error), at(9, Warning)})
	if diff := cmp.Diff([]Finding{at(9, Warning), at(10, Error)}, got); diff != "" {
		t.Error(diff)
	}
	if summary := Summary(got); summary != "1 error, 1 warning" {
		t.Error(summary)
	}
}
