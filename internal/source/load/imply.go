package load

import (
	"slices"

	"telltale/internal/base/finding"
	"telltale/internal/model/resource"
)

// withoutGuesses drops each implied object that a cluster has, if the real one says more.
func withoutGuesses(objects, live []*resource.Object) []*resource.Object {
	inCluster := make(map[finding.Ref]bool, len(live))
	for _, o := range live {
		inCluster[o.Ref] = true
	}
	return slices.DeleteFunc(slices.Clone(objects), func(o *resource.Object) bool {
		return inCluster[o.Ref] && o.IsImplied() && (o.Incomplete || o.Kind == resource.Secret)
	})
}
