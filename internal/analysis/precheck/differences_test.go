package precheck

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/model/resource"
	"telltale/internal/source/target"
)

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestTheTableHasEachCaseOfThePage(t *testing.T) {
	_, page, _ := strings.Cut(read(t, "../../../docs/differences.md"), "| --- | --- | --- |\n")
	page, _, _ = strings.Cut(page, "## Not built")
	cases := lists.Map(regexp.MustCompile(`(?m)^[|-] (.*)`).FindAllStringSubmatch(page, -1), func(m []string) string { return m[1] })
	for _, text := range cases {
		if n := len(lists.Filter(differences, func(d difference) bool { return strings.HasPrefix(text, d.doc) })); n != 1 {
			t.Errorf("the table of differences has %d entries for the case %q", n, text)
		}
	}
	for _, d := range differences {
		if !slices.ContainsFunc(cases, func(text string) bool { return strings.HasPrefix(text, d.doc) }) {
			t.Errorf("docs/differences.md has no case that begins %q", d.doc)
		}
	}
}

func TestADifferenceThatCannotBeFoundIsStated(t *testing.T) {
	manual := read(t, "../../../docs/precheck.md")
	for _, d := range differences {
		if d.find == nil && d.byCheck == "" && (d.says == "" || !strings.Contains(manual, "- "+d.doc)) {
			t.Errorf("nothing finds %q, so it needs a note to print, and a place among the limits of docs/precheck.md", d.doc)
		}
	}
}

// In the file, a comment names by their beginnings the cases that are to be found on its line. No other may be found.
func TestEachDifferenceIsFoundAtItsLine(t *testing.T) {
	text := read(t, "testdata/differences.yaml")
	objects, unreadable := resource.Parse("differences.yaml", []byte(text), resource.Options{})
	var input target.Target
	input.Upserts, input.Unreadable = objects, unreadable
	found := Run(&input, Options{}).Findings()
	for _, f := range found {
		if f.Code == finding.InvalidResource || f.Code == finding.UnreadableInput {
			t.Error(f)
		}
	}
	lines := strings.Split(text, "\n")
	for _, d := range lists.Filter(differences, func(d difference) bool { return d.find != nil }) {
		var want, got []int
		for i, line := range lines {
			_, comment, _ := strings.Cut(line, " # ")
			if comment != "" && slices.ContainsFunc(strings.Split(comment, "; "), func(c string) bool { return strings.HasPrefix(d.doc, c) }) {
				want = append(want, i+1)
			}
		}
		for _, f := range found {
			if strings.Contains(f.Fix, fmt.Sprintf("%q", d.doc)) {
				got = append(got, f.Line)
			}
		}
		if len(want) == 0 || !slices.Equal(got, want) {
			t.Errorf("%q is found at the lines %v, and marked at %v", d.doc, got, want)
		}
	}
}
