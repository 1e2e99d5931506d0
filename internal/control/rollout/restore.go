package rollout

import (
	"encoding/json"
	"slices"
	"time"

	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/base/finding"
	"telltale/internal/model/resource"
)

// restore puts the saved versions in force, so that the first load is an edit like any other.
// It returns the saved objects that the first update says nothing of, which are deletions.
func (r *Rollout) restore(now time.Time) (absent []*track) {
	var inForce resource.Batch
	for ref, saved := range r.saved {
		if r.tracks[ref] == nil {
			absent = append(absent, r.trackOf(ref))
		}
		t := r.tracks[ref]
		if t.wanted != nil && !t.wanted.Invalid && t.wanted.File() == saved.File && slices.Equal(t.wanted.JSON, saved.Good) {
			t.good = t.wanted
		} else if t.good = r.revive(saved.Good, saved.File); t.good == nil {
			r.saver.forget(ref)
			continue
		}
		t.effect, t.fallback = t.good, r.revive(saved.Fallback, saved.File)
		t.onTrial = t.fallback != nil || saved.Untried && t.good == t.wanted
		// The file's earlier text is not known, so only the object can show that it was cut short.
		t.lost = t.lost || r.options.Folder && isCut(t.good, t.wanted) && !dropsTargets(t.good, t.wanted)
		r.expectLoad(t, now.Add(r.options.Grace)) // proxies take a while to come back and tell
		inForce.Upserts = append(inForce.Upserts, t.good)
	}
	r.saved = nil
	r.engine.Apply(inForce)
	return absent
}

// dropsTargets reports whether an edit takes out subsets, which references protect, or endpoints, which never wait.
func dropsTargets(old, next *resource.Object) bool {
	endpoints := func(o *resource.Object) int { return len(resource.Spec[*networking.ServiceEntry](o).GetEndpoints()) }
	return len(ruleOf(next).GetSubsets()) < len(ruleOf(old).GetSubsets()) || endpoints(next) < endpoints(old)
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

// LastGood returns an object's last good version, or nil. Before the first update that is the saved one.
func (r *Rollout) LastGood(ref finding.Ref) *resource.Object {
	r.mu.Lock()
	defer r.mu.Unlock()
	if saved, found := r.saved[ref]; found {
		return r.revive(saved.Good, saved.File)
	}
	if t := r.tracks[ref]; t != nil {
		return t.good
	}
	return nil
}

// Files lists the objects that have a last good version, by the file that it came from.
func (r *Rollout) Files() map[string][]finding.Ref {
	r.mu.Lock()
	defer r.mu.Unlock()
	files := map[string][]finding.Ref{}
	for ref, saved := range r.saved {
		files[saved.File] = append(files[saved.File], ref)
	}
	for ref, t := range r.tracks {
		file := t.good.File()
		files[file] = append(files[file], ref)
	}
	delete(files, "")
	return files
}
