package compiled

import (
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"telltale/internal/base/finding"
)

func TestPackedMarksComeBackAsTheyWere(t *testing.T) {
	text := rapid.SampledFrom([]string{"", "a", "\x00", "routes[0]", "é", strings.Repeat("long", 5000)})
	mark := rapid.Custom(func(t *rapid.T) Mark {
		object := finding.Ref{Kind: text.Draw(t, "kind"), Namespace: text.Draw(t, "namespace"), Name: text.Draw(t, "name")}
		return Mark{text.Draw(t, "path"), finding.Origin{Object: object, Field: text.Draw(t, "field")}}
	})
	rapid.Check(t, func(t *rapid.T) {
		marks := Marks(rapid.SliceOf(mark).Draw(t, "marks"))
		if got := marks.pack().unpack(); !slices.Equal(got, marks) {
			t.Fatalf("got %v, want %v", got, marks)
		}
	})
}
