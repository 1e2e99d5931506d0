package resource

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"telltale/internal/base/finding"
)

// validationCase is a line of testdata/validation/KIND.txt: the spec (or, for a kind with
// none, the body) without its braces, then => and "ok" or the fields that are refused.
type validationCase struct{ place, manifest, want string }

func validationCases(t testing.TB) []validationCase {
	names, err := filepath.Glob("testdata/validation/*.txt")
	if err != nil || len(names) == 0 {
		t.Fatalf("no cases: %v", err)
	}
	var cases []validationCase
	for _, name := range names {
		data, err := os.ReadFile(name)
		if err != nil {
			t.Fatal(err)
		}
		kind := strings.TrimSuffix(filepath.Base(name), ".txt")
		for i, line := range strings.Split(strings.TrimSpace(string(data)), "\n") {
			body, want, _ := strings.Cut(line, " => ")
			if kind != Secret && kind != EndpointSlice && kind != ConfigMap {
				body = "spec: {" + body + "}"
			}
			metadata := "{name: a}"
			if kind == ConfigMap {
				metadata = "{name: istio, namespace: istio-system}"
			}
			manifest := fmt.Sprintf("apiVersion: %s\nkind: %s\nmetadata: %s\n<<: {%s}\n", kinds[kind].apiVersion(), kind, metadata, body)
			cases = append(cases, validationCase{fmt.Sprintf("%s:%d", name, i+1), manifest, want})
		}
	}
	return cases
}

func TestValidation(t *testing.T) {
	for _, c := range validationCases(t) {
		objects, unreadable := Parse("in.yaml", []byte(c.manifest), Options{})
		if len(objects) != 1 {
			t.Errorf("%s: %v", c.place, unreadable)
			continue
		}
		var fields []string
		for _, f := range objects[0].Findings {
			fields = append(fields, strings.TrimPrefix(f.Field, "spec."))
			if f.Code != finding.InvalidResource || f.Fix == "" || f.Line != 4 {
				t.Errorf("%s: %+v", c.place, f)
			}
		}
		got := "ok"
		if objects[0].Invalid {
			got = strings.Join(fields, " ")
		}
		if got != c.want {
			t.Errorf("%s: got %s, want %s\n%v", c.place, got, c.want, objects[0].Findings)
		}
	}
}

// FuzzParse holds that no input panics, that every finding has a place and
// a fix, and that an object read back from its JSON is the same object.
func FuzzParse(f *testing.F) {
	for i, c := range validationCases(f) {
		if i%8 == 0 {
			f.Add(c.manifest)
		}
	}
	f.Add(route + "---\n" + routeJSON)
	f.Add("kind: List\nitems:\n- &a " + routeJSON + "\n- *a\n")
	f.Add("apiVersion: v1\nkind: ConfigMap\nmetadata: {name: istio, namespace: istio-system}\ndata:\n  mesh: |\n    a: [b\n")
	f.Fuzz(func(t *testing.T, text string) {
		objects, findings := Parse("in.yaml", []byte(text), Options{})
		findings = append(findings, ParseMeshConfig("in.yaml", []byte(text)).Findings...)
		for _, o := range objects {
			findings = append(findings, o.Findings...)
			again, err := FromJSON(o.JSON, Options{})
			if err != nil || again.Ref != o.Ref || again.Invalid != o.Invalid {
				t.Errorf("%s reads back as %+v, %v", o.JSON, again, err)
			}
		}
		for _, f := range findings {
			if f.Line < 1 || f.Column < 1 || f.Message == "" || f.Fix == "" {
				t.Errorf("incomplete finding %+v", f)
			}
		}
	})
}
