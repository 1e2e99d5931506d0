package target

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"telltale/internal/base/finding"
	"telltale/internal/model/resource"
	"telltale/internal/source/gitops"
	"telltale/internal/source/unknown"
)

// mostDeployments bounds what one root deploys, since an object may deploy others with ever new names.
const mostDeployments = 5000

// follow adds the units that Flux and Argo CD objects deploy, and drops those that turn out to be deployed by others.
func (f *finder) follow(found []*unit) (units []*unit) {
	if f.NoBuild {
		return found
	}
	roots := slices.DeleteFunc(slices.Clone(found), func(u *unit) bool { return len(u.deployers) == 0 })
	// What deploys the rest tends to be near the top. The order saves work, and does not change the result.
	slices.SortStableFunc(roots, func(a, b *unit) int { return cmp.Or(cmp.Compare(b.kind, a.kind), len(a.steps)-len(b.steps)) })
	c := newCatalogue(found)
	reachedBy, deploys := map[place][]*unit{}, map[*unit][]*unit{}
	reachedByOther := func(u *unit) bool {
		others := slices.DeleteFunc(slices.Clone(reachedBy[u.place()]), func(root *unit) bool { return root == u })
		return len(others) > 0 && u.kind != fluxCluster
	}
	for _, root := range roots {
		if reachedByOther(root) {
			continue
		}
		deploys[root] = f.expand(root, c)
		for _, u := range deploys[root] {
			f.take(root.from.Tree, u.used...)
			for _, name := range u.used {
				if at := (place{root.from.Tree, name}); !slices.Contains(reachedBy[at], root) {
					reachedBy[at] = append(reachedBy[at], root)
				}
			}
		}
	}
	for _, u := range found {
		if reachedByOther(u) {
			continue
		}
		if f.selfManaged[u] = u.kind == fluxCluster || len(reachedBy[u.place()]) > 0; !f.selfManaged[u] || u.kind == fluxCluster {
			units = append(units, u)
		}
		units = append(units, deploys[u]...)
	}
	return units
}

func (u *unit) place() place {
	if (u.kind == plainFile || u.kind == namedFile) && len(u.used) > 0 {
		return place{u.from.Tree, u.used[0]}
	}
	return place{u.from.Tree, u.at}
}

// catalogue finds the objects that a deployer refers to, among all the units that were found.
type catalogue struct {
	holders  map[finding.Ref][]holder
	clusters []*resource.Object // Argo CD's
}

type holder struct {
	*unit
	object *resource.Object
}

func newCatalogue(units []*unit) *catalogue {
	c := &catalogue{holders: map[finding.Ref][]holder{}}
	for _, u := range units {
		c.add(u)
	}
	return c
}

func (c *catalogue) add(u *unit) {
	for _, o := range u.objects {
		c.holders[o.Ref] = append(c.holders[o.Ref], holder{u, o})
		if o.Labels[gitops.ClusterLabel] == "cluster" {
			c.clusters = append(c.clusters, o)
		}
	}
}

// nearest returns the definition whose path has most in common with a unit's. If two that differ are as near, neither counts.
func (c *catalogue) nearest(ref finding.Ref, to *unit) (best holder) {
	most := -1
	for _, h := range c.holders[ref] {
		shared := sharedSteps(h.steps, to.steps)
		if shared > most {
			best, most = h, shared
		} else if shared == most && best.object != nil && !sameObject(best.object, h.object) {
			best = holder{}
		}
	}
	return best
}

func sharedSteps(a, b []string) (count int) {
	for count < min(len(a), len(b)) && a[count] == b[count] {
		count++
	}
	return count
}

// pending is a deployer that is yet to be followed.
type pending struct {
	*resource.Object
	in *unit
}

// expand returns all that a root deploys, directly or not.
func (f *finder) expand(root *unit, elsewhere *catalogue) (units []*unit) {
	own := newCatalogue(nil)
	var queue []pending
	followed := map[string]bool{}
	enqueue := func(u *unit) {
		own.add(u)
		for _, o := range u.deployers {
			queue = append(queue, pending{o, u})
		}
	}
	lookup := func(ref finding.Ref) (*resource.Object, bool) {
		for _, c := range []*catalogue{own, elsewhere} {
			for _, candidate := range []finding.Ref{ref, unknown.Filled(ref)} {
				h := c.nearest(candidate, root)
				if all := own.holders[candidate]; len(all) > 0 {
					h = all[len(all)-1]
				}
				if h.object != nil {
					return h.object, h.unknown.Objects[candidate] != ""
				}
			}
		}
		return nil, false
	}
	isReady := func(p pending) bool {
		return !slices.ContainsFunc(gitops.Needs(p.Object), func(ref finding.Ref) bool { return own.holders[unknown.Filled(ref)] == nil })
	}
	enqueue(root)
	for len(queue) > 0 && len(units) < mostDeployments {
		// One that waits for its variables comes after those that may deploy them.
		next := max(slices.IndexFunc(queue, isReady), 0)
		p := queue[next]
		queue = slices.Delete(queue, next, next+1)
		if key := p.in.cluster + " " + p.String() + " " + p.specKey(); !followed[key] {
			followed[key] = true
			follower := gitops.Follower{
				Tree: root.from.Tree, Builder: f.builders[root.from.Tree], Dir: root.folder(), Top: root.from.Name,
				RunsCluster: root.kind == fluxCluster && (root.at != "." || root.from.Tree.IsClone()),
				Lookup:      lookup, Clusters: slices.Concat(elsewhere.clusters, own.clusters), Variables: f.Variables, Values: f.Values,
			}
			for _, d := range follower.Follow(p.Object) {
				u := f.deployedBy(p, d)
				units = append(units, u)
				enqueue(u)
			}
		}
	}
	return units
}

// specKey tells apart two deployers of one name, which alternatives may have. A root that deploys itself meets its own again.
func (p pending) specKey() string {
	_, spec, _ := strings.Cut(string(p.JSON), `"spec":`)
	return spec
}

func (u *unit) folder() string {
	if u.kind == plainFile || u.kind == namedFile {
		return path.Dir(u.at)
	}
	return u.at
}

func (f *finder) deployedBy(p pending, d gitops.Deployment) *unit {
	root := p.in.root
	u := &unit{kind: deployed, from: root.from, at: d.Path, name: d.Name, root: root, cluster: cmp.Or(d.Cluster, p.in.cluster)}
	u.steps = append(slices.Clip(root.steps), d.Name)
	if d.Path != "" {
		u.name = d.Name + " (" + root.from.Tree.Show(d.Path) + ")"
		u.steps = slices.Concat(root.steps, strings.Split(d.Path, "/"), []string{d.Name})
	}
	f.read(u, d.Output, d.Namespace)
	return u
}
