package rollout

import (
	"telltale/internal/base/finding"
	"telltale/internal/model/resource"
)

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

// LastGoodOf is LastGood of every object that want picks, in no order.
func (r *Rollout) LastGoodOf(want func(ref finding.Ref, file string) bool) (objects []*resource.Object) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for ref, saved := range r.saved {
		if !want(ref, saved.File) {
			continue
		}
		if o := r.revive(saved.Good, saved.File); o != nil {
			objects = append(objects, o)
		}
	}
	for ref, t := range r.tracks {
		if t.good != nil && want(ref, t.good.File()) {
			objects = append(objects, t.good)
		}
	}
	return objects
}
