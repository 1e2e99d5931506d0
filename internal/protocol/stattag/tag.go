package stattag

import "strings"

// Prefix begins the name of each tag that is for the agent alone.
const Prefix = "telltale_"

// Name is the tag's name in Envoy.
const Name = Prefix + "peer"

// The values of Tag.Reporter, which also begin the names of the labels about each end.
const (
	Source      = "source"
	Destination = "destination"
)

// The beginnings of Tag.Protocol.
const (
	TCP  = "tcp"
	HTTP = "http"
	GRPC = "grpc"
)

// Tag holds all that the agent needs to complete a series, whatever a Telemetry has done to its other tags.
// The compiler fills it with Envoy's format strings, and the agent reads their values.
type Tag struct {
	Reporter  string
	Protocol  string   // a gRPC status follows HTTP if the request has one
	Removed   []string // labels that the series must not get
	Peer      string   // a Workload, or else the name of a route that reached none
	Principal string   // the peer's; it comes last because a certificate from outside the mesh may hold any text
}

func (t Tag) String() string {
	return strings.Join([]string{t.Reporter, t.Protocol, strings.Join(t.Removed, ","), t.Peer, t.Principal}, "|")
}

// ParseTag reads what String wrote.
func ParseTag(text string) (_ Tag, ok bool) {
	f := strings.SplitN(text, "|", 5)
	if len(f) < 5 {
		return Tag{}, false
	}
	return Tag{f[0], f[1], strings.Split(f[2], ","), f[3], f[4]}, true
}

// A workload has a second certificate for the same key, which also holds its Workload. Envoy shows it only as a client, and so
// only to a server that has proved to be of the mesh. All three keys are gRPC metadata, which a server that knows none ignores.
const (
	// WorkloadKey carries the Workload beside a certificate request.
	WorkloadKey = "telltale-workload"
	// CertificateKey carries the second certificate, as DER, in the header of the answer.
	CertificateKey = "telltale-client-certificate-bin"
	// ClientKey marks Envoy's SDS stream for the second certificate. It has the same name as the first.
	ClientKey = "telltale-client"
)
