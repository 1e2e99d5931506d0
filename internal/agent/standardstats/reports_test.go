package standardstats_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	datav3 "github.com/envoyproxy/go-control-plane/envoy/data/accesslog/v3"
	alsv3 "github.com/envoyproxy/go-control-plane/envoy/service/accesslog/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"telltale/internal/agent/standardstats"
	"telltale/internal/protocol/stattag"
)

const periodic, end = datav3.AccessLogType_TcpPeriodic, datav3.AccessLogType_TcpConnectionEnd

var began = time.Unix(1e9, 0)

// report is of one connection, with the bytes that it has sent so far.
type report struct {
	reporter, flags string
	connection      int
	kind            datav3.AccessLogType
	sent            uint64
}

func (r report) batch() []byte {
	entry := &datav3.TCPAccessLogEntry{
		ConnectionProperties: &datav3.ConnectionProperties{SentBytes: r.sent},
		CommonProperties: &datav3.AccessLogCommon{StartTime: timestamppb.New(began), CustomTags: map[string]string{
			stattag.Name:          stattag.ValueMark + stattag.Tag{Reporter: r.reporter, Protocol: stattag.TCP}.String(),
			stattag.MetricsTag:    stattag.ValueMark + strings.Join(stattag.TCPMetrics, ","),
			stattag.ConnectionTag: fmt.Sprint(stattag.ValueMark, r.connection),
			stattag.MomentTag:     stattag.ValueMark + r.kind.String(),
			"response_flags":      stattag.ValueMark + r.flags,
		}},
	}
	batch, _ := proto.Marshal(&alsv3.StreamAccessLogsMessage{LogEntries: &alsv3.StreamAccessLogsMessage_TcpLogs{
		TcpLogs: &alsv3.StreamAccessLogsMessage_TCPAccessLogEntries{LogEntry: []*datav3.TCPAccessLogEntry{entry}},
	}})
	return batch
}

func TestEachByteOfAConnectionIsCountedOnce(t *testing.T) {
	reports := new(standardstats.Reports)
	for _, r := range []report{
		{stattag.Source, "early", 1, datav3.AccessLogType_TcpUpstreamConnected, 0},
		{stattag.Source, "-", 1, periodic, 10},
		{stattag.Source, "-", 2, periodic, 100},
		{stattag.Source, "-", 1, periodic, 30},
		{stattag.Source, "DT", 1, end, 35},
	} {
		reports.Add(r.batch(), began)
	}
	// What Envoy has counted is among those.
	page := []byte("# TYPE envoy_istio_tcp_sent_bytes_total counter\nenvoy_istio_tcp_sent_bytes_total{response_flags=\"DT\"} 35\n")
	wantLine(t, reports, page, "istio_tcp_sent_bytes_total", `response_flags="-"`, "130")
	wantLine(t, reports, page, "istio_tcp_sent_bytes_total", `response_flags="DT"`, "5")
	wantLine(t, reports, page, "istio_tcp_connections_opened_total", `response_flags="-"`, "2")
	wantLine(t, reports, page, "istio_tcp_connections_closed_total", `response_flags="DT"`, "1")
	// A control plane that asks for no reports leaves Envoy's count.
	wantLine(t, new(standardstats.Reports), page, "istio_tcp_sent_bytes_total", "", "35")
}

func TestAConnectionWhoseEndWasLostIsForgotten(t *testing.T) {
	reports := new(standardstats.Reports)
	for minute := 0; minute < 200; minute += 10 {
		if minute == 0 || minute == 190 {
			reports.Add(report{stattag.Source, "lost", 1, periodic, 0}.batch(), began.Add(time.Duration(minute)*time.Minute))
		}
		reports.Add(report{stattag.Source, "open", 2, periodic, 0}.batch(), began.Add(time.Duration(minute)*time.Minute))
	}
	wantLine(t, reports, nil, "istio_tcp_connections_opened_total", `"lost"`, "2")
	wantLine(t, reports, nil, "istio_tcp_connections_opened_total", `"open"`, "1")
}

func TestEachDirectionHasRoomForSoManySeries(t *testing.T) {
	reports := new(standardstats.Reports)
	add := func(reporter string, i int) { reports.Add(report{reporter, fmt.Sprint(i), i, end, 0}.batch(), began) }
	for i := range stattag.MostSeries + 5 {
		add(stattag.Source, i)
	}
	add(stattag.Destination, 0)
	var out strings.Builder
	err := reports.Complete(&out, strings.NewReader(""), self)
	if got := strings.Count(out.String(), "opened_total{"); err != nil || got != stattag.MostSeries+1 {
		t.Errorf("got %d series (%v)", got, err)
	}
}
