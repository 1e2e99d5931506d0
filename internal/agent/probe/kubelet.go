package probe

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	networking "istio.io/api/networking/v1alpha3"
)

// Probe is a WorkloadGroup's probe, with what only a pod's probe can say.
type Probe struct {
	*networking.ReadinessProbe
	H2C       bool   // httpGet.protocol is HTTP2
	GRPCTLS   bool   // grpc.mode is TLS
	UserAgent string // of a gRPC probe
}

// Parse reads a Kubernetes probe whose ports are numbers.
func Parse(document []byte) (Probe, error) {
	common := &networking.ReadinessProbe{}
	if err := (protojson.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(document, common); err != nil {
		return Probe{}, err
	}
	var more struct {
		HTTPGet struct{ Protocol string }
		GRPC    struct{ Mode string }
	}
	err := json.Unmarshal(document, &more)
	return Probe{ReadinessProbe: common, H2C: more.HTTPGet.Protocol == "HTTP2", GRPCTLS: more.GRPC.Mode == "TLS"}, err
}

// SentBy returns the probe with the kubelet's own headers, by which applications tell a probe from a user, unless it sets them.
func (p Probe) SentBy(kubelet http.Header) Probe {
	p.ReadinessProbe, p.UserAgent = proto.CloneOf(p.ReadinessProbe), kubelet.Get("User-Agent")
	get := p.GetHttpGet()
	for _, name := range []string{"User-Agent", "Accept"} {
		if get != nil && kubelet.Get(name) != "" && !slices.ContainsFunc(get.HttpHeaders, named(name)) {
			get.HttpHeaders = append(get.HttpHeaders, &networking.HTTPHeader{Name: name, Value: kubelet.Get(name)})
		}
	}
	return p
}

// WithoutTLS returns an HTTPS probe as an HTTP one, which carries no credentials.
func (p Probe) WithoutTLS() Probe {
	p.ReadinessProbe = proto.CloneOf(p.ReadinessProbe)
	get := p.GetHttpGet()
	get.Scheme, get.HttpHeaders = "HTTP", slices.DeleteFunc(get.HttpHeaders, named("Authorization"))
	return p
}

func named(name string) func(*networking.HTTPHeader) bool {
	return func(header *networking.HTTPHeader) bool { return strings.EqualFold(header.GetName(), name) }
}
