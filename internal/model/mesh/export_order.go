package mesh

import "slices"

// inExportOrder keeps what a namespace sees, in order of precedence: its own private objects, then those that other
// namespaces export to it by name, then the public ones. Each group keeps the order given.
// exportOf returns an object's namespace and its exportTo, with the mesh's default filled in.
func inExportOrder[T any](oldestFirst []T, namespace string, exportOf func(T) (home string, exportTo []string)) []T {
	var private, named []T
	public := make([]T, 0, len(oldestFirst))
	for _, item := range oldestFirst {
		switch home, exportTo := exportOf(item); {
		case len(exportTo) == 0 || slices.Contains(exportTo, "*"):
			public = append(public, item)
		case !Exported(exportTo, nil, home, namespace):
		case home == namespace:
			private = append(private, item)
		default:
			named = append(named, item)
		}
	}
	return slices.Insert(public, 0, slices.Concat(private, named)...)
}

// visibleServices keeps the services that a namespace sees, in order of precedence.
func visibleServices(oldestFirst []*Service, namespace string) []*Service {
	return inExportOrder(oldestFirst, namespace, func(s *Service) (string, []string) { return s.Namespace, s.ExportTo })
}
