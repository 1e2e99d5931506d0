package offline

import (
	"cmp"
	"slices"
	"strings"

	networking "istio.io/api/networking/v1alpha3"
	security "istio.io/api/security/v1beta1"

	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// standardAccount is the one that the ingress gateway of a standard install runs as.
const standardAccount = "istio-ingressgateway-service-account"

// GatewayProxy says where the proxy of a Gateway is assumed to run, and as whom, when the input lacks it.
func GatewayProxy(c *memo.Ctx, gateway *resource.Object) (namespace, account string) {
	return gatewayProxy([]*memo.Ctx{c}, gateway)
}

// gatewayProxy takes the best evidence in any version of the mesh: a caller that a policy lets in, or else the
// namespace that holds a server's certificate. The Gateway is nil if the input lacks that too.
func gatewayProxy(versions []*memo.Ctx, gateway *resource.Object) (namespace, account string) {
	for _, c := range versions {
		if namespace, account, found := allowedGateway(c, versions); found {
			return namespace, account
		}
	}
	for _, c := range versions {
		for _, server := range resource.Spec[*networking.Gateway](gateway).GetServers() {
			name := server.GetTls().GetCredentialName()
			if name != "" && mesh.Object(c, finding.Ref{Kind: resource.Secret, Namespace: gateway.Namespace, Name: name}) != nil {
				return gateway.Namespace, standardAccount
			}
		}
	}
	return mesh.Config(versions[len(versions)-1]).GetRootNamespace(), standardAccount
}

// allowedGateway finds the first caller in an ALLOW policy that is named like a gateway and is no workload of any version.
func allowedGateway(c *memo.Ctx, versions []*memo.Ctx) (namespace, account string, found bool) {
	for _, ref := range mesh.RefsOfKind(c, resource.AuthorizationPolicy) {
		for _, name := range allowedCallers(mesh.Object(c, ref)) {
			if strings.Contains(name, "*") || !strings.Contains(name, "ingress") && !strings.Contains(name, "gateway") {
				continue
			}
			namespace, account, _ = strings.Cut(name, "/")
			runsAsIt := func(w *mesh.Workload) bool { return account == "" || account == w.ServiceAccount }
			hasIt := func(version *memo.Ctx) bool {
				return slices.ContainsFunc(mesh.Selected(version, namespace, nil), runsAsIt)
			}
			if !slices.ContainsFunc(versions, hasIt) {
				return namespace, cmp.Or(account, standardAccount), true
			}
		}
	}
	return "", "", false
}

// allowedCallers lists those that a valid ALLOW policy names, as NAMESPACE/ACCOUNT or NAMESPACE.
func allowedCallers(o *resource.Object) (names []string) {
	policy := resource.Spec[*security.AuthorizationPolicy](o)
	if o.Invalid || policy.GetAction() != security.AuthorizationPolicy_ALLOW {
		return nil
	}
	for _, rule := range policy.GetRules() {
		for _, from := range rule.GetFrom() {
			source := from.GetSource()
			for _, name := range slices.Concat(source.GetPrincipals(), source.GetServiceAccounts(), source.GetNamespaces()) {
				if _, rest, isPrincipal := strings.Cut(name, "/ns/"); isPrincipal {
					name = strings.Replace(rest, "/sa/", "/", 1)
				}
				names = append(names, name)
			}
		}
	}
	return names
}
