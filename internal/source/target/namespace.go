package target

import (
	"maps"
	"regexp"
	"slices"

	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// A chart or an overlay often names no namespace, and gets one on the command line that installs it. Where the user
// has given none either, the objects that refer to its Services and service accounts may show which is meant.

var (
	fullHost  = regexp.MustCompile(`([a-z0-9-]+)\.([a-z0-9-]+)\.svc\b`)
	shortHost = regexp.MustCompile(`"host":"([a-z0-9-]+)"`)
	principal = regexp.MustCompile(`/ns/([a-z0-9-]+)/sa/([a-z0-9.-]+)`)
)

// member is a Service or a service account of some namespace.
type member struct {
	isService       bool
	namespace, name string
}

// defines returns the Service that an object is, or the service account that it runs as.
func defines(o *resource.Object) (m member, found bool) {
	if spec := mesh.PodSpec(o); spec != nil && spec.ServiceAccountName != "" {
		return member{false, o.Namespace, spec.ServiceAccountName}, true
	}
	return member{true, o.Namespace, o.Name}, o.Kind == resource.Service
}

// mentions returns those that one of Istio's objects refers to.
func mentions(o *resource.Object) (all []member) {
	if resource.NewSpec(o.Kind) == nil {
		return nil
	}
	for _, found := range fullHost.FindAllSubmatch(o.JSON, -1) {
		all = append(all, member{true, string(found[2]), string(found[1])})
	}
	for _, found := range shortHost.FindAllSubmatch(o.JSON, -1) {
		all = append(all, member{true, o.Namespace, string(found[1])})
	}
	for _, found := range principal.FindAllSubmatch(o.JSON, -1) {
		all = append(all, member{false, string(found[1]), string(found[2])})
	}
	return all
}

// placeBuilds builds again each unit that has no namespace, if all that refers to it and finds nothing agrees on one.
func (f *finder) placeBuilds(units []*unit) {
	homeless := slices.DeleteFunc(slices.Clone(units), func(u *unit) bool { return u.kind != build })
	if f.namespaceGiven || len(homeless) == 0 {
		return
	}
	defined, wanted := map[member]bool{}, map[member][]string{}
	for _, u := range units {
		for _, o := range u.objects {
			if m, found := defines(o); found {
				defined[m] = true
			}
		}
	}
	for _, u := range units {
		for _, o := range u.objects {
			for _, m := range mentions(o) {
				if key := (member{m.isService, f.Namespace, m.name}); !defined[m] && m.namespace != f.Namespace {
					wanted[key] = append(wanted[key], m.namespace)
				}
			}
		}
	}
	for _, u := range homeless {
		namespaces := map[string]bool{}
		for _, o := range u.objects {
			if m, found := defines(o); found && len(wanted[m]) > 0 && (u.render != nil || !o.NamesNamespace()) {
				for _, namespace := range wanted[m] {
					namespaces[namespace] = true
				}
			}
		}
		if len(namespaces) == 1 {
			f.placeIn(u, slices.Collect(maps.Keys(namespaces))[0])
		}
	}
}

func (f *finder) placeIn(u *unit, namespace string) {
	u.contents, u.assumedNamespace = contents{}, namespace
	if u.render != nil {
		f.read(u, u.render(namespace), namespace)
	} else {
		f.read(u, f.builders[u.from.Tree].Build(u.at), namespace)
	}
}
