package server

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"telltale/internal/model/resource"
	"telltale/internal/source/files"
)

func TestThePageNeedsLoopbackOrTheTokenAndIsReadOnly(t *testing.T) {
	const token = "0123456789abcdef"
	s, err := New(t.Context(), Options{Source: files.NewFolder(t.TempDir(), resource.Options{}), DebugToken: func() string { return token }})
	if err != nil {
		t.Fatal(err)
	}
	// httptest's requests come from off loopback, and touch no socket.
	ask := func(route, password string) *httptest.ResponseRecorder {
		method, path, _ := strings.Cut(route, " ")
		request, response := httptest.NewRequest(method, path, nil), httptest.NewRecorder()
		request.SetBasicAuth("anyone", password)
		s.handler().ServeHTTP(response, request)
		return response
	}
	for route, want := range map[string]int{
		"GET /": http.StatusFound, "GET /ui/": http.StatusOK, "GET /ui/graph": http.StatusOK,
		"POST /ui/trace": http.StatusBadRequest, "PUT /ui/graph": http.StatusMethodNotAllowed,
	} {
		if got := ask(route, "guess").Code; got != http.StatusUnauthorized {
			t.Errorf("%s with the wrong token: got %d", route, got)
		}
		if got := ask(route, token).Code; got != want {
			t.Errorf("%s with the token: got %d, want %d", route, got, want)
		}
	}
	if policy := ask("GET /ui/", token).Header().Get("Content-Security-Policy"); !strings.HasPrefix(policy, "default-src 'none';") {
		t.Errorf("the policy is %q", policy)
	}
}
