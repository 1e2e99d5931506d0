package debugapi

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"telltale/internal/control/health"
	"telltale/internal/source/kube"
)

// The API server is a stand-in, since a real one has logs only with a kubelet. Each log is the request for it.
func TestAReportHasTheLogsThatAreAskedFor(t *testing.T) {
	routes := http.NewServeMux()
	routes.HandleFunc("/api/v1/namespaces/system/pods", func(w http.ResponseWriter, _ *http.Request) {
		WriteJSON(w, json.RawMessage(`{"apiVersion": "v1", "kind": "PodList", "items": [{
			"metadata": {"name": "plane", "namespace": "system"},
			"spec": {"containers": [{"name": "telltale", "args": ["serve"], "ports": [{"name": "http-monitoring", "containerPort": 1}]}]},
			"status": {"containerStatuses": [{"name": "telltale", "restartCount": 1}]}}]}`))
	})
	routes.HandleFunc("/api/v1/namespaces/{namespace}/pods/{pod}/log", func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprint(w, r.URL.RawQuery, " Bearer hunter2hunter2")
	})
	api := httptest.NewServer(routes)
	defer api.Close()
	cluster, err := kube.NewClient(&rest.Config{Host: api.URL})
	if err != nil {
		t.Fatal(err)
	}
	report := Report{
		Dump:    Dump{Items: []json.RawMessage{[]byte(`{"kind": "Pod", "metadata": {"name": "cart", "namespace": "shop"}}`)}},
		Proxies: []health.Proxy{{Name: "cart", Namespace: "shop"}, {Name: "machine", Namespace: "shop"}},
	}
	want := map[string]string{
		"control-plane/plane.log":          "container=telltale&sinceSeconds=60&tailLines=10000 Bearer [redacted]",
		"control-plane/plane.previous.log": "container=telltale&previous=true&tailLines=10000 Bearer [redacted]",
	}
	for _, ofProxies := range []bool{false, true} {
		if report.Logs = (Logs{Since: time.Minute, OfProxies: ofProxies}); ofProxies {
			want["proxies/cart.shop.log"] = "container=istio-proxy&sinceSeconds=60&tailLines=10000 Bearer [redacted]"
		}
		parts, err := Client{cluster: cluster, install: Install{Namespace: "system"}}.logParts(t.Context(), report)
		got := map[string]string{}
		for _, p := range parts {
			log, _ := p.fetch()
			got[p.file] = string(log)
		}
		if err != nil || !maps.Equal(got, want) {
			t.Errorf("with the proxies' logs %v: %v, %v", ofProxies, got, err)
		}
	}
}
