package tablepatch

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestAPatchTurnsAnyTableIntoAnyOtherAndCarriesOnlyNewHosts(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		hosts := rapid.SliceOfDistinct(rapid.StringMatching(`[a-h]?`), rapid.ID)
		from, to := hosts.Draw(t, "from"), hosts.Draw(t, "to")
		steps := Steps(from, to, func(h string) string { return h }, func(h string) []byte { return []byte(h) })
		patch, err := Unmarshal(Patch{Name: "80", Base: "v1", Head: []byte("head"), Steps: steps}.Marshal())
		if err != nil || patch.Name != "80" || patch.Base != "v1" || string(patch.Head) != "head" {
			t.Fatalf("got %+v, %v", patch, err)
		}
		got, err := Apply(patch.Steps, from, func(h []byte) string {
			if slices.Contains(from, string(h)) {
				t.Errorf("%q was sent again", h)
			}
			return string(h)
		})
		if err != nil || !slices.Equal(got, to) {
			t.Errorf("got %q, %v", got, err)
		}
	})
}

func TestAPatchThatDoesNotFitIsRefused(t *testing.T) {
	if _, err := Apply([]Step{{From: 1, Count: 2}}, []int{1, 2}, nil); err == nil {
		t.Error("a step went past the end of the table")
	}
	whole := Patch{Steps: []Step{{From: 300, Count: 300}}}.Marshal()
	if _, err := Unmarshal(whole[:len(whole)-1]); err == nil {
		t.Error("a patch that was cut short was read")
	}
}
