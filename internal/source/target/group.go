package target

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/model/resource"
	"telltale/internal/source/files"
	"telltale/internal/source/unknown"
)

// scope is units that may be deployed together. No target has units of two scopes.
type scope struct {
	// cluster is the root that describes a whole cluster, and sample the folder of examples. The main scope has neither.
	cluster *unit
	sample  string
}

// clusterLabel starts the label of the units that are deployed to one cluster.
const clusterLabel = "cluster "

// group makes the targets.
func (f *finder) group(units []*unit) (targets []*Target) {
	if lists.All(units, (*unit).isEmpty) {
		return nil
	}
	var scopes []scope
	members := map[scope][]*unit{}
	for _, u := range units {
		s := scope{sample: sampleIn(u)}
		if f.selfManaged[u.root] {
			s.cluster = u.root
		}
		if u.kind == namedFile {
			continue
		}
		if members[s] == nil {
			scopes = append(scopes, s)
		}
		members[s] = append(members[s], u)
	}
	if f.NoBuild || f.Together || len(scopes) == 0 {
		return []*Target{f.assemble(f.wholeName(), units)}
	}
	// A file for istioctl says how a cluster's Istio is set up, though the cluster's root does not list it.
	meshConfigs := slices.DeleteFunc(slices.Clone(members[scope{}]), func(u *unit) bool { return !u.configuresMesh() })
	if len(meshConfigs) != 1 {
		meshConfigs = nil
	}
	for _, s := range scopes {
		parts := f.parts(members[s])
		for _, part := range parts {
			g := f.newGrouping(part, s.sample != "" || len(parts) > 1)
			for _, chosen := range g.cover() {
				inTarget := func(u *unit) bool {
					return chosen.has[u] || u.kind == namedFile || s.cluster != nil && slices.Contains(meshConfigs, u)
				}
				t := f.assemble(g.nameOf(chosen, s), lists.Filter(units, inTarget))
				if t.Sample = s.sample != ""; s.cluster == nil {
					t.Unknown.Add(g.beside(chosen, members[s]))
				}
				targets = append(targets, t)
			}
		}
	}
	f.makeNamesUnique(targets)
	return targets
}

func (f *finder) wholeName() string {
	var names []string
	for _, p := range f.paths {
		names = append(names, p.shown())
	}
	return finding.FirstFew(names)
}

// grouping is the units of one scope, with their labels.
type grouping struct {
	*finder
	rivalry
	units  []*unit
	labels map[*unit][]string
}

func (f *finder) newGrouping(units []*unit, areSamples bool) *grouping {
	g := &grouping{f, f.findRivals(units, areSamples), units, map[*unit][]string{}}
	f.addOverlapping(g.rivalry, units)
	clusters := map[string]bool{}
	for _, u := range units {
		if u.kind == deployed && len(u.objects) > 0 {
			clusters[clusterLabel+u.cluster] = true
		}
	}
	for a := range clusters {
		for b := range clusters {
			if a != b {
				g.oppose(a, b)
			}
		}
	}
	for _, u := range units {
		candidates := f.stepsOf(u)
		for _, step := range f.stepsOf(u) {
			candidates = append(slices.Clip(candidates), environmentIn(step))
		}
		if u.kind == deployed {
			candidates = append(slices.Clip(candidates), clusterLabel+u.cluster)
		}
		for _, label := range candidates {
			if label != "" && g.opposed[label] != nil && !slices.Contains(g.labels[u], label) {
				g.labels[u] = append(g.labels[u], label)
			}
		}
	}
	return g
}

// choice is the units of one target.
type choice struct {
	seed    *unit
	members []*unit
	has     map[*unit]bool
	labels  []string
}

// cover returns targets until each unit is in one. A target starts from a unit with the most labels, and takes in every
// unit that has no other labels, so what is common to all alternatives is in each of them.
func (g *grouping) cover() (all []*choice) {
	seeds := slices.Clone(g.units)
	slices.SortStableFunc(seeds, func(a, b *unit) int { return len(g.labels[b]) - len(g.labels[a]) })
	covered := map[*unit]bool{}
	for _, seed := range seeds {
		if covered[seed] {
			continue
		}
		c := &choice{seed: seed, members: []*unit{seed}, has: map[*unit]bool{seed: true}, labels: slices.Clone(g.labels[seed])}
		for _, u := range seeds {
			hasOtherLabel := slices.ContainsFunc(g.labels[u], func(label string) bool { return !slices.Contains(c.labels, label) })
			// What one root deploys to one cluster is together there, whatever its path.
			isDeclared := u.kind == deployed && seed.kind == deployed && u.root == seed.root && u.cluster == seed.cluster
			if u != seed && (!hasOtherLabel || isDeclared) && g.fits(u, c) {
				c.members, c.has[u] = append(c.members, u), true
				c.labels = lists.Distinct(append(c.labels, g.labels[u]...))
			}
		}
		maps.Copy(covered, c.has)
		all = append(all, c)
	}
	slices.SortStableFunc(all, func(a, b *choice) int { return slices.Index(g.units, a.seed) - slices.Index(g.units, b.seed) })
	return all
}

// fits reports whether nothing rules out that a unit is deployed with those chosen.
func (g *grouping) fits(u *unit, c *choice) bool {
	for _, label := range g.labels[u] {
		isRuledOut := func(other string) bool {
			return slices.Contains(c.labels, other) && !slices.Contains(g.labels[u], other)
		}
		if !slices.Contains(c.labels, label) && slices.ContainsFunc(g.opposed[label], isRuledOut) {
			return false
		}
	}
	for rival := range g.rivals[u] {
		if c.has[rival] {
			return false
		}
	}
	return true
}

// beside returns what is uncertain because of the units that are not in the target, but could be deployed with it.
func (g *grouping) beside(c *choice, scope []*unit) (uncertain unknown.Set) {
	hasMeshConfig := func(u *unit) bool {
		return slices.ContainsFunc(u.objects, func(o *resource.Object) bool { return o.Ref == resource.MeshConfigRef })
	}
	for _, u := range scope {
		if c.has[u] || !g.fits(u, c) {
			continue
		}
		uncertain.Open(u.unknown.Namespaces...)
		for _, o := range u.objects {
			uncertain.Open(o.Namespace)
		}
		if hasMeshConfig(u) && !slices.ContainsFunc(c.members, hasMeshConfig) {
			uncertain.Doubt(resource.MeshConfigRef, "it may be deployed with the mesh config of "+u.name)
		}
	}
	return uncertain
}

// nameOf names a target after what sets it apart from the others.
func (g *grouping) nameOf(c *choice, s scope) string {
	labels := g.labels[c.seed]
	own := slices.DeleteFunc(slices.Clone(c.members), func(u *unit) bool { return len(g.labels[u]) < len(labels) })
	onCluster := slices.IndexFunc(labels, func(label string) bool { return strings.HasPrefix(label, clusterLabel) })
	switch {
	case onCluster >= 0 && len(labels) == 1:
		return clusterLabel + cmp.Or(c.seed.cluster, "in-cluster")
	case s.cluster != nil && len(labels) == 0:
		return s.cluster.name
	case len(own) == 1 && own[0].kind == plainFile && len(own[0].steps) > 1 && !slices.Contains(labels, path.Base(own[0].name)):
		return filepath.Dir(own[0].name)
	case len(own) == 1:
		return own[0].name
	}
	steps := c.seed.steps
	for _, u := range own {
		if u.from != c.seed.from {
			return cmp.Or(strings.Join(labels, " "), g.wholeName())
		}
		steps = steps[:sharedSteps(steps, u.root.steps)]
	}
	name := c.seed.from.shown()
	if t := c.seed.from.Tree; t != nil {
		name = t.Show(path.Join(c.seed.from.Name, path.Join(steps...)))
	}
	if last := len(labels) - 1; last >= 0 && !strings.Contains(name, labels[last]) {
		return strings.TrimPrefix(name+" "+labels[last], ". ")
	}
	return name
}

func (f *finder) makeNamesUnique(targets []*Target) {
	count := map[string]int{}
	for _, t := range targets {
		if count[t.Name]++; count[t.Name] > 1 {
			suffix := fmt.Sprint(" #", count[t.Name])
			t.Name, t.Key = t.Name+suffix, t.Key+suffix
		}
	}
}

// assemble makes a target of units, in the order in which they are applied.
func (f *finder) assemble(name string, units []*unit) *Target {
	t := &Target{Name: name, Key: name}
	if top := f.paths[0].shown(); len(f.paths) == 1 && top != "." {
		t.Key = strings.Replace(strings.Replace(name, top+"/", "", 1), top, "", 1)
	}
	t.Key = cmp.Or(t.Key, ".")
	var objects []*resource.Object
	shared := map[finding.Ref]int{}
	for _, u := range units {
		t.Tools, t.Unreadable = append(t.Tools, u.tools...), append(t.Unreadable, u.findings...)
		t.Unknown.Add(u.unknown)
		if u.kind == build && u.name != name {
			t.Parts = append(t.Parts, u.name)
		}
		if u.assumedNamespace != "" {
			t.Assumed = append(t.Assumed, u.name+" in namespace "+u.assumedNamespace)
		}
		for _, o := range u.objects {
			switch i, seen := shared[o.Ref]; {
			case !isShared(o.Ref):
			case !seen:
				shared[o.Ref] = len(objects)
			case len(t.Tools) > 0: // each build may bring its own copy; that of a Namespace with mesh labels says most
				if meshLabels(o) != [3]string{} || meshLabels(objects[i]) == [3]string{} {
					objects[i] = o
				}
				continue
			}
			objects = append(objects, o)
		}
	}
	t.Tools = slices.Compact(slices.Sorted(slices.Values(t.Tools)))
	t.Upserts, t.Unreadable = files.Settle(objects), onceEach(t.Unreadable)
	return t
}

// onceEach keeps the first note on each thing that is unknown.
func onceEach(findings []finding.Finding) []finding.Finding {
	seen := map[string]bool{}
	return slices.DeleteFunc(findings, func(f finding.Finding) bool {
		isRepeat := f.Code == finding.UnknownInput && seen[f.Message]
		seen[f.Message] = true
		return isRepeat
	})
}
