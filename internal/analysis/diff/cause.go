package diff

import (
	"fmt"
	"slices"
	"strings"

	"telltale/internal/analysis/trace"
	"telltale/internal/base/finding"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
	"telltale/internal/model/resource/tree"
)

// Change is what became of an object or an Envoy resource.
type Change string

// The changes.
const (
	Added   Change = "added"
	Changed Change = "changed"
	Removed Change = "removed"
)

func changeOf(was, is bool) Change {
	switch {
	case !was:
		return Added
	case !is:
		return Removed
	}
	return Changed
}

// Cause is the edit behind a difference. Its position is on the old side if the new one lacks the field.
type Cause struct {
	finding.Origin
	finding.Position
	Change Change `json:"change"`
}

func (c Cause) String() string { return fmt.Sprintf("%s %s%s", c.Object, c.Change, c.at()) }

func (c Cause) at() string {
	if c.Line == 0 {
		return ""
	}
	return fmt.Sprintf(" at %s:%d", c.File, c.Line)
}

// edit is an object that differs between the sides.
type edit struct {
	finding.Ref
	versions [2]*resource.Object // as written
	inEffect [2]*resource.Object // the same, but nil where one is invalid and left out
	deltas   []delta             // of one that both sides have
}

type edits struct {
	list  []*edit
	byRef map[finding.Ref]*edit
}

func editsBetween(sides [2]*side) *edits {
	all := &edits{byRef: map[finding.Ref]*edit{}}
	for _, s := range sides {
		for ref := range s.objects {
			e := &edit{Ref: ref}
			for which, of := range sides {
				e.versions[which], e.inEffect[which] = of.written[ref], of.objects[ref]
			}
			if all.byRef[ref] == nil && !sameObject(e.inEffect[before], e.inEffect[after]) {
				e.compare()
				all.byRef[ref], all.list = e, append(all.list, e)
			}
		}
	}
	slices.SortFunc(all.list, func(a, b *edit) int { return a.Compare(b.Ref) })
	return all
}

func (e *edit) change() Change { return changeOf(e.versions[before] != nil, e.versions[after] != nil) }

func (e *edit) compare() {
	if e.change() != Changed {
		return
	}
	// A cluster's object may come without JSON, and then there is no field to point at.
	old, _, _ := tree.Parse(string(e.versions[before].JSON))
	next, _, _ := tree.Parse(string(e.versions[after].JSON))
	var incidental []delta
	for _, d := range deltas(old, next) {
		if compiled.Within(d.label, "metadata") || d.label == "apiVersion" {
			incidental = append(incidental, d)
		} else {
			e.deltas = append(e.deltas, d)
		}
	}
	e.deltas = append(e.deltas, incidental...)
}

// sideOrigin is a field that some side's config came from.
type sideOrigin struct {
	which int
	finding.Origin
}

// touches returns the index of the first delta in or around an origin's field, or -1.
func (e *edit) touches(o sideOrigin) int {
	if o.Object != e.Ref || o.Field == "" {
		return -1
	}
	return slices.IndexFunc(e.deltas, func(d delta) bool {
		return compiled.Within(d.fields[o.which], o.Field) || compiled.Within(o.Field, d.fields[o.which])
	})
}

// behind returns the edit that an origin points to, or nil.
func (all *edits) behind(o sideOrigin) *edit {
	if e := all.byRef[o.Object]; e != nil && (slices.Contains(e.inEffect[:], nil) || e.touches(o) >= 0) {
		return e
	}
	return nil
}

// cause points at the edited field that the first origin in the object names, or else at the first one edited.
func (e *edit) cause(origins []sideOrigin) Cause {
	which, field := after, "metadata.name"
	if e.change() == Removed {
		which = before
	}
	inSpec := func(o sideOrigin) bool { return o.Object == e.Ref && strings.HasPrefix(o.Field, "spec") }
	if len(e.deltas) > 0 {
		d := e.deltas[0]
		if i := slices.IndexFunc(origins, func(o sideOrigin) bool { return e.touches(o) >= 0 }); i >= 0 {
			d = e.deltas[e.touches(origins[i])]
		}
		if d.values[after] == nil && e.versions[before].Source != nil {
			which = before
		}
		field = d.fields[which]
	} else if i := slices.IndexFunc(origins, inSpec); i >= 0 {
		field = origins[i].Field
	}
	return Cause{finding.Origin{Object: e.Ref, Field: field}, e.versions[which].Position(field), e.change()}
}

// unexplained is a difference whose cause is found by applying the edits one after another.
type unexplained struct {
	// shows reports whether a state between the two sides already has the difference.
	shows func(state *partialSide) bool
	found func(*edit)
}

// partialSide is the old side with some of the edits.
type partialSide struct {
	*side
	applied int
}

// party is a workload as it is in this state, or nil.
func (b *partialSide) party(p pair) *trace.Party {
	for _, one := range slices.Backward(p[:]) {
		if one == nil {
			continue
		}
		if w := mesh.WorkloadOf(b.c, one.Workload.Object); w != nil {
			return b.tracer.PartyOf(w)
		}
	}
	return nil
}

// search applies the edits to the old side in order, and bisects for the one at which each difference appears.
// It finds the causes that leave no provenance, such as a Sidecar that hides a service.
func (all *edits) search(old *side, differences []unexplained) {
	state := &partialSide{side: old}
	var bisect func(low, high int, pending []unexplained)
	bisect = func(low, high int, pending []unexplained) {
		if len(pending) == 0 || high-low == 1 {
			for _, difference := range pending {
				difference.found(all.list[low])
			}
			return
		}
		middle := (low + high) / 2
		all.applyFirst(middle, state)
		var early, late []unexplained
		for _, difference := range pending {
			if difference.shows(state) {
				early = append(early, difference)
			} else {
				late = append(late, difference)
			}
		}
		bisect(low, middle, early)
		bisect(middle, high, late)
	}
	bisect(0, len(all.list), differences)
}

func (all *edits) applyFirst(count int, state *partialSide) {
	which := after
	if count < state.applied {
		which = before
	}
	var batch resource.Batch
	for _, e := range all.list[min(count, state.applied):max(count, state.applied)] {
		if o := e.inEffect[which]; o != nil {
			batch.Upserts = append(batch.Upserts, o)
		} else {
			batch.Deletes = append(batch.Deletes, e.Ref)
		}
	}
	state.store.Apply(batch)
	state.applied, state.tracer = count, trace.New(state.c)
}
