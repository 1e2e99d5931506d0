package standardstats

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	alsv3 "github.com/envoyproxy/go-control-plane/envoy/service/accesslog/v3"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/emptypb"

	"telltale/internal/protocol/stattag"
)

// forgetAfter is how long a connection is remembered without a report. Envoy drops reports if the agent falls behind, a last one too.
const forgetAfter = 6 * stattag.LongestInterval

// Reports counts TCP connections and gRPC messages from Envoy's reports, which package stattag describes. The zero value is ready.
type Reports struct {
	alsv3.UnimplementedAccessLogServiceServer

	mu      sync.Mutex
	series  map[string]map[string]*series // by the reporter, and then by all tags
	open    map[stream]progress
	swept   time.Time // when open was last rid of what is forgotten
	dropped float64
}

// series has the counts of one set of labels, for each of its metrics.
type series struct {
	labels  map[string]string
	metrics []string
	counts  totals
}

// totals are in the order of a report's list of metrics.
type totals [4]uint64

type progress struct {
	counted  totals
	reported time.Time
}

// Register takes Envoy's reports on the server.
func (r *Reports) Register(server *grpc.Server, own prometheus.Registerer) {
	alsv3.RegisterAccessLogServiceServer(server, r)
	promauto.With(own).NewCounterFunc(prometheus.CounterOpts{
		Name: "telltale_agent_uncounted_reports_total",
		Help: "Reports of TCP connections and gRPC calls that found no room for their series.",
	}, func() float64 {
		r.mu.Lock()
		defer r.mu.Unlock()
		return r.dropped
	})
}

// StreamAccessLogs serves one log of one of Envoy's threads.
func (r *Reports) StreamAccessLogs(reports alsv3.AccessLogService_StreamAccessLogsServer) error {
	for {
		var batch emptypb.Empty // which keeps all fields as they came
		if err := reports.RecvMsg(&batch); err != nil {
			return err
		}
		r.Add(batch.ProtoReflect().GetUnknown(), time.Now())
	}
}

// Add counts the reports in a marshalled StreamAccessLogsMessage.
func (r *Reports) Add(batch []byte, now time.Time) {
	reports := decode(batch)
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.open == nil {
		r.open, r.series = map[stream]progress{}, map[string]map[string]*series{stattag.Source: {}, stattag.Destination: {}}
	}
	for _, report := range reports {
		r.count(report, now)
	}
	if now.Sub(r.swept) > forgetAfter {
		maps.DeleteFunc(r.open, func(_ stream, p progress) bool { return now.Sub(p.reported) > forgetAfter })
		r.swept = now
	}
}

// count adds what is new since the stream's last report, under the labels that it has now.
func (r *Reports) count(report report, now time.Time) {
	counted := r.open[report.stream].counted
	if s := r.seriesOf(report.tags); s == nil {
		r.dropped++
	} else {
		for i, metric := range s.metrics {
			more := max(report.soFar[metric], counted[i]) - counted[i]
			s.counts[i] += more
			counted[i] += more
		}
	}
	if report.last {
		delete(r.open, report.stream)
	} else {
		r.open[report.stream] = progress{counted, now}
	}
}

// seriesOf returns nil if there is no room for a new one.
func (r *Reports) seriesOf(tags map[string]string) *series {
	var key strings.Builder
	for _, name := range slices.Sorted(maps.Keys(tags)) {
		key.WriteString(name + "\x00" + tags[name] + "\x00")
	}
	tag, _ := stattag.ParseTag(tags[stattag.Name])
	known := r.series[tag.Reporter]
	if s := known[key.String()]; s != nil || known == nil || len(known) >= stattag.MostSeries {
		return s
	}
	metrics := strings.Split(tags[stattag.MetricsTag], ",")
	s := &series{labels: tags, metrics: metrics[:min(len(metrics), len(totals{}))]}
	delete(tags, stattag.MetricsTag)
	known[key.String()] = s
	return s
}

// families returns the counts by the name of their metric.
func (r *Reports) families(self stattag.Workload) map[string]*family {
	var all []series
	r.mu.Lock()
	for _, known := range r.series {
		for _, s := range known {
			all = append(all, *s)
		}
	}
	r.mu.Unlock()
	families := map[string]*family{}
	for _, s := range all {
		escaped := map[string]string{}
		for name, value := range s.labels {
			escaped[name] = escapeValue.Replace(value)
		}
		labels := completeLabels(escaped, self)
		for i, metric := range s.metrics {
			name := "istio_" + metric
			if families[name] == nil {
				families[name] = &family{name: name, kind: "counter"}
			}
			families[name].add(labels, sample{}, float64(s.counts[i]))
		}
	}
	return families
}
