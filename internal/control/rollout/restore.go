package rollout

import (
	"encoding/json"
	"slices"

	"telltale/internal/model/resource"
)

// restore gives the first load its past: each object's saved versions, and the objects of files that no longer parse.
func (r *Rollout) restore() (restored []*track) {
	for ref, saved := range r.saved {
		t := r.tracks[ref]
		standIn, standsIn := r.standIns[ref]
		if t == nil && !standsIn {
			if rule := r.deletedRule(saved); rule != nil {
				r.tracks[ref], restored = rule, append(restored, rule)
			} else {
				r.saver.forget(ref)
			}
			continue
		}
		if t == nil {
			t = &track{ref: ref, wanted: r.revive(saved.Good, saved.File)}
			r.tracks[ref], restored = t, append(restored, t)
			if t.wanted == nil {
				delete(r.frozen, standIn.file)
			}
			r.log.Warn("using the saved version, since its file does not parse", "object", ref.String(), "file", standIn.file)
		}
		if t.wanted != nil && !t.wanted.Invalid && t.wanted.File() == saved.File && slices.Equal(t.wanted.JSON, saved.Good) {
			t.good = t.wanted
		} else {
			t.good = r.revive(saved.Good, saved.File)
		}
		t.fallback = r.revive(saved.Fallback, saved.File)
		t.onTrial = t.fallback != nil || saved.Untried && t.good == t.wanted
	}
	r.saved = nil
	return restored
}

// deletedRule returns a DestinationRule that is gone as an edit yet to be made, since routes may still use its subsets.
func (r *Rollout) deletedRule(saved Saved) *track {
	if saved.Object.Kind != resource.DestinationRule {
		return nil
	}
	if good := r.revive(saved.Good, saved.File); good != nil {
		return &track{ref: saved.Object, good: good}
	}
	return nil
}

func (r *Rollout) revive(document json.RawMessage, file string) *resource.Object {
	if document == nil {
		return nil
	}
	objects, _ := resource.Parse(file, document, resource.Options{})
	if len(objects) == 1 && objects[0].Invalid && file == "" {
		return resource.Tolerated(objects[0]) // from a cluster, where what istiod had been serving counts as good
	}
	if len(objects) != 1 || objects[0].Invalid {
		r.log.Error("a saved version is not valid any more, and is not used", "file", file)
		return nil
	}
	return objects[0]
}
