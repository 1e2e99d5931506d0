package facts

import (
	"slices"

	securityapi "istio.io/api/security/v1beta1"

	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/base/memo"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// Issuer is a JWT rule, and where it is written.
type Issuer struct {
	*securityapi.JWTRule
	At finding.Origin
}

// IssuersIn returns the JWT rules of a RequestAuthentication.
func IssuersIn(o *resource.Object) []Issuer {
	var all []Issuer
	for i, rule := range resource.Spec[*securityapi.RequestAuthentication](o).GetJwtRules() {
		all = append(all, Issuer{rule, o.At("spec.jwtRules[%d]", i)})
	}
	return all
}

// IssuersOn returns the JWT rules that apply to a workload.
func IssuersOn(c *memo.Ctx, w *mesh.Workload) []Issuer {
	return slices.Concat(lists.Map(PoliciesOn(c, resource.RequestAuthentication, w), IssuersIn)...)
}
