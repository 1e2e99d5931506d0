package mesh

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/types/known/structpb"
	meshconfig "istio.io/api/mesh/v1alpha1"

	"telltale/internal/base/hostname"
)

// ParseNode reads a proxy from the node in its xDS request.
func ParseNode(node *corev3.Node, options Options) (*Proxy, error) {
	parts := strings.Split(node.GetId(), "~")
	if len(parts) != 4 {
		return nil, fmt.Errorf("node id %q is not TYPE~IP~NAME.NAMESPACE~DOMAIN", node.GetId())
	}
	fields := node.GetMetadata().GetFields()
	meta := scalars(node.GetMetadata())
	p := &Proxy{
		ID: node.GetId(), Metadata: meta, Extensions: node.GetExtensions(), Annotations: scalars(fields["ANNOTATIONS"].GetStructValue()),
	}
	switch p.Type = ProxyType(parts[0]); {
	case p.Type != Sidecar && p.Type != Router:
		return nil, fmt.Errorf("node id %q: type %q is not supported; it must be sidecar or router", node.GetId(), parts[0])
	case meta["GENERATOR"] == "grpc":
		p.Type = Proxyless
	}
	p.IPs = slices.DeleteFunc(strings.Split(meta["INSTANCE_IPS"], ","), func(ip string) bool { return !hostname.IsIP(ip) })
	if len(p.IPs) == 0 {
		if !hostname.IsIP(parts[1]) {
			return nil, fmt.Errorf("node id %q: %q is not an IP address", node.GetId(), parts[1])
		}
		p.IPs = []string{parts[1]}
	}
	domainNamespace, _, _ := strings.Cut(parts[3], ".")
	if p.Namespace = cmp.Or(meta["NAMESPACE"], domainNamespace); p.Namespace == "" {
		return nil, fmt.Errorf("node %q names no namespace", node.GetId())
	}
	p.Name = strings.TrimSuffix(parts[2], "."+p.Namespace)
	p.ServiceAccount, p.Cluster, p.Node = meta["SERVICE_ACCOUNT"], node.GetCluster(), meta["NODE_NAME"]
	p.Labels = LabelsOf(scalars(fields["LABELS"].GetStructValue()))
	p.IstioVersion = cmp.Or(meta["ISTIO_VERSION"], options.IstioVersion, DefaultIstioVersion)
	p.Build = buildOf(node.GetExtensions(), options)
	p.Interception = cmp.Or(meta["INTERCEPTION_MODE"], "REDIRECT")
	p.ClusterID = meta["CLUSTER_ID"]
	at := node.GetLocality()
	p.Locality = cmp.Or(labelledLocality(p.Labels), Locality{at.GetRegion(), at.GetZone(), at.GetSubZone()})
	if config := fields["PROXY_CONFIG"].GetStructValue(); config != nil {
		p.Config = &meshconfig.ProxyConfig{}
		document, err := config.MarshalJSON()
		if err == nil {
			err = protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(document, p.Config)
		}
		if err != nil {
			return nil, fmt.Errorf("node %q: PROXY_CONFIG: %w", node.GetId(), err)
		}
	}
	return p, nil
}

// scalars returns the strings, numbers and booleans of s as text.
func scalars(s *structpb.Struct) map[string]string {
	if s == nil {
		return nil
	}
	values := make(map[string]string, len(s.GetFields()))
	for key, value := range s.GetFields() {
		switch kind := value.GetKind().(type) {
		case *structpb.Value_StringValue:
			values[key] = kind.StringValue
		case *structpb.Value_NumberValue:
			values[key] = strconv.FormatFloat(kind.NumberValue, 'f', -1, 64)
		case *structpb.Value_BoolValue:
			values[key] = strconv.FormatBool(kind.BoolValue)
		}
	}
	return values
}

// buildOf recognises Istio's Envoy by its ALPN filter, without which it could not take Istio's listeners.
func buildOf(extensions []*corev3.Extension, options Options) Build {
	if len(extensions) == 0 {
		return cmp.Or(options.Build, Istio)
	}
	for _, e := range extensions {
		const configType = "istio.envoy.config.filter.http.alpn.v2alpha1.FilterConfig"
		isALPN := e.GetName() == "istio.alpn" || slices.Contains(e.GetTypeUrls(), configType)
		if isALPN && !e.GetDisabled() {
			return Istio
		}
	}
	return Upstream
}
