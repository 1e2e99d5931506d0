package tree

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"
)

// FuzzAgreesWithKubectl compares with the library that kubectl converts YAML with.
func FuzzAgreesWithKubectl(f *testing.F) {
	for _, scalar := range strings.Fields(`y no On "yes" ~ Null 010 0o10 08 0x1F 0b11 -0b11 1_000 +1 1e3 1.50
		.5 .0_ ._1 .1_0 -.0_ 1. 1e400 -0.0
		1.2.3 1:30 2026-01-02 2026-01-02T03:04:05Z 18446744073709551615 99999999999999999999 0x1p2 - 'a''b' "\u00e9\0" =`) {
		f.Add("a: " + scalar + " \n")
	}
	f.Add("on: 1\n80: 2\nb: !!str 3\nc: !!binary eA==\nd: |+\n  x\n\n")
	f.Add("base: &b {x: 1, y: 2}\nafter: {<<: *b, x: 3}\nbefore: {x: 3, <<: *b}\nmany: {<<: [{x: 4}, *b]}\n'<<': 1\n")
	f.Add(`{"a": [1.0, "\/", {"b": null, "b": true}]}`)
	f.Fuzz(func(t *testing.T, text string) {
		documents := Split(Text([]byte(text)))
		if len(documents) != 1 || bareTag.MatchString(documents[0].Text) {
			return
		}
		root, _, problem := Parse(documents[0].Text)
		if problem != nil {
			return
		}
		var got, want any
		if err := json.Unmarshal(root.JSON(), &got); err != nil && !strings.Contains(err.Error(), "number") {
			t.Fatalf("%s: %v", root.JSON(), err)
		}
		converted, err := yaml.YAMLToJSON([]byte(documents[0].Text))
		if err != nil || json.Unmarshal(converted, &want) != nil || hasOddKey(root) {
			return
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("-kubectl +ours:\n%s", diff)
		}
	})
}

// bareTag makes a scalar a string to kubectl, but the YAML library does not pass it on.
var bareTag = regexp.MustCompile(`!([^a-z!]|$)`)

// hasOddKey finds a key that is a fraction or a huge number, which kubectl rounds to 32 bits.
func hasOddKey(n *Node) bool {
	for i := range n.Children {
		key := n.Children[i].Key
		if kind, _ := resolve(key); kind == Number && (len(key) > 6 || strings.Contains(key, ".")) || hasOddKey(&n.Children[i]) {
			return true
		}
	}
	return false
}

func TestSyntaxErrorsNameTheLineAndCause(t *testing.T) {
	for _, c := range []struct {
		text string
		at   Place
		says string
	}{
		{"a:\n  b: 1\n  c: 2\n  d:\n    - x\n   e: 3\nf: 4\n", Place{6, 4}, "indentation"},
		{"a:\n\tb: 1\n", Place{2, 1}, "spaces"},
		{"a: 1\nhosts:\n- *.example.com\n", Place{3, 3}, "quotes"},
		{"a: 1\nb: \"open\nc: 2\n", Place{2, 4}, "close the quotes"},
		{"a: 1\nb: [x, y\nc: 2\n", Place{2, 4}, "close the bracket"},
		{"a: 1\nb: *missing\n", Place{2, 4}, "anchor"},
		{"a: 1\nb: caf\xe9\n", Place{2, 7}, "UTF-8"},
		{"a: 1\nb: {{ .Values.b }}\n", Place{2, 4}, "Helm"},
		{"{{- if .Values.on }}\na: 1\n{{- end }}\n", Place{1, 1}, "Helm"},
		{"a: |\n  {{ text }}\nb: c: d\n", Place{3, 5}, "quotes"},
		{"a: 1\n<<<<<<< HEAD\nb: 1\n=======\n", Place{2, 1}, "merge conflict"},
		{"{\n \"a\": 1\n \"b\": 2\n}", Place{3, 2}, "JSON"},
		{"  a: 1\nb: 2\n", Place{2, 1}, "indentation"},
		{"```yaml\na: 1\n```\n", Place{1, 1}, "Markdown"},
		{"a:\u00a01\nb: 2\n", Place{1, 3}, "no-break"},
		{"// note\n{\n \"a\": 1\n}", Place{1, 1}, "comment"},
		{"a: .inf\n", Place{1, 4}, "quotes"},
	} {
		if _, _, err := Parse(c.text); err == nil || err.At != c.at || !strings.Contains(err.Message+err.Fix, c.says) {
			t.Errorf("%q: got %+v, want %q at %v", c.text, err, c.says, c.at)
		}
	}
}
