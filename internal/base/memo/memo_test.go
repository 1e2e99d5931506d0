package memo

import (
	"testing"

	"pgregory.net/rapid"
)

var (
	numbers = NewInput[int, int]("number")
	parity  = Define("parity", func(c *Ctx, key int) int { return numbers.Get(c, key) % 2 }, Same)
	// follow reads a different input depending on the value of the first.
	follow = Define("follow", func(c *Ctx, key int) int {
		if parity.Get(c, key) == 0 {
			return 0
		}
		return numbers.Get(c, numbers.Get(c, key)) + parity.Get(c, key+1)
	}, Same)
)

func TestAnEqualValueStopsTheChange(t *testing.T) {
	g := NewGraph()
	numbers.Set(g, 1, 2)
	w := Watch(g, func(c *Ctx) int { return follow.Get(c, 1) }, func() {})
	w.Get()
	numbers.Set(g, 1, 4)
	w.Get()
	if got := g.Computed(); got["parity"] != 2 || got["follow"] != 1 {
		t.Errorf("computed %v, want parity twice and follow once", got)
	}
}

func TestAPanicLeavesTheGraphUsable(t *testing.T) {
	inverse := Define("inverse", func(c *Ctx, key int) int { return 100 / numbers.Get(c, key) }, nil)
	g := NewGraph()
	w := Watch(g, func(c *Ctx) int { return inverse.Get(c, 1) }, func() {})
	func() {
		defer func() {
			if recover() == nil {
				t.Error("dividing by a missing input did not panic")
			}
		}()
		w.Get()
	}()
	g.Sweep()
	numbers.Set(g, 1, 4)
	if got := w.Get(); got != 25 {
		t.Errorf("got %d, want 25", got)
	}
}

func TestAnyEditsGiveWhatAFreshGraphGives(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		key, g, inputs := rapid.IntRange(0, 5), NewGraph(), map[int]int{}
		sum := func(c *Ctx) int { return follow.Get(c, 0) + 10*follow.Get(c, 1) + 100*follow.Get(c, 2) }
		notified := false
		w := Watch(g, sum, func() { notified = true })
		last := w.Get()
		t.Repeat(map[string]func(*rapid.T){
			"set": func(t *rapid.T) {
				k, v := key.Draw(t, "key"), key.Draw(t, "value")
				inputs[k] = v
				numbers.Set(g, k, v)
			},
			"delete": func(t *rapid.T) {
				k := key.Draw(t, "key")
				delete(inputs, k)
				numbers.Delete(g, k)
			},
			"ask":   func(t *rapid.T) { follow.Get(g.Read(), key.Draw(t, "key")) },
			"sweep": func(*rapid.T) { g.Sweep() },
			"get": func(t *rapid.T) {
				fresh := NewGraph()
				for k, v := range inputs {
					numbers.Set(fresh, k, v)
				}
				got, want := w.Get(), sum(fresh.Read())
				if got != want || got != last && !notified {
					t.Fatalf("got %d after %d, want %d; notified: %v", got, last, want, notified)
				}
				last, notified = got, false
			},
		})
		w.Close()
		if g.Sweep(); g.Size() != len(inputs) {
			t.Fatalf("%d values outlive the watcher, want only the %d inputs", g.Size(), len(inputs))
		}
	})
}
