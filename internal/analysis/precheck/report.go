package precheck

import (
	"fmt"
	"io"
	"slices"
	"strings"

	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// Verdict says whether a namespace can move.
type Verdict string

// The verdicts.
const (
	Ready   Verdict = "ready"
	Differs Verdict = "differs" // it can move, and something would behave differently
	Blocked Verdict = "blocked" // something that it uses would be lost or refused
)

// Report is the answer for one target.
type Report struct {
	Target string `json:"target,omitempty"`
	// MeshWide are the findings that count for every namespace.
	MeshWide   []finding.Finding `json:"meshWide"`
	Namespaces []Namespace       `json:"namespaces"`
	// Everywhere are the differences that no object brings about, and which count in no verdict.
	Everywhere []string `json:"everywhere"`
	// IstiodShown is false if istiod's flags and templates could not be judged.
	IstiodShown bool `json:"istiodShown"`
	// LeftToCheck counts the errors and warnings that a move does not change. Accepted counts what Options.Accept hid.
	LeftToCheck int `json:"leftToCheck"`
	Accepted    int `json:"accepted"`
}

// Namespace is one that has a proxy or some of the mesh's objects, and that istiod's discoverySelectors do not leave out.
type Namespace struct {
	Name      string            `json:"name"`
	Verdict   Verdict           `json:"verdict"`
	Workloads int               `json:"workloads"`
	Findings  []finding.Finding `json:"findings"`
}

func (in *input) byNamespace(alias finding.Alias, findings []finding.Finding) (meshWide []finding.Finding, namespaces []Namespace) {
	meshWide, namespaces = []finding.Finding{}, []Namespace{}
	named := map[string]*Namespace{}
	get := func(name string) *Namespace {
		if named[name] == nil {
			named[name] = &Namespace{Name: name, Findings: []finding.Finding{}}
		}
		return named[name]
	}
	for _, w := range in.workloads {
		get(w.Object.Namespace).Workloads++
	}
	for _, o := range in.objects {
		name := ""
		if o.Kind == resource.Namespace && (o.Labels[mesh.NamespaceInjectLabel] == "enabled" || o.Labels[mesh.RevisionLabel] != "") {
			name = o.Name
		} else if resource.Validated.Of(o.Kind) {
			name = o.Namespace
		}
		if name != "" && mesh.Discovered(in.c, name) {
			get(name)
		}
	}
	for i, shown := range alias.Findings(findings) {
		reached := in.reach(findings[i])
		if reached == nil {
			meshWide = append(meshWide, shown)
		}
		for _, name := range reached {
			get(name).Findings = append(get(name).Findings, shown)
		}
	}
	for _, name := range lists.SortedKeys(named) {
		n := named[name]
		n.Verdict = verdictOf(slices.Concat(meshWide, n.Findings))
		namespaces = append(namespaces, *n)
	}
	return meshWide, namespaces
}

func verdictOf(findings []finding.Finding) Verdict {
	switch {
	case finding.Count(findings, finding.Error) > 0:
		return Blocked
	case finding.Count(findings, finding.Warning) > 0:
		return Differs
	}
	return Ready
}

// inherited are the kinds that apply to the whole mesh from its root namespace.
var inherited = []string{
	resource.AuthorizationPolicy, resource.EnvoyFilter, resource.PeerAuthentication, resource.ProxyConfig,
	resource.RequestAuthentication, resource.Sidecar, resource.Telemetry, resource.WasmPlugin,
}

// reach returns the namespaces that a finding counts for, or nil for all.
func (in *input) reach(f finding.Finding) []string {
	o := in.lookup(f.Object)
	switch {
	case o == nil || o.Ref == resource.MeshConfigRef || in.everywhere[causeOf(f)]:
		return nil
	case o.Kind == resource.Namespace:
		return []string{o.Name}
	case o.Namespace == "":
		return nil
	case o.Kind == resource.Gateway:
		return in.namespacesOf(o, func(w *mesh.Workload) bool { return w.Proxy == mesh.Router && w.Labels.Match(mesh.Selector(o)) })
	case o.Kind == resource.VirtualService || o.Kind == resource.DestinationRule || o.Kind == resource.ServiceEntry:
		return in.callersOf(o)
	case o.Namespace != mesh.Config(in.c).GetRootNamespace() || !slices.Contains(inherited, o.Kind):
		return []string{o.Namespace}
	}
	context := patchContext(o, f.Field)
	if len(mesh.Selector(o)) == 0 && context == networking.EnvoyFilter_ANY {
		return nil
	}
	return in.namespacesOf(o, func(w *mesh.Workload) bool {
		inContext := context == networking.EnvoyFilter_ANY || (context == networking.EnvoyFilter_GATEWAY) == (w.Proxy == mesh.Router)
		return inContext && w.Labels.Match(mesh.Selector(o))
	})
}

// namespacesOf returns the object's own namespace, and those of the workloads that use it.
func (in *input) namespacesOf(o *resource.Object, uses func(*mesh.Workload) bool) []string {
	theirs := lists.Map(lists.Filter(in.workloads, uses), func(w *mesh.Workload) string { return w.Object.Namespace })
	return lists.Distinct(append(theirs, o.Namespace))
}

// callersOf returns the namespaces to which a VirtualService, a DestinationRule or a ServiceEntry is exported, or nil for all.
// It is the caller's proxy that carries those out.
func (in *input) callersOf(o *resource.Object) []string {
	config := mesh.Config(in.c)
	defaults := map[string][]string{
		resource.VirtualService:  config.GetDefaultVirtualServiceExportTo(),
		resource.DestinationRule: config.GetDefaultDestinationRuleExportTo(),
		resource.ServiceEntry:    config.GetDefaultServiceExportTo(),
	}[o.Kind]
	spec, readable := o.Spec.(interface{ GetExportTo() []string })
	if !readable || o.Kind == resource.DestinationRule && len(mesh.Selector(o)) > 0 {
		return []string{o.Namespace}
	}
	gateways := resource.Spec[*networking.VirtualService](o).GetGateways()
	forSidecars := len(gateways) == 0 || slices.Contains(gateways, "mesh")
	if forSidecars && mesh.Exported(spec.GetExportTo(), defaults, o.Namespace, noSuchNamespace) {
		return nil
	}
	return in.namespacesOf(o, func(w *mesh.Workload) bool {
		return (forSidecars || w.Proxy == mesh.Router) && mesh.Exported(spec.GetExportTo(), defaults, o.Namespace, w.Object.Namespace)
	})
}

// noSuchNamespace is one that only "*" exports to.
const noSuchNamespace = "-"

// patchContext returns the context of the EnvoyFilter's patch that a field is in, and ANY for every other field.
func patchContext(o *resource.Object, field string) networking.EnvoyFilter_PatchContext {
	for i, patch := range resource.Spec[*networking.EnvoyFilter](o).GetConfigPatches() {
		if strings.HasPrefix(field, fmt.Sprintf("spec.configPatches[%d]", i)) {
			return patch.GetMatch().GetContext()
		}
	}
	return networking.EnvoyFilter_ANY
}

// Findings returns each finding once.
func (r Report) Findings() []finding.Finding {
	all := slices.Clone(r.MeshWide)
	for _, n := range r.Namespaces {
		all = append(all, n.Findings...)
	}
	return finding.Sorted(all)
}

// WriteFindings prints each finding once, with the namespaces that it counts for.
func (r Report) WriteFindings(w io.Writer) error {
	countsFor := map[cause][]string{}
	for _, n := range r.Namespaces {
		for _, f := range n.Findings {
			countsFor[causeOf(f)] = append(countsFor[causeOf(f)], n.Name)
		}
	}
	for _, f := range r.Findings() {
		where := "every namespace"
		if names := countsFor[causeOf(f)]; len(names) > 0 {
			where = finding.FirstFew(names)
		}
		f.Notes = append(slices.Clip(f.Notes), "counts for "+where)
		if err := finding.WriteText(w, []finding.Finding{f}); err != nil {
			return err
		}
		if _, err := fmt.Fprintln(w); err != nil {
			return err
		}
	}
	return nil
}
