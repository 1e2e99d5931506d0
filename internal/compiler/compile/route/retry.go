package route

import (
	"regexp"
	"slices"
	"strings"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	previoushostsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/retry/host/previous_hosts/v3"
	previousprioritiesv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/retry/priority/previous_priorities/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"
	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/base/memo"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource/validate"
)

const (
	onListedStatus = "retriable-status-codes"
	defaultRetryOn = "connect-failure,refused-stream,unavailable,cancelled," + onListedStatus
)

var defaultRetries = memo.Define("route.defaultRetries", func(c *memo.Ctx, _ struct{}) *networking.HTTPRetry {
	if policy := mesh.Config(c).GetDefaultHttpRetryPolicy(); policy != nil {
		return policy
	}
	return &networking.HTTPRetry{Attempts: 2}
}, func(a, b *networking.HTTPRetry) bool { return proto.Equal(a, b) })

// retryPolicy is nil if retries are off. A sticky route retries on the host that its hash chose.
func retryPolicy(in *networking.HTTPRetry, sticky bool) *routev3.RetryPolicy {
	if in.GetAttempts() <= 0 {
		return nil
	}
	out := &routev3.RetryPolicy{
		NumRetries:                    wrapperspb.UInt32(uint32(in.GetAttempts())),
		RetryOn:                       defaultRetryOn,
		PerTryTimeout:                 in.GetPerTryTimeout(),
		HostSelectionRetryMaxAttempts: 5,
	}
	if in.GetRetryOn() != "" {
		setRetryConditions(out, in.GetRetryOn())
	}
	if elsewhere := in.GetRetryIgnorePreviousHosts(); elsewhere.GetValue() || elsewhere == nil && !sticky {
		out.RetryHostPredicate = []*routev3.RetryPolicy_RetryHostPredicate{{
			Name: "envoy.retry_host_predicates.previous_hosts",
			ConfigType: &routev3.RetryPolicy_RetryHostPredicate_TypedConfig{
				TypedConfig: compiled.Any(&previoushostsv3.PreviousHostsPredicate{}),
			},
		}}
	}
	if in.GetRetryRemoteLocalities().GetValue() {
		out.RetryPriority = &routev3.RetryPolicy_RetryPriority{
			Name: "envoy.retry_priorities.previous_priorities",
			ConfigType: &routev3.RetryPolicy_RetryPriority_TypedConfig{
				TypedConfig: compiled.Any(&previousprioritiesv3.PreviousPrioritiesConfig{UpdateFrequency: 2}),
			},
		}
	}
	if in.GetBackoff() != nil {
		out.RetryBackOff = &routev3.RetryPolicy_RetryBackOff{BaseInterval: in.GetBackoff()}
	}
	return out
}

// setRetryConditions reads retryOn, which the API reference describes as a list of Envoy's retry policies and of HTTP status codes.
// Envoy takes the codes in a field of their own, and heeds that only if the policies include onListedStatus.
func setRetryConditions(out *routev3.RetryPolicy, retryOn string) {
	entries := listEntry.FindAllString(retryOn, -1)
	for _, entry := range entries {
		if code := validate.RetryStatus(entry); code != 0 {
			out.RetriableStatusCodes = append(out.RetriableStatusCodes, code)
		}
	}
	policies := slices.DeleteFunc(entries, func(entry string) bool { return validate.RetryStatus(entry) != 0 })
	out.RetryOn = strings.Join(policies, ",")
	if out.RetriableStatusCodes != nil && !slices.Contains(policies, onListedStatus) {
		out.RetryOn += "," + onListedStatus // istiod writes the comma even after an empty list
	}
}

// listEntry finds what stands between commas, without the space around it.
var listEntry = regexp.MustCompile(`[^,\s]([^,]*[^,\s])?`)
