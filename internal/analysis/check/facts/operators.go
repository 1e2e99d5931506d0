package facts

import (
	"slices"
	"strings"

	"telltale/internal/base/memo"
	"telltale/internal/model/resource"
)

var customResources = memo.NewInput[string, []string]("check.customResources")

// passiveGroups are endings of API groups whose objects make no Service or pod that the input does not show.
var passiveGroups = []string{
	"k8s.io", "istio.io", "cert-manager.io", "external-secrets.io", "bitnami.com", "fluxcd.io", "argoproj.io", "flagger.app",
	"monitoring.coreos.com",
}

// SetCustomResources notes the objects of kinds that some operator implements.
func SetCustomResources(g *memo.Graph, objects []*resource.Object) {
	names := map[string][]string{}
	for _, o := range objects {
		group, _, _ := strings.Cut(o.APIVersion, "/")
		passive := slices.ContainsFunc(passiveGroups, func(ending string) bool { return strings.HasSuffix(group, ending) })
		if o.Spec == nil && strings.Contains(group, ".") && !passive {
			names[o.Namespace] = append(names[o.Namespace], o.Name)
		}
	}
	for namespace, inNamespace := range names {
		customResources.Set(g, namespace, inNamespace)
	}
}

// OperatorMayMake reports whether an operator may create a Service of that name, or pods with that value in a label.
// Operators name what they make after the custom resource.
func OperatorMayMake(c *memo.Ctx, namespace string, names ...string) bool {
	return !IsComplete(c) && slices.ContainsFunc(customResources.Get(c, namespace), func(owner string) bool {
		return slices.ContainsFunc(names, func(name string) bool { return strings.Contains("-"+name+"-", "-"+owner+"-") })
	})
}
