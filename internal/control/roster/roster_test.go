package roster

import (
	"context"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func start(t *testing.T, dir string) (r *Roster, stop func()) {
	r = Open(dir, slog.New(slog.DiscardHandler))
	ctx, cancel := context.WithCancel(t.Context())
	go r.Run(ctx)
	synctest.Wait()
	return r, func() { cancel(); synctest.Wait() }
}

func wantAway(t *testing.T, r *Roster, want ...string) {
	t.Helper()
	if got := slices.Sorted(maps.Keys(r.Away(nil))); !slices.Equal(got, want) {
		t.Errorf("away are %v, want %v", got, want)
	}
}

func TestARestartExpectsOnlyTheProxiesThatMayComeBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		r, stop := start(t, dir)
		r.Connected("left.shop")
		r.Connected("stays.shop")
		r.Disconnected("left.shop")
		time.Sleep(reconnectTime + time.Second)
		r.Disconnected("stays.shop") // as every stream ends when the server stops
		stop()

		r, stop = start(t, dir)
		defer stop()
		wantAway(t, r, "stays.shop")
		time.Sleep(returnTime + memoryTime + time.Second)
		wantAway(t, r)
	})
}

func TestAServerWithNoListGivesProxiesTimeToReconnect(t *testing.T) {
	for file, want := range map[string]bool{"": false, "last-good.jsonl": true, fileName: true} {
		synctest.Test(t, func(t *testing.T) {
			dir := t.TempDir()
			if file != "" {
				if err := os.WriteFile(filepath.Join(dir, file), []byte("{"), 0o600); err != nil {
					t.Fatal(err)
				}
			}
			// The second server follows one that stopped before its list was whole.
			for range 2 {
				r, stop := start(t, dir)
				if got := r.IncompleteUntil().After(time.Now()); got != want {
					t.Errorf("with %q in the state folder, waiting is %v", file, got)
				}
				stop()
			}
		})
	}
}
