package stattag

import "time"

// Envoy reports each TCP connection and gRPC call to the agent, over the access log service: at intervals while it is open, and at
// its end. A report has the totals so far. Its custom tags are the labels of a series, a Tag, and these.
const (
	MetricsTag    = Prefix + "metrics"    // the metrics that the report counts for, with commas between
	ConnectionTag = Prefix + "connection" // Envoy's number for the client's connection
	MomentTag     = Prefix + "moment"     // the access log's type, such as TcpPeriodic or DownstreamEnd
)

// ValueMark goes before the value of each custom tag, since Envoy would leave out an empty one.
const ValueMark = "="

// The metrics that are counted from reports, without istio_.
const (
	ConnectionsOpened = "tcp_connections_opened_total"
	ConnectionsClosed = "tcp_connections_closed_total"
	SentBytes         = "tcp_sent_bytes_total"
	ReceivedBytes     = "tcp_received_bytes_total"
	RequestMessages   = "request_messages_total"
	ResponseMessages  = "response_messages_total"
)

// The same by protocol.
var (
	TCPMetrics  = []string{ConnectionsOpened, ConnectionsClosed, SentBytes, ReceivedBytes}
	GRPCMetrics = []string{RequestMessages, ResponseMessages}
)

// MessageCounts is the filter state in which Envoy counts the messages of a gRPC call.
const MessageCounts = "envoy.filters.http.grpc_stats"

// LongestInterval is the most time between two reports of an open connection, unless an EnvoyFilter sets more.
const LongestInterval = 10 * time.Minute

// MostSeries limits the sets of labels of one direction, in Envoy and in the agent.
const MostSeries = 10_000
