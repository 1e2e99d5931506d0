package target

import (
	"bytes"
	"path"
	"regexp"
	"slices"
	"strings"

	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/base/finding"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// Two units are rivals if they are alternatives, of which only one is deployed. The step in which their paths differ,
// such as dev and prod, then becomes a label. Units that have rival labels are kept apart too, though they may have no
// object in common.

// rivalry is the rivals among the units of one scope.
type rivalry struct {
	rivals map[*unit]map[*unit]bool
	// opposed maps each label to those that it rules out.
	opposed map[string][]string
}

var (
	wordIn      = regexp.MustCompile(`[a-z]+`)
	environment = strings.Fields(`dev devel development test testing qa uat stage staging stg preprod prod production prd
		sandbox local integration nonprod`)
	// The children of a folder with one of these names are alternatives.
	variantFolders = strings.Fields(`clusters env envs environments overlays regions stages variants`)
)

// environmentIn returns the first word of a path that names an environment, or "".
func environmentIn(steps ...string) string {
	words := wordIn.FindAllString(strings.ToLower(strings.Join(steps, "/")), -1)
	if i := slices.IndexFunc(words, func(word string) bool { return slices.Contains(environment, word) }); i >= 0 {
		return words[i]
	}
	return ""
}

func sameObject(a, b *resource.Object) bool { return bytes.Equal(a.JSON, b.JSON) }

// findRivals needs no further sign of alternatives among samples.
func (f *finder) findRivals(units []*unit, areSamples bool) rivalry {
	r := rivalry{map[*unit]map[*unit]bool{}, map[string][]string{}}
	c, perFolder, params := newCatalogue(units), map[string]int{}, paramRefsIn(units)
	conflicts, byFolder := map[[2]*unit]int{}, map[[2]string]int{}
	for _, u := range units {
		for _, o := range u.objects { // two samples that route one host are alternatives, whatever they are called
			if routes := resource.Spec[*networking.VirtualService](o); areSamples && len(routes.GetHosts()) > 0 && len(routes.GetGateways()) == 0 {
				key := finding.Ref{Kind: "routes", Namespace: o.Namespace, Name: routes.GetHosts()[0]}
				c.holders[key] = append(c.holders[key], holder{u, o})
			}
		}
	}
	for _, holders := range c.holders {
		for i, a := range holders {
			perFolder[path.Dir(a.name)]++
			for _, b := range holders[i+1:] {
				if a.unit != b.unit && conflict(a, b, params) {
					conflicts[[2]*unit{a.unit, b.unit}] = max(conflicts[[2]*unit{a.unit, b.unit}], len(holders))
					byFolder[[2]string{path.Dir(a.name), path.Dir(b.name)}]++
				}
			}
		}
	}
	for pair, definitions := range conflicts {
		a, b := path.Dir(pair[0].name), path.Dir(pair[1].name)
		const tooManyForASlip = 3
		mostlyAlike := a != b && 2*byFolder[[2]string{a, b}] >= min(perFolder[a], perFolder[b])
		if f.areAlternatives(pair[0], pair[1], areSamples || mostlyAlike || definitions >= tooManyForASlip) {
			r.add(f, pair[0], pair[1])
		}
	}
	f.addSiblings(r, units)
	f.addUnbuilt(r, units)
	return r
}

// Two builds do not conflict in objects of these kinds: many bring their own copy. A policy's params are the exception.
var sharedKinds = strings.Fields(`ClusterRole ClusterRoleBinding ConfigMap CustomResourceDefinition GitRepository HelmRepository
	Namespace OCIRepository Role RoleBinding Secret ServiceAccount`)

// isShared reports whether an object is of a kind that several builds may each define.
func isShared(ref finding.Ref) bool {
	return slices.Contains(sharedKinds, ref.Kind) && ref != resource.MeshConfigRef
}

// meshLabels returns the labels of a Namespace that put it in the mesh.
func meshLabels(o *resource.Object) [3]string {
	return [...]string{o.Labels[mesh.NamespaceInjectLabel], o.Labels[mesh.RevisionLabel], o.Labels[mesh.DataplaneLabel]}
}

func conflict(a, b holder, params paramRefs) bool {
	switch {
	case sameObject(a.object, b.object):
		return false
	case a.kind == plainFile && b.kind == plainFile, !isShared(a.object.Ref), params.pick(a.object), params.pick(b.object):
		return true
	}
	bothDeployed := a.kind == deployed && b.kind == deployed
	return a.object.Kind == resource.Namespace && meshLabels(a.object) != meshLabels(b.object) && !bothDeployed
}

// areAlternatives decides on two units that define an object in different ways. Between plain files that may be a mistake,
// which must be reported, so it takes some sign that they are meant as alternatives.
func (f *finder) areAlternatives(a, b *unit, hasSign bool) bool {
	switch {
	case a.kind == namedFile || b.kind == namedFile, a.kind == deployed && b.kind == deployed && a.cluster != b.cluster:
		return false
	case a.root == b.root && f.selfManaged[a.root]:
		return false
	case a.kind != plainFile || b.kind != plainFile:
		return true
	}
	hasSign = hasSign || slices.ContainsFunc(strings.Split(a.name, "/"), isCollection) || path.Base(a.name) == path.Base(b.name)
	return areEnvironments(f.stepsOf(a), f.stepsOf(b)) || a.from == b.from && hasSign
}

// areEnvironments reports whether two paths differ as those of two environments or clusters do.
func areEnvironments(a, b []string) bool {
	fork := sharedSteps(a, b)
	inA, inB := environmentIn(a[fork:]...), environmentIn(b[fork:]...)
	isBoth := inA != "" && inB != ""
	isOne := fork+1 >= len(a) && fork+1 >= len(b) // such as app.yaml and app-prod.yaml
	return inA != inB && (isBoth || isOne) || fork > 0 && slices.Contains(variantFolders, a[fork-1])
}

// addSiblings finds the builds that make different objects of one base or chart, as overlays for two namespaces do.
func (f *finder) addSiblings(r rivalry, units []*unit) {
	byOrigin := map[string][]*unit{}
	for _, a := range units {
		for origin, ref := range a.origins {
			for _, b := range byOrigin[origin] {
				isDeclared := a.kind == deployed && b.kind == deployed
				place := environmentIn(f.stepsOf(a)...)
				isSamePlace := place != "" && place == environmentIn(f.stepsOf(b)...) && a.at != b.at
				if b.origins[origin] != ref && !isShared(ref) && !isDeclared && !isSamePlace {
					r.add(f, a, b)
				}
			}
			byOrigin[origin] = append(byOrigin[origin], a)
		}
	}
}

// addUnbuilt finds the rivals of each overlay that fails to build or is all remote. Only its path can show them.
func (f *finder) addUnbuilt(r rivalry, units []*unit) {
	isFailure := func(problem finding.Finding) bool { return problem.Code == finding.BuildFailed }
	for _, a := range units {
		if a.kind != build || a.isEmpty() || len(a.objects) > 0 && !slices.ContainsFunc(a.findings, isFailure) {
			continue
		}
		for _, b := range units {
			isBeside := b.kind == build && a.at != b.at && path.Dir(a.at) == path.Dir(b.at)
			if isBeside && areEnvironments(f.stepsOf(a), f.stepsOf(b)) {
				r.add(f, a, b)
			}
		}
	}
}

// stepsOf includes the PATH, where there are several.
func (f *finder) stepsOf(u *unit) []string {
	if len(f.paths) == 1 {
		return u.steps
	}
	return slices.Concat(strings.Split(path.Clean(u.from.shown()), "/"), u.steps)
}

func (r rivalry) add(f *finder, a, b *unit) {
	if r.rivals[a][b] {
		return
	}
	for _, u := range []*unit{a, b} {
		if r.rivals[u] == nil {
			r.rivals[u] = map[*unit]bool{}
		}
	}
	r.rivals[a][b], r.rivals[b][a] = true, true
	onlyIn := func(these, those []string) []string {
		return slices.DeleteFunc(slices.Clone(these), func(step string) bool { return slices.Contains(those, step) })
	}
	ownA, ownB := onlyIn(f.stepsOf(a), f.stepsOf(b)), onlyIn(f.stepsOf(b), f.stepsOf(a))
	labelA, labelB := environmentIn(ownA...), environmentIn(ownB...)
	if labelA == "" || labelB == "" || labelA == labelB {
		labelA, labelB = append(ownA, "")[0], append(ownB, "")[0]
	}
	r.oppose(labelA, labelB)
}

func (r rivalry) oppose(a, b string) {
	if !slices.Contains(r.opposed[a], b) {
		r.opposed[a], r.opposed[b] = append(r.opposed[a], b), append(r.opposed[b], a)
	}
}

// The children of a collection are samples that have nothing to do with each other.
func isCollection(step string) bool {
	return slices.Contains(strings.Fields("samples examples demos tutorials"), strings.ToLower(step))
}

// sampleIn returns the folder of examples or tests that holds a unit, or "".
func sampleIn(u *unit) string {
	folders := slices.Concat([]string{path.Base(u.from.shown())}, u.root.folders())
	for i, folder := range folders {
		isAside := slices.Contains(strings.Fields("archive contrib docs e2e example experimental hack sample tests"), folder) &&
			(i == 0 || !slices.Contains(variantFolders, folders[i-1]))
		switch {
		case isCollection(folder), i > 0 && (folder == "testdata" || folder == "fixtures"):
			return path.Join(folders[:min(i+2, len(folders))]...)
		case i > 0 && isAside, folder == "test" && i == 1 && u.root.kind == plainFile && environmentIn(folders[2:]...) == "":
			return path.Join(folders[:i+1]...)
		}
	}
	return ""
}
