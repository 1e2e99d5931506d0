package metrics

import (
	"cmp"
	_ "embed"
	"fmt"
	"net/http"
	"strings"
	"testing"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"google.golang.org/grpc/health"

	"telltale/test/testbed"
)

//go:embed testdata/shop.yaml
var manifests string

//go:embed testdata/logs.yaml
var logs string

const (
	catalogHTTP, catalogGRPC, catalogTCP = "http://10.96.0.1:8080/", "10.96.0.1:8081", "10.96.0.1:7000"
	catalogHost                          = "Host: catalog.shop"
)

type shop struct {
	*testbed.Mesh
	ingress, till, legacy, catalog, ledger, archive *testbed.Workload
	health                                          *health.Server // catalog's
}

func member(name, app string, labels ...string) testbed.WorkloadOptions {
	w := testbed.WorkloadOptions{Name: name, Namespace: "shop", ServiceAccount: app, Labels: map[string]string{"app": app}}
	for _, label := range labels {
		key, value, _ := strings.Cut(label, "=")
		w.Labels[key] = value
	}
	return w
}

func startShop(t testing.TB) shop {
	m := testbed.NewMesh(t, testbed.MeshOptions{Capture: true, Files: map[string]string{"shop.yaml": manifests, "logs.yaml": logs}})
	ingress, archive := member("ingress", "ingress", "istio=ingressgateway"), member("archive", "archive")
	ingress.Router, archive.NoProxy = true, true
	ingress.Annotations = map[string]string{"sidecar.istio.io/statsHistogramBuckets": `{"istiocustom": [7, 70]}`}
	all := m.JoinAll(ingress,
		member("till-v1", "till", "version=v1", "app.kubernetes.io/name=checkout"), member("legacy", "legacy"),
		member("catalog-v2", "catalog", "version=v2", "app.kubernetes.io/version=2.4.1"), member("ledger", "ledger"), archive)
	s := shop{m, all[0], all[1], all[2], all[3], all[4], all[5], nil}
	for _, w := range []*testbed.Workload{s.catalog, s.ledger, s.archive} {
		w.EchoHTTP(8080)
		w.EchoTCP(7000)
	}
	s.health = s.catalog.EchoGRPC(8081)
	s.ledger.EchoHTTP(8082)
	return s
}

// trade makes one call of each kind.
func (s shop) trade() error {
	failure := s.Expect(http.StatusOK, "http://"+s.ingress.Addr(8080), "Host: shop.example")()
	note := func(_ string, err error) { failure = cmp.Or(failure, err) }
	for _, w := range []*testbed.Workload{s.till, s.legacy} {
		for _, status := range []int{http.StatusOK, http.StatusNotFound, http.StatusInternalServerError} {
			note("", w.Expect(status, fmt.Sprint(catalogHTTP, "?status=", status), catalogHost)())
		}
		note(w.CallGRPC(catalogGRPC, "catalog.shop"))
		note(w.CallTCP(catalogTCP))
	}
	for name, ip := range map[string]string{"ledger": "10.96.0.2", "archive": "10.96.0.3"} {
		note("", s.catalog.Expect(http.StatusOK, "http://"+ip+":8080/", "Host: "+name)())
		note(s.catalog.CallTCP(ip + ":7000"))
	}
	note("", s.catalog.Expect(http.StatusOK, "http://"+s.ledger.Addr(8082), "Host: ledger.example")())
	return failure
}

// scrape returns the series of one metric that have all the labels, each given as NAME=VALUE. An empty value also matches no label.
func scrape(w *testbed.Workload, metric, labels string) (found []*dto.Metric, err error) {
	page, err := w.Status("/stats/prometheus")
	if err != nil {
		return nil, err
	}
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(page))
	if err != nil {
		return nil, err
	}
	var others strings.Builder
	for _, series := range families[metric].GetMetric() {
		has, differences := map[string]string{}, ""
		for _, pair := range series.GetLabel() {
			has[pair.GetName()] = pair.GetValue()
		}
		for label := range strings.FieldsSeq(labels) {
			if name, value, _ := strings.Cut(label, "="); has[name] != value {
				differences += fmt.Sprintf(" %s=%s", name, has[name])
			}
		}
		if others.WriteString("\none has" + differences); differences == "" {
			found = append(found, series)
		}
	}
	if found == nil {
		return nil, fmt.Errorf("%s has no %s with %s%s", w.Name, metric, labels, &others)
	}
	return found, nil
}

// wantCount waits until exactly one series has the labels, and has counted so far.
func wantCount(t *testing.T, w *testbed.Workload, metric string, count float64, labels string) {
	t.Helper()
	testbed.Eventually(t, func() error {
		found, err := scrape(w, metric, labels)
		if err != nil {
			return err
		}
		got := found[0].GetCounter().GetValue() + float64(found[0].GetHistogram().GetSampleCount())
		if len(found) > 1 || got != count {
			return fmt.Errorf("%s should have one %s of %v with %s: %v", w.Name, metric, count, labels, found)
		}
		return nil
	})
}
