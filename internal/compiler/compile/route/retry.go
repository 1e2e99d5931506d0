package route

import (
	"net/http"
	"slices"
	"strconv"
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
		out.RetryOn, out.RetriableStatusCodes = parseRetryOn(in.GetRetryOn())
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

// parseRetryOn parts Envoy's conditions from the HTTP statuses that Istio allows among them.
func parseRetryOn(written string) (string, []uint32) {
	var conditions []string
	var statuses []uint32
	for word := range strings.SplitSeq(written, ",") {
		word = strings.TrimSpace(word)
		if status, err := strconv.Atoi(word); err == nil && http.StatusText(status) != "" {
			statuses = append(statuses, uint32(status))
		} else if word != "" {
			conditions = append(conditions, word)
		}
	}
	retryOn := strings.Join(conditions, ",")
	if len(statuses) > 0 && !slices.Contains(conditions, onListedStatus) {
		retryOn += "," + onListedStatus
	}
	return retryOn, statuses
}
