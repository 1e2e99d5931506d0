// Package auth holds the rules on mutual TLS, tokens and authorization policies.
package auth

import (
	"telltale/internal/analysis/check/facts"
	"telltale/internal/analysis/check/rule"
	"telltale/internal/model/resource"
)

// Rules are applied in this order.
var Rules = []rule.Rule{
	{Name: "transports", Kinds: []string{resource.Service, resource.ServiceEntry}, Check: transports,
		Doc: "On each port and subset, what every client sends is what every server accepts."},
	{Name: "outside-clients", Kinds: []string{resource.Service}, Check: outsideClients,
		Doc: "The clients of a load balancer, which have no certificate, can connect."},
	{Name: "api-server-calls", Kinds: []string{resource.Service}, Check: apiServerCalls,
		Doc: "The API server, which has no certificate, can reach each webhook and aggregated API."},
	{Name: "scrapes", Kinds: facts.PodKinds, Check: scrapes,
		Doc: "Prometheus, which has no certificate, can reach the port that a workload points it to."},
	{Name: "peer-ports", Kinds: []string{resource.PeerAuthentication}, Check: peerPorts,
		Doc: "The workloads have each port that portLevelMtls names."},
	{Name: "token-keys", Kinds: []string{resource.RequestAuthentication}, Check: tokenKeys,
		Doc: "The control plane, which has no sidecar, can fetch each issuer's keys."},
	{Name: "tokens-required", Kinds: []string{resource.RequestAuthentication}, Check: tokensRequired,
		Doc: "Some policy demands the tokens that a RequestAuthentication checks."},
	{Name: "token-places", Kinds: []string{resource.RequestAuthentication}, Check: tokenPlaces,
		Doc: "A token can be read from where a JWT rule looks for it."},
	{Name: "token-routes", Kinds: []string{resource.VirtualService}, Check: tokenRoutes,
		Doc: "A gateway has the claims that its routes match on, and lets CORS preflights reach them."},
	{Name: "policy-values", Kinds: []string{resource.AuthorizationPolicy}, Check: policyValues,
		Doc: "Some request can have each value that a rule tests for."},
	{Name: "contradictions", Kinds: []string{resource.AuthorizationPolicy}, Check: contradictions,
		Doc: "The conditions that must hold together can do so."},
	{Name: "overruled", Kinds: []string{resource.AuthorizationPolicy}, Check: overruled,
		Doc: "No other policy decides every request that an ALLOW policy is about."},
	{Name: "enforcement", Kinds: []string{resource.AuthorizationPolicy}, Check: enforcement,
		Doc: "A proxy is in a position to act on the policy."},
	{Name: "rewritten-paths", Kinds: []string{resource.AuthorizationPolicy}, Check: rewrittenPaths,
		Doc: "No path in a rule has been rewritten by a route before the policy sees it."},
	{Name: "edge-rules-mesh-wide", Kinds: []string{resource.AuthorizationPolicy}, Check: edgeRulesMeshWide,
		Doc: "A policy about outside clients does not apply to every sidecar too."},
	{Name: "policy-ports", Kinds: []string{resource.AuthorizationPolicy}, Check: policyPorts,
		Doc: "Each rule can be evaluated as written on the ports of its workloads."},
	{Name: "policy-breadth", Kinds: []string{resource.AuthorizationPolicy}, Check: policyBreadth,
		Doc: "No rule matches far more than its neighbours suggest."},
	{Name: "tokens-validated", Kinds: []string{resource.AuthorizationPolicy}, Check: tokensValidated,
		Doc: "The workloads accept the tokens that a rule asks for."},
	{Name: "custom-providers", Kinds: []string{resource.AuthorizationPolicy}, Check: customProviders,
		Doc: "A CUSTOM policy's authorizer can be called."},
	{Name: "known-callers", Kinds: []string{resource.AuthorizationPolicy}, Check: knownCallers,
		Doc: "The policies on a workload let in each known caller. This comes last, since any other error may be the cause."},
}
