package check

import (
	"regexp"
	"testing"
)

func TestEveryRuleHasItsOwnNameAndASentence(t *testing.T) {
	name, sentence := regexp.MustCompile(`^[a-z]+(-[a-z0-9]+)*$`), regexp.MustCompile(`^[A-Z].*\.$`)
	seen := map[string]bool{}
	for _, r := range rules {
		if !name.MatchString(r.Name) || seen[r.Name] {
			t.Errorf("rule %q: the name must be lower-case words with dashes, and unique", r.Name)
		}
		if !sentence.MatchString(r.Doc) || len(r.Kinds) == 0 || r.Check == nil {
			t.Errorf("rule %q needs a sentence for its Doc, some Kinds and a Check", r.Name)
		}
		seen[r.Name] = true
	}
}
