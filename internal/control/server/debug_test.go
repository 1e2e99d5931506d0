package server

import (
	"context"
	"io/fs"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"telltale/internal/control/ca"
	"telltale/internal/model/resource"
	"telltale/internal/source/files"
)

func TestDebugRoutesNeedLoopbackOrTheToken(t *testing.T) {
	const token, local, remote = "0123456789abcdef", "127.0.0.1:4000", "192.0.2.1:4000"
	for _, c := range []struct {
		name, configured, from, url, presented string
		want                                   int
	}{
		{"loopback", "", local, "http://localhost:15014/debug/status", "", 200},
		{"metrics are open", "", remote, "http://mesh/metrics", "", 200},
		{"so is readiness", "", remote, "http://mesh/ready", "", 503},
		{"no token is set", "", remote, "http://127.0.0.1/debug/dump", "", 403},
		{"a name that resolves to loopback", "", local, "http://page.example/debug/dump", "", 403},
		{"no token is given", token, remote, "http://mesh/debug/pprof/heap", "", 401},
		{"the wrong token", token, remote, "http://mesh/debug/status", "guess", 401},
		{"the token", token, remote, "http://mesh/debug/status", token, 200},
	} {
		t.Run(c.name, func(t *testing.T) {
			s, err := New(t.Context(), Options{
				Source: files.NewFolder(t.TempDir(), resource.Options{}), DebugToken: func() string { return c.configured },
			})
			if err != nil {
				t.Fatal(err)
			}
			request, response := httptest.NewRequest(http.MethodGet, c.url, nil), httptest.NewRecorder()
			request.RemoteAddr = c.from
			request.Header.Set("Authorization", "Bearer "+c.presented)
			if s.handler().ServeHTTP(response, request); response.Code != c.want {
				t.Errorf("got %d %s, want %d", response.Code, response.Body, c.want)
			}
		})
	}
}

func TestADamagedRootStopsTheServer(t *testing.T) {
	options := Options{Source: files.NewFolder(t.TempDir(), resource.Options{}), StateDir: t.TempDir(), TLSAddr: "127.0.0.1:0"}
	if _, err := ca.Open(t.Context(), ca.Options{Store: ca.StateFolder(options.StateDir)}); err != nil {
		t.Fatal(err)
	}
	roots, _ := filepath.Glob(filepath.Join(options.StateDir, "ca", "*"))
	for _, file := range roots {
		if err := os.Truncate(file, 10); err != nil {
			t.Fatal(err)
		}
	}
	if _, err := New(t.Context(), options); err == nil {
		t.Fatal("the server started, with a root that no workload trusts")
	}
}

type readOnlyStore struct{ ca.Store }

func (readOnlyStore) Create(context.Context, ca.Material) error { return fs.ErrPermission }

func TestAFirstRootThatCannotBeSavedIsKeptInMemory(t *testing.T) {
	var log strings.Builder
	store := ca.OrMemory(readOnlyStore{ca.Memory()}, slog.New(slog.NewTextHandler(&log, nil)))
	if _, err := ca.Open(t.Context(), ca.Options{Store: store}); err != nil || !strings.Contains(log.String(), "cannot save the CA's root") {
		t.Fatalf("got %v, and the log %q", err, log.String())
	}
}
