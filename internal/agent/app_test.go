package agent

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"telltale/internal/agent/probe"
)

func TestAProbeReachesTheApplicationAsTheKubelets(t *testing.T) {
	seen := make(chan string, 1)
	app := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		seen <- fmt.Sprint(r.Header["User-Agent"], r.Header["Accept"], r.Header["Cookie"])
	}))
	defer app.Close()
	probes, err := newAppProbes(fmt.Sprintf(`{"/app-health/app/readyz": {"timeoutSeconds": 60,
		"httpGet": {"port": %d, "httpHeaders": [{"name": "accept", "value": "text/plain"}]}}}`, app.Listener.Addr().(*net.TCPAddr).Port),
		probe.Prober{Host: "127.0.0.1"}, nil)
	if err != nil {
		t.Fatal(err)
	}
	for _, agent := range []string{"kube-probe/1.34", "kube-probe/1.35"} {
		request, answer := httptest.NewRequest(http.MethodGet, "/app-health/app/readyz", nil), httptest.NewRecorder()
		request.Header = http.Header{"User-Agent": {agent}, "Accept": {"*/*"}, "Cookie": {"a=b"}}
		if probes.ServeHTTP(answer, request); answer.Code != http.StatusOK {
			t.Fatal(answer.Body)
		}
		if got, want := <-seen, "["+agent+"] [text/plain] []"; got != want {
			t.Errorf("the application got the headers %s, want %s", got, want)
		}
	}
}
