package metrics

import (
	"encoding/json"
	"flag"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"telltale/test/testbed"
)

var dashboards = flag.String("dashboards", "", "Istio's folder manifests/addons/dashboards; without it TestDashboards skips")

// dashboard is the part of Grafana's format that holds queries.
type dashboard struct {
	Panels     []panel
	Templating struct{ List []variable }
}

type panel struct {
	Title   string
	Targets []struct{ Expr string }
	Panels  []panel // of a row
}

type variable struct {
	Name, Type, Regex string
	Query             string
	IncludeAll        bool
}

// views are what a user picks in the menus that have no "All". The first fills every menu. The second is for the panels of calls
// to others with mutual TLS, which stock does not make.
var views = []map[string]string{
	{"qrep": "destination", "service": "stock.warehouse.internal", "namespace": "warehouse", "workload": "stock"},
	{"qrep": "source", "service": "stock.warehouse.internal", "namespace": "shop", "workload": "ingress"},
}

var (
	standardMetric = regexp.MustCompile(`istio_(request|response|tcp)`)
	// A query with such a default would return data from an empty Prometheus.
	constantDefault = regexp.MustCompile(`or (on \(\) )?vector\(\d\)`)
)

func TestDashboards(t *testing.T) {
	if *dashboards == "" {
		t.Skip("it needs -dashboards; see make dashboards")
	}
	p := startDemo(t)
	// Envoy publishes a histogram every 5 s.
	testbed.Eventually(t, func() error {
		_, err := p.query(`count(count by (instance) (rate(istio_request_bytes_count[1m]) > 0)) == 5`)
		return err
	})
	for _, file := range []string{"istio-mesh-dashboard.gen.json", "istio-service-dashboard.json", "istio-workload-dashboard.json"} {
		text, err := os.ReadFile(filepath.Join(*dashboards, file))
		testbed.Must(t, err)
		var d dashboard
		testbed.Must(t, json.Unmarshal(text, &d))
		t.Run(file, func(t *testing.T) { p.checkDashboard(t, d) })
	}
}

// choices has the value of each of a dashboard's variables.
type choices map[string]string

func (c choices) expand(query string) string {
	return os.Expand(query, func(name string) string { return c[name] })
}

// open fills a dashboard's menus as Grafana does, and picks from them. It also says which are filled.
func (p prometheus) open(t *testing.T, d dashboard, view map[string]string) (_ choices, filled, empty []string) {
	chosen := choices{"qrep": view["qrep"], "__rate_interval": "1m"}
	for _, v := range d.Templating.List {
		if v.Type != "query" {
			continue
		}
		options := p.options(v, chosen.expand(v.Query))
		if chosen[v.Name] = strings.Join(options, "|"); !v.IncludeAll {
			if chosen[v.Name] = view[v.Name]; !slices.Contains(options, view[v.Name]) {
				t.Fatalf("the menu %s offers %q", v.Name, options)
			}
		}
		if len(options) > 0 {
			filled = append(filled, v.Name)
		} else {
			empty = append(empty, v.Name)
		}
	}
	return chosen, filled, empty
}

func (p prometheus) checkDashboard(t *testing.T, d dashboard) {
	first, menus, empty := p.open(t, d, views[0])
	if len(empty) > 0 {
		t.Errorf("the menus %s are empty", empty)
	}
	second, _, _ := p.open(t, d, views[1])
	answered, asked := 0, 0
	for panels := slices.Clone(d.Panels); len(panels) > 0; panels = append(panels[1:], panels[0].Panels...) {
		for _, target := range panels[0].Targets {
			if target.Expr == "" {
				continue
			} else if !standardMetric.MatchString(target.Expr) {
				t.Logf("%q is not on a request or TCP metric: %s", panels[0].Title, target.Expr)
				continue
			}
			asked++
			query := constantDefault.ReplaceAllString(target.Expr, "")
			if err := p.await(first.expand(query), second.expand(query)); err != nil {
				t.Errorf("%q: %v", panels[0].Title, err)
			} else {
				answered++
			}
		}
	}
	if t.Logf("%d of %d queries return data, and %d menus are filled", answered, asked, len(menus)); asked == 0 {
		t.Error("found no query")
	}
}

// options returns what a menu offers.
func (p prometheus) options(v variable, query string) (options []string) {
	found, _ := p.query(strings.TrimPrefix(query, "query_result"))
	for _, labels := range found {
		for name, value := range labels {
			if match := regexp.MustCompile(strings.Trim(v.Regex, "/")).FindStringSubmatch(fmt.Sprintf("%s=%q", name, value)); match != nil {
				options = append(options, match[1])
			}
		}
	}
	return options
}

type prometheus struct {
	network *testbed.Network
	address string
}

// startDemo does what make demo KEEP=1 does and then suggests, in a network of its own since the demo's ports are fixed.
func startDemo(t *testing.T) prometheus {
	p, program := prometheus{testbed.NewNetwork(t), "127.0.0.1:9090"}, testbed.Tool(t, "prometheus")
	script := exec.Command("../../examples/demo.sh")
	script.Env = append(os.Environ(), "KEEP=1")
	demo := p.network.Start(t, "demo", script)
	t.Cleanup(func() { demo.Stop() })
	for _, step := range []string{"== Edit the VirtualService", "== The mesh is running"} {
		demo.WaitForLog(step)
	}
	p.network.Start(t, "prometheus", exec.Command(program,
		"--config.file", "../../examples/prometheus.yaml", "--storage.tsdb.path", t.TempDir(), "--web.listen-address", p.address))
	return p
}

// await waits until one of the queries has data. It allows a few scrapes, since irate sees only the last two,
// between which a rare kind of call may be missing.
func (p prometheus) await(queries ...string) (err error) {
	for range 15 {
		for _, query := range queries {
			if _, err = p.query(query); err == nil {
				return nil
			}
		}
		time.Sleep(time.Second)
	}
	return err
}

// query returns the labels of each series that has a number. It is an error if there is none.
func (p prometheus) query(query string) (labels []map[string]string, err error) {
	text, err := testbed.Fetch(p.network.Client(), "http://"+p.address+"/api/v1/query?query="+url.QueryEscape(query))
	var answer struct {
		Data struct {
			Result []struct {
				Metric map[string]string
				Value  [2]json.RawMessage
			}
		}
	}
	if err == nil {
		err = json.Unmarshal([]byte(text), &answer)
	}
	for _, series := range answer.Data.Result {
		if string(series.Value[1]) != `"NaN"` {
			labels = append(labels, series.Metric)
		}
	}
	if err == nil && labels == nil {
		err = fmt.Errorf("no data for %s", query)
	}
	return labels, err
}
