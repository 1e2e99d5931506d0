package compiled

import (
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/types/known/structpb"

	"telltale/internal/base/finding"
)

var kindsInPaths = map[string]string{"DestinationRule": "destination-rule", "Sidecar": "sidecar", "VirtualService": "virtual-service"}

// ConfigPath names the object behind a route, chain or cluster as Istio does, because istioctl and Kiali read it.
func ConfigPath(ref finding.Ref) *structpb.Value {
	const api = "/apis/networking.istio.io/v1/namespaces/"
	return structpb.NewStringValue(api + ref.Namespace + "/" + kindsInPaths[ref.Kind] + "/" + ref.Name)
}

// ConfigMetadata is the metadata that holds only the ConfigPath. It is nil for the zero Ref.
func ConfigMetadata(ref finding.Ref) *corev3.Metadata {
	if ref == (finding.Ref{}) {
		return nil
	}
	fields := map[string]*structpb.Value{"config": ConfigPath(ref)}
	return &corev3.Metadata{FilterMetadata: map[string]*structpb.Struct{"istio": {Fields: fields}}}
}
