package validate

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"
	networking "istio.io/api/networking/v1alpha3"
)

// retries follows the API reference of HTTPRetry, field by field.
func retries(f field, policy *networking.HTTPRetry) {
	duration(f.at("backoff"), policy.GetBackoff())
	duration(f.at("perTryTimeout"), policy.GetPerTryTimeout())
	retryOn(f.at("retryOn"), policy.GetRetryOn())

	switch attempts := f.at("attempts"); {
	case policy.GetAttempts() != 0:
		notNegative(attempts, policy.GetAttempts())
	case policy != nil:
		retriesOff(attempts, policy)
	}
}

// needAttempts are the settings that Istio refuses while retries are off. It lets backoff and retryIgnorePreviousHosts be.
var needAttempts = []protoreflect.Name{"retry_on", "per_try_timeout", "retry_remote_localities"}

func retriesOff(attempts field, policy *networking.HTTPRetry) {
	message := policy.ProtoReflect()
	for _, name := range needAttempts {
		if message.Has(message.Descriptor().Fields().ByName(name)) {
			attempts.refuse("attempts is 0 or missing, which turns retries off, yet they have other settings",
				"set attempts, or remove the other settings")
			return
		}
	}
}

// retryPolicies are those that Envoy documents for the headers x-envoy-retry-on and x-envoy-retry-grpc-on.
var retryPolicies = strings.Fields(`
	5xx gateway-error reset reset-before-request connect-failure envoy-ratelimited retriable-4xx refused-stream
	retriable-status-codes retriable-headers http3-post-connect-failure
	cancelled deadline-exceeded internal resource-exhausted unavailable`)

// retryOn checks a list of Envoy's retry policies and HTTP status codes, and names the first entry that is neither.
func retryOn(f field, list string) {
	if list == "" {
		return
	}
	unknown := slices.DeleteFunc(strings.Split(list, ","), func(entry string) bool {
		return slices.Contains(retryPolicies, entry) || RetryStatus(entry) != 0
	})
	if len(unknown) > 0 {
		f.refuse(fmt.Sprintf("%q is not a condition to retry on", unknown[0]),
			"list, with commas and no spaces, HTTP statuses or "+strings.Join(retryPolicies, ", "))
	}
}

// RetryStatus returns the HTTP status that an entry of retryOn names, or 0 if it is not the number of a registered one.
func RetryStatus(entry string) uint32 {
	code, _ := strconv.Atoi(entry) // 0 if it is no number
	if http.StatusText(code) == "" {
		return 0
	}
	return uint32(code)
}
