package server

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"telltale/internal/base/finding"
	"telltale/internal/model/resource"
	"telltale/internal/source/files"
	"telltale/test/testbed"
)

// The policy's file never changes: its finding follows an edit to the object at the other end.
func TestFindingsFollowTheConfig(t *testing.T) {
	folder := t.TempDir()
	write := func(name, text string) {
		draft := filepath.Join(folder, ".draft")
		testbed.Must(t, os.WriteFile(draft, []byte(text), 0o644))
		testbed.Must(t, os.Rename(draft, filepath.Join(folder, name)))
	}
	service := func(port int) {
		write("service.yaml", fmt.Sprintf("apiVersion: v1\nkind: Service\nmetadata: {name: books, namespace: store}\n"+
			"spec: {clusterIP: 10.0.0.1, ports: [{name: http, port: %d}]}\n", port))
	}
	service(80)
	write("policy.yaml", `apiVersion: networking.istio.io/v1
kind: DestinationRule
metadata: {name: books, namespace: store}
spec:
  host: books
  trafficPolicy: {portLevelSettings: [{port: {number: 8080}, loadBalancer: {simple: RANDOM}}]}
`)
	s, err := New(t.Context(), Options{Source: files.NewFolder(folder, resource.Options{}), Logger: slog.New(slog.DiscardHandler)})
	testbed.Must(t, err)
	ctx, stop := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() { ended <- s.Run(ctx) }()
	defer func() { stop(); testbed.Must(t, <-ended) }()

	get := func(path string) string {
		response := httptest.NewRecorder()
		s.routes.ServeHTTP(response, httptest.NewRequest(http.MethodGet, path, nil))
		return response.Body.String()
	}
	reports := func(want string) func() error {
		return func() error {
			var report struct{ Findings []finding.Finding }
			testbed.Must(t, json.Unmarshal([]byte(get(FindingsPath)), &report))
			got := ""
			for _, f := range report.Findings {
				got += fmt.Sprintf("%s:%d %s", filepath.Base(f.File), f.Line, f.Code)
			}
			if got != want {
				return fmt.Errorf("got %q, want %q", got, want)
			}
			return nil
		}
	}
	testbed.Eventually(t, reports("policy.yaml:6 destination-rule-unused"))
	if want := `telltale_findings{code="destination-rule-unused",severity="warning"} 1`; !strings.Contains(get("/metrics"), want) {
		t.Errorf("the metrics lack %s", want)
	}
	service(8080)
	testbed.Eventually(t, reports(""))
}
