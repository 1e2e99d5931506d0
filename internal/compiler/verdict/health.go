package verdict

import (
	"encoding/hex"
	"slices"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	upstreamhttpv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/upstreams/http/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"

	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
)

func healthChecks(w *walk, c *clusterv3.Cluster) {
	if len(c.GetHealthChecks()) > 1 && w.proxy.build != mesh.Upstream {
		w.mayReject("health_checks[1]", "Envoy takes several health checks only from 1.40").with("health_checks[0]").fix("keep one")
	}
	for i, check := range c.GetHealthChecks() {
		path := compiled.Index("health_checks", i)
		if len(c.GetHealthChecks()) > 1 && check.GetName() == "" {
			w.reject(path, "each of several health checks needs a name").fix("name it; MERGE appends to lists")
		}
		if check.GetHttpHealthCheck().GetUseAlpnProtocol() && !mayUseALPN(c) && len(c.GetTransportSocketMatches()) == 0 {
			w.reject(path+".http_health_check.use_alpn_protocol", "use_alpn_protocol needs a TLS socket").with("transport_socket")
		}
		if check.GetGrpcHealthCheck() != nil && !speaksHTTP2(c) {
			w.reject(path, "a gRPC health check needs a cluster that speaks HTTP/2").fix("set http2_protocol_options")
		}
	}
}

func speaksHTTP2(c *clusterv3.Cluster) bool {
	packed := c.GetTypedExtensionProtocolOptions()[httpOptions]
	o := unpack[*upstreamhttpv3.HttpProtocolOptions](packed)
	explicitlyOther := o.GetExplicitHttpConfig() != nil && o.GetExplicitHttpConfig().GetHttp2ProtocolOptions() == nil
	return c.GetHttp2ProtocolOptions() != nil || packed != nil && !explicitlyOther
}

func statusRanges(w *walk, check *corev3.HealthCheck_HttpHealthCheck) {
	within := func(list string, ranges []*typev3.Int64Range) {
		for i, r := range ranges {
			if r.GetStart() >= r.GetEnd() || r.GetStart() < 100 || r.GetEnd() > 600 {
				w.reject(compiled.Index(list, i), "%d to %d is not a range of HTTP statuses", r.GetStart(), r.GetEnd()).
					fix("use 100 <= start < end <= 600")
			}
		}
	}
	within("expected_statuses", check.GetExpectedStatuses())
	within("retriable_statuses", check.GetRetriableStatuses())
	withBody := []corev3.RequestMethod{
		corev3.RequestMethod_POST, corev3.RequestMethod_PUT, corev3.RequestMethod_PATCH, corev3.RequestMethod_OPTIONS,
	}
	if send := check.GetSend(); len(send.GetText())+len(send.GetBinary()) > 0 && !slices.Contains(withBody, check.GetMethod()) {
		w.rejectUpstream("send", "a health check with a payload needs a method that has a body").with("method").fix("use POST")
	}
	w.removable("request_headers_to_remove", check.GetRequestHeadersToRemove())
}

func healthPayload(w *walk, p *corev3.HealthCheck_Payload) {
	if _, err := hex.DecodeString(p.GetText()); err != nil {
		w.reject("text", "%q is not hexadecimal", p.GetText()).fix("write the bytes in hex")
	}
}

func ejectionTimes(w *walk, o *clusterv3.OutlierDetection) {
	base := 30 * time.Second
	if o.GetBaseEjectionTime() != nil {
		base = o.GetBaseEjectionTime().AsDuration()
	}
	if most := o.GetMaxEjectionTime(); most != nil && millis(most) < base.Milliseconds() {
		w.reject("max_ejection_time", "max_ejection_time is less than base_ejection_time, which is %s", base).with("base_ejection_time").
			fix("raise it, or leave it out")
	}
}
