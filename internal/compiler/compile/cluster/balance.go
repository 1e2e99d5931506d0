package cluster

import (
	"cmp"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	utilizationv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/load_balancing_policies/client_side_weighted_round_robin/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"
	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/compiler/compile/endpoint"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
)

func (b *builder) applyLoadBalancer(pool mesh.Pool) {
	b.CommonLbConfig = b.commonBalancing(pool)
	if b.GetType() == clusterv3.Cluster_ORIGINAL_DST {
		return
	}
	written, origin := pool.Policy.LoadBalancer.Value, pool.Policy.LoadBalancer.Origin
	b.marks.Add("lb_policy", origin)
	slowStart := slowStart(written)
	switch {
	case written.GetBackendUtilization() != nil:
		b.LoadBalancingPolicy = byUtilization(written.GetBackendUtilization())
		b.CommonLbConfig.LocalityConfigSpecifier = nil // Envoy refuses it beside a typed policy
	case written.GetSimple() == networking.LoadBalancerSettings_RANDOM:
		b.LbPolicy = clusterv3.Cluster_RANDOM
	case written.GetSimple() == networking.LoadBalancerSettings_ROUND_ROBIN:
		if slowStart != nil {
			b.LbConfig = &clusterv3.Cluster_RoundRobinLbConfig_{
				RoundRobinLbConfig: &clusterv3.Cluster_RoundRobinLbConfig{SlowStartConfig: slowStart},
			}
		}
	default:
		if b.LbPolicy = clusterv3.Cluster_LEAST_REQUEST; slowStart != nil {
			b.LbConfig = &clusterv3.Cluster_LeastRequestLbConfig_{
				LeastRequestLbConfig: &clusterv3.Cluster_LeastRequestLbConfig{SlowStartConfig: slowStart},
			}
		}
	}
	if hash := written.GetConsistentHash(); hash != nil {
		b.hash(hash) // as in Istio, a hash with no tuning of its own leaves the slow start in, where Envoy ignores it
	}
	message := b.ProtoReflect()
	if tuning := message.WhichOneof(message.Descriptor().Oneofs().ByName("lb_config")); tuning != nil {
		b.marks.Add(string(tuning.Name()), origin)
	}
	if b.LoadBalancingPolicy != nil {
		b.marks.Add("load_balancing_policy", origin.At(".backendUtilization"))
	}
}

func (b *builder) commonBalancing(pool mesh.Pool) *clusterv3.Cluster_CommonLbConfig {
	common := &clusterv3.Cluster_CommonLbConfig{}
	// In panic Envoy sends to unhealthy endpoints too, which it must never do to a pod that is not ready.
	if endpoint.KeepsUnready(pool.Service) {
		common.HealthyPanicThreshold = &typev3.Percent{}
	} else if outlier := pool.Policy.Outlier; outlier.Value != nil {
		common.HealthyPanicThreshold = &typev3.Percent{Value: float64(outlier.Value.GetMinHealthPercent())}
		b.marks.Add("common_lb_config.healthy_panic_threshold", outlier.Origin.At(".minHealthPercent"))
	}
	if endpoint.RankingOf(b.config, pool).Weighted() {
		common.LocalityConfigSpecifier = &clusterv3.Cluster_CommonLbConfig_LocalityWeightedLbConfig_{
			LocalityWeightedLbConfig: &clusterv3.Cluster_CommonLbConfig_LocalityWeightedLbConfig{},
		}
	}
	return common
}

func (b *builder) persistSessions(pool mesh.Pool) {
	labels := pool.Service.Labels
	if pool.Subset == "" && (labels.Get(endpoint.SessionCookie) != "" || labels.Get("istio.io/persistent-session-header") != "") {
		b.CommonLbConfig.OverrideHostStatus = &corev3.HealthStatusSet{Statuses: []corev3.HealthStatus{
			corev3.HealthStatus_HEALTHY, corev3.HealthStatus_DRAINING, corev3.HealthStatus_UNKNOWN, corev3.HealthStatus_DEGRADED,
		}}
	}
}

func (b *builder) hash(written *networking.LoadBalancerSettings_ConsistentHashLB) {
	if maglev := written.GetMaglev(); maglev != nil {
		if b.LbPolicy = clusterv3.Cluster_MAGLEV; maglev.GetTableSize() != 0 {
			b.LbConfig = &clusterv3.Cluster_MaglevLbConfig_{MaglevLbConfig: &clusterv3.Cluster_MaglevLbConfig{
				TableSize: wrapperspb.UInt64(maglev.GetTableSize()),
			}}
		}
		return
	}
	b.LbPolicy = clusterv3.Cluster_RING_HASH
	if size := RingSize(written); size != 0 {
		b.LbConfig = &clusterv3.Cluster_RingHashLbConfig_{
			RingHashLbConfig: &clusterv3.Cluster_RingHashLbConfig{MinimumRingSize: wrapperspb.UInt64(size)},
		}
	}
}

// RingSize is the minimum size of a hash ring, or 0 to leave it to the proxy.
func RingSize(written *networking.LoadBalancerSettings_ConsistentHashLB) uint64 {
	if ring := written.GetRingHash(); ring != nil {
		return ring.GetMinimumRingSize()
	}
	return cmp.Or(written.GetMinimumRingSize(), 1024) //nolint:staticcheck // Deprecated, but still honoured.
}

func slowStart(written *networking.LoadBalancerSettings) *clusterv3.Cluster_SlowStartConfig {
	if warmup := written.GetWarmup(); warmup != nil {
		return &clusterv3.Cluster_SlowStartConfig{
			SlowStartWindow:  warmup.GetDuration(),
			MinWeightPercent: &typev3.Percent{Value: cmp.Or(warmup.GetMinimumPercent(), wrapperspb.Double(10)).GetValue()},
			// Istio's runtime key, chosen so that no runtime layer can set it.
			Aggression: &corev3.RuntimeDouble{DefaultValue: cmp.Or(warmup.GetAggression(), wrapperspb.Double(1)).GetValue(),
				RuntimeKey: "("},
		}
	}
	if window := written.GetWarmupDurationSecs(); window != nil { //nolint:staticcheck // Deprecated, but still honoured.
		return &clusterv3.Cluster_SlowStartConfig{SlowStartWindow: window}
	}
	return nil
}

func byUtilization(written *networking.LoadBalancerSettings_BackendUtilizationLB) *clusterv3.LoadBalancingPolicy {
	policy := &corev3.TypedExtensionConfig{
		Name: "envoy.load_balancing_policies.client_side_weighted_round_robin",
		TypedConfig: compiled.Any(&utilizationv3.ClientSideWeightedRoundRobin{
			BlackoutPeriod:                     written.GetWeightStabilizationPeriod(),
			WeightExpirationPeriod:             written.GetWeightExpirationPeriod(),
			WeightUpdatePeriod:                 written.GetWeightUpdatePeriod(),
			ErrorUtilizationPenalty:            wrapperspb.Float(float32(written.GetErrorUtilizationPenaltyPercent()) / 100),
			MetricNamesForComputingUtilization: written.GetMetricNamesForComputingUtilization(),
		}),
	}
	return &clusterv3.LoadBalancingPolicy{Policies: []*clusterv3.LoadBalancingPolicy_Policy{{TypedExtensionConfig: policy}}}
}
