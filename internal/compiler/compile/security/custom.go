package security

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	rbacv3 "github.com/envoyproxy/go-control-plane/envoy/config/rbac/v3"
	httpauthzv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ext_authz/v3"
	netauthzv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/ext_authz/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	meshconfig "istio.io/api/mesh/v1alpha1"
	api "istio.io/api/security/v1beta1"

	"telltale/internal/base/lists"
	"telltale/internal/base/memo"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// A CUSTOM policy is two filters. RBAC evaluates its rules as shadow rules, which leaves the name
// of the one that matched in the request's metadata; ext_authz runs only if that name is there.
const (
	customRulePrefix   = "istio-ext-authz"
	customShadowPrefix = "istio_ext_authz_"
	authzTimeout       = 600 * time.Second
)

func (f *Filters) addCustom(c *memo.Ctx, policies []*resource.Object, httpScope, tcpScope ruleScope) {
	if len(policies) == 0 {
		return
	}
	check, err := authorizer(c, policies)
	if err != nil {
		// Without a usable provider, every request that would have been checked is refused.
		refuse := func(scope ruleScope) engine {
			return engine{enforced: customRules(policies, scope, "-deny-due-to-bad-CUSTOM-action")}
		}
		f.CustomHTTP = []HTTPFilter{refuse(httpScope).httpFilter()}
		f.CustomTCP = []NetworkFilter{refuse(tcpScope).networkFilter()}
		return
	}
	var marks compiled.Marks
	for _, policy := range policies {
		marks.Add("", policy.At("spec.provider.name"))
	}
	marks.Add("", mesh.ConfigOrigin(c))
	trigger := func(scope ruleScope) engine {
		return engine{shadow: customRules(policies, scope, ""), shadowPrefix: customShadowPrefix}
	}
	f.CustomHTTP = []HTTPFilter{trigger(httpScope).httpFilter(), NewHTTPFilter("envoy.filters.http.ext_authz", check, marks)}
	if check.GetGrpcService() == nil {
		return // Envoy's network filter speaks only gRPC
	}
	tcpCheck := NewNetworkFilter("envoy.filters.network.ext_authz", &netauthzv3.ExtAuthz{
		StatPrefix:            tcpStatPrefix,
		GrpcService:           check.GetGrpcService(),
		FailureModeAllow:      check.GetFailureModeAllow(),
		TransportApiVersion:   corev3.ApiVersion_V3,
		FilterEnabledMetadata: customRuleMatched(networkRBACFilter),
	}, marks)
	f.CustomTCP = []NetworkFilter{trigger(tcpScope).networkFilter(), tcpCheck}
}

func customRules(policies []*resource.Object, scope ruleScope, nameSuffix string) ruleSet {
	var set ruleSet
	for _, policy := range policies {
		set.add(rbacv3.RBAC_DENY, policy, scope, customRulePrefix+"-", nameSuffix)
	}
	return set
}

func customRuleMatched(rbacFilter string) *matcherv3.MetadataMatcher {
	return metadataMatcher(rbacFilter, []string{customShadowPrefix + "shadow_effective_policy_id"}, stringValue(prefix(customRulePrefix)))
}

// authorizer returns the config for the one provider that a workload's CUSTOM policies may name.
func authorizer(c *memo.Ctx, policies []*resource.Object) (*httpauthzv3.ExtAuthz, error) {
	names := lists.Unique(lists.Map(policies, func(o *resource.Object) string {
		return resource.Spec[*api.AuthorizationPolicy](o).GetProvider().GetName()
	}))
	if len(names) > 1 {
		return nil, fmt.Errorf("a workload can have one provider, not %s", strings.Join(names, " and "))
	}
	return Authorizer(c, names[0])
}

type httpProvider = meshconfig.MeshConfig_ExtensionProvider_EnvoyExternalAuthorizationHttpProvider

// authzProvider is what HTTP and gRPC providers have in common.
type authzProvider interface {
	mesh.Addressed
	GetTimeout() *durationpb.Duration
	GetFailOpen() bool
	GetStatusOnError() string
	GetIncludeRequestBodyInCheck() *meshconfig.MeshConfig_ExtensionProvider_EnvoyExternalAuthorizationRequestBody
}

// Authorizer returns the ext_authz config for a provider, or why a CUSTOM policy cannot use it.
func Authorizer(c *memo.Ctx, name string) (*httpauthzv3.ExtAuthz, error) {
	declared := mesh.Provider(c, name)
	overHTTP := declared.GetEnvoyExtAuthzHttp()
	var provider authzProvider
	switch {
	case declared == nil || declared.GetName() != name:
		return nil, fmt.Errorf("the mesh config has no extension provider %q", name)
	case overHTTP != nil:
		provider = overHTTP
	case declared.GetEnvoyExtAuthzGrpc() != nil:
		provider = declared.GetEnvoyExtAuthzGrpc()
	default:
		return nil, fmt.Errorf("provider %q is neither envoyExtAuthzHttp nor envoyExtAuthzGrpc", name)
	}
	backend, backendErr := mesh.ProviderServerOf(c, provider)
	status, statusErr := errorStatus(provider.GetStatusOnError())
	if err := errors.Join(backendErr, statusErr, checkPort(provider.GetPort()), checkHTTP(overHTTP)); err != nil {
		return nil, fmt.Errorf("provider %q: %w", name, err)
	}
	check := &httpauthzv3.ExtAuthz{
		TransportApiVersion:   corev3.ApiVersion_V3,
		FailureModeAllow:      provider.GetFailOpen(),
		StatusOnError:         status,
		FilterEnabledMetadata: customRuleMatched(httpRBACFilter),
	}
	if body := provider.GetIncludeRequestBodyInCheck(); body != nil {
		check.WithRequestBody = &httpauthzv3.BufferSettings{
			MaxRequestBytes: body.GetMaxRequestBytes(), AllowPartialMessage: body.GetAllowPartialMessage(),
			PackAsBytes: body.GetPackAsBytes(),
		}
	}
	timeout := cmp.Or(provider.GetTimeout(), durationpb.New(authzTimeout))
	if overHTTP != nil {
		askOverHTTP(check, overHTTP, backend, timeout)
		return check, nil
	}
	service := GRPCService(backend)
	service.Timeout = timeout
	check.Services = &httpauthzv3.ExtAuthz_GrpcService{GrpcService: service}
	return check, nil
}

// GRPCService is how Envoy calls a provider's server over gRPC.
func GRPCService(backend mesh.ProviderServer) *corev3.GrpcService {
	return &corev3.GrpcService{TargetSpecifier: &corev3.GrpcService_EnvoyGrpc_{
		EnvoyGrpc: &corev3.GrpcService_EnvoyGrpc{ClusterName: backend.Cluster, Authority: backend.Host},
	}}
}

func checkPort(port uint32) error {
	if port == 0 || port > 65535 {
		return fmt.Errorf("port %d is not between 1 and 65535", port)
	}
	return nil
}

func checkHTTP(provider *httpProvider) error {
	if path := provider.GetPathPrefix(); path != "" && !strings.HasPrefix(path, "/") {
		return fmt.Errorf("pathPrefix %q does not start with /", path)
	}
	headers := slices.Concat(checkedHeaders(provider), provider.GetHeadersToUpstreamOnAllow(),
		provider.GetHeadersToDownstreamOnDeny(), provider.GetHeadersToDownstreamOnAllow())
	if slices.Contains(headers, "*") {
		return errors.New("a header pattern cannot be a lone *")
	}
	return nil
}

func checkedHeaders(provider *httpProvider) []string {
	if headers := provider.GetIncludeRequestHeadersInCheck(); len(headers) > 0 {
		return headers
	}
	return provider.GetIncludeHeadersInCheck() //nolint:staticcheck // The old name of the field is still honoured.
}

func errorStatus(text string) (*typev3.HttpStatus, error) {
	if text == "" {
		return nil, nil
	}
	code, err := strconv.ParseInt(text, 10, 32)
	if _, known := typev3.StatusCode_name[int32(code)]; err != nil || !known {
		return nil, fmt.Errorf("statusOnError %q is not an HTTP status that Envoy knows", text)
	}
	return &typev3.HttpStatus{Code: typev3.StatusCode(code)}, nil
}

func askOverHTTP(check *httpauthzv3.ExtAuthz, provider *httpProvider, backend mesh.ProviderServer, timeout *durationpb.Duration) {
	service := &httpauthzv3.HttpService{
		PathPrefix: provider.GetPathPrefix(),
		ServerUri: &corev3.HttpUri{
			Uri: "http://" + backend.Host, Timeout: timeout,
			HttpUpstreamType: &corev3.HttpUri_Cluster{Cluster: backend.Cluster},
		},
	}
	if added := provider.GetIncludeAdditionalHeadersInCheck(); len(added) > 0 {
		headers := lists.Map(slices.Sorted(maps.Keys(added)), func(key string) *corev3.HeaderValue {
			return &corev3.HeaderValue{Key: key, Value: added[key]}
		})
		service.AuthorizationRequest = &httpauthzv3.AuthorizationRequest{HeadersToAdd: headers}
	}
	upstream, onDeny, onAllow := headerNames(provider.GetHeadersToUpstreamOnAllow()),
		headerNames(provider.GetHeadersToDownstreamOnDeny()), headerNames(provider.GetHeadersToDownstreamOnAllow())
	if cmp.Or(upstream, onDeny, onAllow) != nil {
		service.AuthorizationResponse = &httpauthzv3.AuthorizationResponse{
			AllowedUpstreamHeaders: upstream, AllowedClientHeaders: onDeny, AllowedClientHeadersOnSuccess: onAllow,
		}
	}
	check.Services = &httpauthzv3.ExtAuthz_HttpService{HttpService: service}
	check.AllowedHeaders = headerNames(checkedHeaders(provider))
}

func headerNames(patterns []string) *matcherv3.ListStringMatcher {
	if len(patterns) == 0 {
		return nil
	}
	return &matcherv3.ListStringMatcher{Patterns: lists.Map(patterns, func(pattern string) *matcherv3.StringMatcher {
		name := wildcard(pattern)
		name.IgnoreCase = true
		return name
	})}
}
