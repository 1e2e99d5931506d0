package xds

import (
	"slices"
	"strings"

	"telltale/internal/envoy/compiled"
)

// Sets with fewer resources than this are a proxy's own, and quicker to compare than to look up.
const worthCaching = 32

// change is how one group of resources differs from an earlier one.
type change struct {
	updated []*compiled.Resource // new or different
	removed []*compiled.Resource // as they were
}

type setPair struct{ from, to *compiled.Set }

// diff compares layer with layer, so that the work on a shared set is done once for all streams.
func (sh *shared) diff(from, to compiled.Layers) change {
	return change{sh.updated(from, to), sh.removed(from, to)}
}

// updated returns the resources of to that are new or different. One that has only moved to another layer is neither updated nor removed.
func (sh *shared) updated(from, to compiled.Layers) (all []*compiled.Resource) {
	for i, set := range to {
		all = append(all, sh.diffLayer(layer(from, i), set).updated...)
	}
	if len(from) == 0 {
		return all
	}
	return slices.DeleteFunc(all, func(r *compiled.Resource) bool {
		old := from.Get(r.Name)
		return old != nil && old.Hash == r.Hash
	})
}

func (sh *shared) removed(from, to compiled.Layers) (all []*compiled.Resource) {
	for i, set := range from {
		for _, r := range sh.diffLayer(set, layer(to, i)).removed {
			if to.Get(r.Name) == nil {
				all = append(all, r)
			}
		}
	}
	return all
}

// cursor looks up ascending names, in one comparison each where they follow the layers' own order.
type cursor [][]*compiled.Resource

func newCursor(layers compiled.Layers) cursor {
	c := make(cursor, len(layers))
	for i, set := range layers {
		c[i] = set.Resources()
	}
	return c
}

func (c cursor) next(name string) *compiled.Resource {
	byName := func(r *compiled.Resource, name string) int { return strings.Compare(r.Name, name) }
	for layer, rest := range c {
		i, found := 0, len(rest) > 0 && rest[0].Name == name
		if !found {
			i, found = slices.BinarySearchFunc(rest, name, byName)
		}
		if found {
			c[layer] = rest[i+1:]
			return rest[i]
		}
	}
	return nil
}

func layer(layers compiled.Layers, i int) *compiled.Set {
	if i < len(layers) {
		return layers[i]
	}
	return nil
}

func (sh *shared) diffLayer(from, to *compiled.Set) change {
	a, b := from.Resources(), to.Resources()
	switch {
	case from == to:
		return change{}
	case len(a) == 0 || len(b) == 0:
		return change{updated: b, removed: a}
	case from.Hash() == to.Hash():
		return change{}
	case len(a)+len(b) < worthCaching:
		return diffSorted(a, b)
	}
	return sh.diffs.get(setPair{from, to},
		func() change { return diffSorted(a, b) },
		func(c change) int { return 8 * (len(a) + len(b) + len(c.updated) + len(c.removed)) })
}

func diffSorted(from, to []*compiled.Resource) (c change) {
	for len(from) > 0 && len(to) > 0 {
		order := 0
		if from[0] != to[0] {
			order = strings.Compare(from[0].Name, to[0].Name)
		}
		switch {
		case order < 0:
			c.removed, from = append(c.removed, from[0]), from[1:]
		case order > 0:
			c.updated, to = append(c.updated, to[0]), to[1:]
		default:
			if from[0] != to[0] && from[0].Hash != to[0].Hash {
				c.updated = append(c.updated, to[0])
			}
			from, to = from[1:], to[1:]
		}
	}
	return change{append(c.updated, to...), append(c.removed, from...)}
}

type setWithout struct {
	set   *compiled.Set
	names *nameSet
}

// without returns the layers less the named resources.
func (sh *shared) without(layers compiled.Layers, names *nameSet) compiled.Layers {
	layers = slices.Clone(layers)
	for i, set := range layers {
		if !slices.ContainsFunc(names.list(), func(name string) bool { return set.Get(name) != nil }) {
			continue
		}
		layers[i] = sh.subsets.get(setWithout{set, names}, func() *compiled.Set {
			return compiled.NewSet(slices.DeleteFunc(slices.Clone(set.Resources()),
				func(r *compiled.Resource) bool { return names.has(r.Name) }))
		}, func(*compiled.Set) int { return 100 + 16*len(set.Resources()) })
	}
	return layers
}

// with adds a layer of resources that only this proxy keeps. The caller must not use the slice kept afterwards.
func with(layers compiled.Layers, kept []*compiled.Resource) compiled.Layers {
	if len(kept) == 0 {
		return layers
	}
	return append(slices.Clip(layers), compiled.NewSet(kept))
}

func namesOf(resources []*compiled.Resource) []string {
	names := make([]string, len(resources))
	for i, r := range resources {
		names[i] = r.Name
	}
	return names
}
