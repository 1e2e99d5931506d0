package display

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode"

	"go.yaml.in/yaml/v2"
)

func TestLineEscapesWhatIsNotVisible(t *testing.T) {
	if got, want := Line("é 名\n\x1b[2J\u0092\u202e"), `é 名\n\x1b[2J\u0092\u202e`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestYAMLKeepsEveryCharacter(t *testing.T) {
	runes := []rune{0x2028, 0x2029, 0xfeff, 0xfffd, 0xfffe, 0xffff, 0x1f600}
	for r := range rune(0x100) {
		runes = append(runes, r)
	}
	for _, r := range runes {
		for _, text := range []string{"a" + string(r) + " b", "two\nlines" + string(r), strings.Repeat("k", 1100) + string(r)} {
			document, err := json.Marshal(map[string]string{text: text})
			if err != nil {
				t.Fatal(err)
			}
			printed, err := YAML(document)
			var read map[string]string
			if err == nil {
				err = yaml.Unmarshal(printed, &read)
			}
			if err != nil || read[text] != text {
				t.Errorf("%U came back as %.40q: %v", r, read, err)
			}
			if strings.ContainsFunc(string(printed), func(r rune) bool { return unicode.IsControl(r) && r != '\n' }) {
				t.Errorf("%U is printed raw: %.40q", r, printed)
			}
		}
	}
}

func TestYAMLKeepsNumbers(t *testing.T) {
	got, err := YAML([]byte(`{"b": 9007199254740993, "a": [0.5, 1000000, "1"]}`))
	if want := "a:\n- 0.5\n- 1000000\n- \"1\"\nb: 9007199254740993\n"; err != nil || string(got) != want {
		t.Errorf("got %q, %v", got, err)
	}
}
