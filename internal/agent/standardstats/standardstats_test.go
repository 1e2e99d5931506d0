package standardstats_test

import (
	"bytes"
	"fmt"
	"io"
	"strings"
	"testing"

	"telltale/internal/agent/standardstats"
	"telltale/internal/protocol/stattag"
)

var none = new(standardstats.Reports)

var self = stattag.Workload{Name: "catalog", Namespace: "shop", Cluster: "east"}

// series is one counter and one histogram as Envoy prints them.
func series(peer, removed string) (counter, histogram string) {
	labels := fmt.Sprintf(`reporter="destination",telltale_peer="destination|http|%s|%s|spiffe://td/ns/shop/sa/till"`, removed, peer)
	for _, bound := range strings.Fields("0.5 1 5 10 25 50 100 250 500 1000 2500 5000 10000 30000 60000 300000 600000 1800000 3600000 +Inf") {
		histogram += fmt.Sprintf("envoy_istio_request_bytes_bucket{%s,le=%q} 2\n", labels, bound)
	}
	histogram += fmt.Sprintf("envoy_istio_request_bytes_sum{%[1]s} 7\nenvoy_istio_request_bytes_count{%[1]s} 2\n", labels)
	return fmt.Sprintf("envoy_istio_requests_total{%s} 2\n", labels), histogram
}

func page(removed string, peers ...string) []byte {
	counters, histograms := "# TYPE envoy_istio_requests_total counter\n", "# TYPE envoy_istio_request_bytes histogram\n"
	for _, peer := range peers {
		counter, histogram := series(peer, removed)
		counters, histograms = counters+counter, histograms+histogram
	}
	return []byte("# TYPE envoy_server_live gauge\nenvoy_server_live{} 1\n" + counters + histograms)
}

func wantLine(t *testing.T, reports *standardstats.Reports, page []byte, metric, label, value string) {
	t.Helper()
	var out strings.Builder
	if err := reports.Complete(&out, bytes.NewReader(page), self); err != nil {
		t.Fatal(err)
	}
	var found []string
	for line := range strings.Lines(out.String()) {
		if strings.HasPrefix(line, metric+"{") && strings.Contains(line, label) {
			found = append(found, line)
		}
	}
	if len(found) != 1 || !strings.HasSuffix(found[0], "} "+value+"\n") {
		t.Errorf("want one %s with %s at %s, got %q", metric, label, value, found)
	}
}

// Prometheus would refuse a page that lists one series twice.
func TestSeriesThatLoseTheirDifferenceAreAdded(t *testing.T) {
	peers := []string{"till-v1;shop;till;;Kubernetes", "till-v2;shop;till;;Kubernetes"}
	wantLine(t, none, page("", peers...), "istio_requests_total", `source_workload="till-v1"`, "2")
	merged := page("source_workload", peers...)
	wantLine(t, none, merged, "istio_requests_total", "", "4")
	wantLine(t, none, merged, "istio_request_bytes_bucket", `le="25"`, "4")
	wantLine(t, none, merged, "istio_request_bytes_sum", "", "14")
	wantLine(t, none, merged, "istio_request_bytes_count", "", "4")
	wantLine(t, none, merged, "envoy_server_live", "", "1")
}

func TestAPeerThatGivesNoNameStillHasItsNamespace(t *testing.T) {
	for _, peer := range []string{"", "some other name", `a\"\\;` + "\xff"} {
		wantLine(t, none, page("", peer), "istio_requests_total", `source_workload="unknown",source_workload_namespace="shop"`, "2")
	}
}

func TestAValueMayLookLikeTheRestOfALine(t *testing.T) {
	const odd = `host="a\",le=\"1\"} 9 {"`
	text := bytes.ReplaceAll(page("", ""), []byte(`reporter="destination"`), []byte(odd))
	wantLine(t, none, text, "istio_requests_total", odd, "2")
	wantLine(t, none, text, "istio_request_bytes_sum", odd, "7")
}

func TestAPageThatIsCutShortIsAnError(t *testing.T) {
	text := page("", "")
	if err := none.Complete(io.Discard, bytes.NewReader(text[:len(text)-20]), self); err == nil {
		t.Error("got no error")
	}
}

func TestAPeerIsInTheClusterThatTheProxyIsToldOf(t *testing.T) {
	wantLine(t, none, page("", "till;shop;till;;Kubernetes"), "istio_requests_total", `source_cluster="east"`, "2")
}

func BenchmarkScrapeWith100Peers(b *testing.B) {
	var peers []string
	for i := range 100 {
		peers = append(peers, fmt.Sprintf("till-%d;shop;till;v1;Kubernetes", i))
	}
	text := page("", peers...)
	for b.Loop() {
		if err := none.Complete(io.Discard, bytes.NewReader(text), self); err != nil {
			b.Fatal(err)
		}
	}
}
