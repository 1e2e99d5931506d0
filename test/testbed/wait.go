package testbed

import (
	"testing"
	"time"
)

// Patience is how long a test waits for anything. It is generous, since a passing test never waits it out.
const Patience = 60 * time.Second

// Eventually polls until check returns nil, and ends the test with the last error if it never does.
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("still after %s: %v", Patience, err)
		}
		time.Sleep(pause)
	}
}
