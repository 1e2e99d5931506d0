package agent

import (
	"cmp"
	"fmt"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/types/known/structpb"
	meshconfig "istio.io/api/mesh/v1alpha1"

	"telltale/internal/protocol/link"
	"telltale/internal/protocol/proxyconfig"
	"telltale/internal/protocol/spiffe"
	"telltale/internal/protocol/stattag"
	"telltale/internal/protocol/tap"
)

const defaultCluster = stattag.DefaultCluster

// newNode describes the workload as Istio's agent does. env already holds the ProxyConfig's proxyMetadata.
func newNode(c *Config, proxy *meshconfig.ProxyConfig, env environment) (*corev3.Node, error) {
	metadata, err := nodeMetadata(c, proxy, env)
	if err != nil {
		return nil, err
	}
	kind := "sidecar"
	if c.Router {
		kind = "router"
	}
	return &corev3.Node{
		Id:       fmt.Sprintf("%s~%s~%s.%s~%s.svc.%s", kind, c.IPs[0], c.Name, c.Namespace, c.Namespace, c.Domain),
		Cluster:  serviceCluster(c, proxy),
		Locality: localityOf(c.Labels),
		Metadata: &structpb.Struct{Fields: metadata},
	}, nil
}

func nodeMetadata(c *Config, proxy *meshconfig.ProxyConfig, env environment) (map[string]*structpb.Value, error) {
	words := map[string]string{
		"ISTIO_VERSION": c.IstioVersion,
		"CLUSTER_ID":    defaultCluster,
		"MESH_ID":       cmp.Or(proxy.GetMeshId(), env.trustDomain()),
		"WORKLOAD_NAME": cmp.Or(c.Group, c.Name),
	}
	metadata := map[string]*structpb.Value{}
	for name, value := range env {
		if key, ok := strings.CutPrefix(name, "ISTIO_META_"); ok {
			words[key] = value
		} else if key, ok := strings.CutPrefix(name, "ISTIO_METAJSON_"); ok && value != "" {
			metadata[key] = &structpb.Value{}
			if err := protojson.Unmarshal([]byte(value), metadata[key]); err != nil {
				return nil, fmt.Errorf("$%s is not JSON: %w", name, err)
			}
		}
	}
	for key, value := range overlay(words, map[string]string{
		"NAME": c.Name, "NAMESPACE": c.Namespace, "SERVICE_ACCOUNT": c.ServiceAccount,
		"INSTANCE_IPS":      strings.Join(c.IPs, ","),
		"INTERCEPTION_MODE": c.interception(proxy),
		link.GroupKey:       c.Group,
		tap.NodeKey:         "1",
	}) {
		if value != "" {
			metadata[key] = structpb.NewStringValue(strings.ToValidUTF8(value, "?"))
		}
	}
	metadata["LABELS"], metadata["ANNOTATIONS"] = mapValue(c.Labels), mapValue(c.Annotations)
	metadata["ENVOY_STATUS_PORT"] = structpb.NewNumberValue(float64(c.HealthPort))
	metadata["ENVOY_PROMETHEUS_PORT"] = structpb.NewNumberValue(float64(c.PrometheusPort))
	text, err := protojson.Marshal(proxy)
	if err != nil {
		return nil, err
	}
	metadata["PROXY_CONFIG"] = &structpb.Value{}
	return metadata, protojson.Unmarshal(text, metadata["PROXY_CONFIG"])
}

// workload is what metrics say of this one, here and at its servers.
func (a *agent) workload() stattag.Workload {
	c, env := a.config, a.proxyEnv()
	name, cluster := cmp.Or(env["ISTIO_META_WORKLOAD_NAME"], c.Group, c.Name), cmp.Or(env["ISTIO_META_CLUSTER_ID"], defaultCluster)
	return stattag.Describe(name, c.Namespace, cluster, func(key string) string { return c.Labels[key] })
}

func (env environment) trustDomain() string {
	return cmp.Or(env["TRUST_DOMAIN"], spiffe.DefaultTrustDomain)
}

func (c *Config) interception(proxy *meshconfig.ProxyConfig) string {
	return cmp.Or(c.Interception, proxy.GetProxyMetadata()["ISTIO_META_INTERCEPTION_MODE"], proxy.GetInterceptionMode().String())
}

func mapValue(pairs map[string]string) *structpb.Value {
	values := map[string]*structpb.Value{}
	for key, value := range pairs {
		// This one repeats the whole pod, environment and all.
		if key != "kubectl.kubernetes.io/last-applied-configuration" {
			values[key] = structpb.NewStringValue(value)
		}
	}
	return structpb.NewStructValue(&structpb.Struct{Fields: values})
}

// serviceCluster is the name under which the workload's spans appear.
func serviceCluster(c *Config, proxy *meshconfig.ProxyConfig) string {
	const unnamed = proxyconfig.DefaultServiceCluster
	if name := proxy.GetServiceCluster(); name != "" && name != unnamed {
		return name
	}
	canonical := cmp.Or(c.Labels["service.istio.io/canonical-name"], c.Labels["app.kubernetes.io/name"], c.Labels["app"], unnamed)
	switch proxy.GetTracingServiceName() {
	case meshconfig.ProxyConfig_CANONICAL_NAME_ONLY:
		return canonical
	case meshconfig.ProxyConfig_CANONICAL_NAME_AND_NAMESPACE:
		return canonical + "." + c.Namespace
	}
	return cmp.Or(c.Labels["app"], unnamed) + "." + c.Namespace
}

// localityOf reads the label istio-locality, in which dots stand for the slashes that a label cannot hold.
func localityOf(labels map[string]string) *corev3.Locality {
	label := cmp.Or(labels["topology.istio.io/locality"], labels["istio-locality"])
	if label == "" {
		return nil
	}
	if !strings.Contains(label, "/") {
		label = strings.ReplaceAll(label, ".", "/")
	}
	parts := strings.Split(label+"//", "/")
	return &corev3.Locality{Region: parts[0], Zone: parts[1], SubZone: parts[2]}
}
