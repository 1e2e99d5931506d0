package testbed

import (
	"fmt"
	"os"
	"testing"
	"time"

	"go.uber.org/goleak"
)

// RunWithoutLeaks is a TestMain that fails if a goroutine outlives the tests. By itself goleak gives one only half a second to end.
func RunWithoutLeaks(m *testing.M) {
	if code := m.Run(); code != 0 {
		os.Exit(code)
	}
	for deadline := time.Now().Add(Patience); ; {
		leaks := goleak.Find()
		if leaks == nil {
			return
		}
		if time.Now().After(deadline) {
			fmt.Fprintln(os.Stderr, leaks)
			os.Exit(1)
		}
	}
}
