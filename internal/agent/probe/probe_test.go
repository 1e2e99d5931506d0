package probe

import (
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	networking "istio.io/api/networking/v1alpha3"
)

func TestEachKindOfProbe(t *testing.T) {
	web := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/moved" {
			http.Redirect(w, r, "/sick", http.StatusFound)
		} else if r.Host != "app.test" {
			w.WriteHeader(http.StatusBadRequest)
		}
	}))
	t.Cleanup(web.Close)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server, service := grpc.NewServer(), health.NewServer()
	service.SetServingStatus("sick", healthpb.HealthCheckResponse_NOT_SERVING)
	healthpb.RegisterHealthServer(server, service)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)

	port := func(l net.Listener) string {
		_, digits, _ := net.SplitHostPort(l.Addr().String())
		return digits
	}
	https := `"scheme": "HTTPS", "port": ` + port(web.Listener)
	for method, passes := range map[string]bool{
		`"httpGet": {` + https + `, "httpHeaders": [{"name": "Host", "value": "app.test"}]}`: true,
		`"httpGet": {` + https + `, "path": "moved"}`:                                        false,
		`"httpGet": {` + https + `, "path": "/sick"}`:                                        false,
		`"tcpSocket": {"port": ` + port(listener) + `}`:                                      true,
		`"grpc": {"port": ` + port(listener) + `}`:                                           true,
		`"grpc": {"service": "sick", "port": ` + port(listener) + `}`:                        false,
		`"exec": {"command": ["true"]}`:                                                      true,
		`"exec": {"command": ["false"]}`:                                                     false,
	} {
		probe := &networking.ReadinessProbe{}
		if err := probe.UnmarshalJSON([]byte(`{"timeoutSeconds": 60, ` + method + `}`)); err != nil {
			t.Fatal(err)
		}
		if err := (Prober{Host: "127.0.0.1"}).Once(t.Context(), Probe{ReadinessProbe: probe}); (err == nil) != passes {
			t.Errorf("%s: got %v, want passing to be %t", method, err, passes)
		}
	}
}

func TestAVerdictChangesOnlyAfterItsThreshold(t *testing.T) {
	const results, want = "+-++--+----++", "...H.....S..H"
	v, got := verdict{pass: 2, fail: 3}, ""
	for _, result := range results {
		switch {
		case !v.changes(result == '+'):
			got += "."
		case v.healthy:
			got += "H"
		default:
			got += "S"
		}
	}
	if got != want {
		t.Errorf("after %s\n  got %s\n want %s", results, got, want)
	}
}
