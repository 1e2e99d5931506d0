package ui

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"telltale/internal/base/finding"
	"telltale/internal/model/resource"
)

func TestTheGraphIsDrawnOnlyWhenAskedForAndChanged(t *testing.T) {
	var found []finding.Finding
	reads := 0
	source := Source{
		Objects:  func() []*resource.Object { reads++; return nil },
		Findings: func() []finding.Finding { return found },
		Held:     func() []finding.Finding { return nil },
		Checking: func() bool { return false },
	}
	routes := http.NewServeMux()
	Register(routes, source)
	routes.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, Path, nil))
	if reads != 0 {
		t.Errorf("the objects were read %d times before anyone asked for the graph", reads)
	}

	l := &live{source: source}
	var pending string
	get := func(etag string) int {
		request, response := httptest.NewRequest(http.MethodGet, Path+"graph", nil), httptest.NewRecorder()
		request.Header.Set("If-None-Match", etag)
		l.serveGraph(response, request)
		pending = response.Header().Get(behindHeader)
		return response.Code
	}
	get("")
	first := l.latest
	first.restsUntil = time.Time{}
	if code := get(first.etag); code != http.StatusNotModified || l.latest != first {
		t.Errorf("with nothing changed: status %d, drawn again: %t", code, l.latest != first)
	}
	found, first.restsUntil = []finding.Finding{{Message: "new"}}, time.Now().Add(time.Hour)
	if code := get(first.etag); code != http.StatusNotModified || pending == "" {
		t.Errorf("while resting: status %d, redraw pending %q", code, pending)
	}
	first.restsUntil = time.Time{}
	if code := get(first.etag); code != http.StatusOK || pending != "" {
		t.Errorf("after a change: status %d, redraw pending %q", code, pending)
	}
}
