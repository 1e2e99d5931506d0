package load

import "telltale/internal/model/resource"

// imply returns the objects of one target as they are once the cluster's controllers have acted on them.
// It must not modify the list or its objects, which other targets share.
func imply(objects []*resource.Object) []*resource.Object { return objects }
