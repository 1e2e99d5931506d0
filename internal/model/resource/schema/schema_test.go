package schema

import (
	"maps"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestEveryRuleOfTheCRDsIsWrittenInGo(t *testing.T) {
	used := map[string]bool{}
	var walk func(*Schema)
	walk = func(s *Schema) {
		if s == nil {
			return
		}
		for _, rule := range s.Rules {
			used[rule.Message] = true
		}
		walk(s.Items)
		walk(s.Values)
		for _, property := range s.Properties {
			walk(property)
		}
	}
	walk(&Schema{Properties: byKind()})
	if diff := cmp.Diff(slices.Sorted(maps.Keys(used)), slices.Sorted(maps.Keys(rules))); diff != "" {
		t.Errorf("-CRDs +Go:\n%s", diff)
	}
}
