package jwks

import (
	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// Use is a RequestAuthentication's need of a key set.
type Use struct {
	Need
	Object   finding.Ref
	InEffect bool // the mesh has the keys
}

// Uses returns the needs of a mesh's objects, but for those outside the discoverySelectors.
func Uses(c *memo.Ctx) (uses []Use) {
	for _, ref := range mesh.RefsOfKind(c, resource.RequestAuthentication) {
		if !mesh.Discovered(c, ref.Namespace) {
			continue
		}
		for _, need := range Needs(mesh.Object(c, ref)) {
			uses = append(uses, Use{need, ref, mesh.Object(c, keySetRef(need.URI)) != nil})
		}
	}
	return uses
}
