package standardstats

import (
	"strings"

	datav3 "github.com/envoyproxy/go-control-plane/envoy/data/accesslog/v3"
	grpcstatsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/grpc_stats/v3"
	"google.golang.org/protobuf/proto"

	"telltale/internal/base/wire"
	"telltale/internal/protocol/stattag"
)

// A batch is read field by field. Decoding would refuse all of it if one label, taken from a header, were not UTF-8.
const (
	httpLogsField, tcpLogsField = 2, 3 // of StreamAccessLogsMessage
	entryField                  = 1    // of either list
	commonField                 = 1    // of either entry
	connectionField             = 2    // of TCPAccessLogEntry

	startTimeField, filterStateField, tagField = 5, 21, 22 // of AccessLogCommon
	keyField, valueField                       = 1, 2      // of a map's entry; an Any has its value at the same number
)

// report is what Envoy says of one connection or call.
type report struct {
	stream stream
	last   bool
	tags   map[string]string
	soFar  map[string]uint64 // by metric
}

// stream is a connection or a call. A request's id would not do, since the client chooses it.
type stream struct{ connection, began, metrics string }

// decode reads a marshalled StreamAccessLogsMessage.
func decode(batch []byte) (reports []report) {
	for entry := range wire.Values(wire.Value(batch, tcpLogsField), entryField) {
		var bytes datav3.ConnectionProperties
		if r, ok := decodeCommon(wire.Value(entry, commonField)); ok && proto.Unmarshal(wire.Value(entry, connectionField), &bytes) == nil {
			r.soFar = map[string]uint64{
				stattag.ConnectionsOpened: 1, stattag.SentBytes: bytes.SentBytes, stattag.ReceivedBytes: bytes.ReceivedBytes,
			}
			if r.last {
				r.soFar[stattag.ConnectionsClosed] = 1
			}
			reports = append(reports, r)
		}
	}
	for entry := range wire.Values(wire.Value(batch, httpLogsField), entryField) {
		var messages grpcstatsv3.FilterObject
		common := wire.Value(entry, commonField)
		counts := wire.Value(wire.Value(wire.Value(common, filterStateField), valueField), valueField) // the only state that is asked for
		if r, ok := decodeCommon(common); ok && len(counts) > 0 && proto.Unmarshal(counts, &messages) == nil {
			r.soFar = map[string]uint64{
				stattag.RequestMessages: messages.RequestMessageCount, stattag.ResponseMessages: messages.ResponseMessageCount,
			}
			reports = append(reports, r)
		}
	}
	return reports
}

// decodeCommon refuses a log from a stream's start, which an EnvoyFilter may ask for. The peer is not known by then.
func decodeCommon(common []byte) (_ report, ok bool) {
	tags := map[string]string{}
	for tag := range wire.Values(common, tagField) {
		value := strings.TrimPrefix(string(wire.Value(tag, valueField)), stattag.ValueMark)
		tags[string(wire.Value(tag, keyField))] = strings.ToValidUTF8(value, "?")
	}
	moment := tags[stattag.MomentTag]
	id := stream{tags[stattag.ConnectionTag], string(wire.Value(common, startTimeField)), tags[stattag.MetricsTag]}
	delete(tags, stattag.MomentTag)
	delete(tags, stattag.ConnectionTag)
	r := report{stream: id, tags: tags, last: strings.HasSuffix(moment, "End")}
	return r, r.last || strings.HasSuffix(moment, "Periodic")
}
