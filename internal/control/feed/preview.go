package feed

import (
	"maps"
	"slices"
	"time"

	"telltale/internal/base/finding"
	"telltale/internal/model/resource"
)

// This file keeps endpoints flowing while an update takes long to compile: the engine previews those that wait.

const (
	// previewAfter is how long an update may take before previews begin. One that ends soon after would wake each proxy twice.
	previewAfter = 50 * time.Millisecond
	previewPause = 15 * time.Millisecond
	// mostPreviewed bounds the work of one preview. More changes than this are a large edit themselves.
	mostPreviewed = 500
)

// changes has the next version of each object, or nil for a deletion.
type changes map[finding.Ref]*resource.Object

func (c changes) batch() (batch resource.Batch) {
	for _, ref := range slices.SortedFunc(maps.Keys(c), finding.Ref.Compare) {
		if o := c[ref]; o != nil {
			batch.Upserts = append(batch.Upserts, o)
		} else {
			batch.Deletes = append(batch.Deletes, ref)
		}
	}
	return batch
}

// endpoints returns the changes that rollout is sure to let through at once.
func (c changes) endpoints(lost map[finding.Ref]bool) changes {
	found := changes{}
	for ref, o := range c {
		if resource.Endpoint.Of(ref.Kind) && !lost[ref] && (o == nil || !o.Invalid) {
			found[ref] = o
		}
	}
	return found
}

// applyWithPreviews applies an update. If that takes long, the changes of endpoints in it and after it are previewed meanwhile.
func (p *pacer) applyWithPreviews(update resource.Update, endpoints changes) {
	applied, ended := make(chan struct{}), make(chan struct{})
	previews := time.AfterFunc(previewAfter, func() {
		defer close(ended)
		if len(endpoints) > mostPreviewed {
			clear(endpoints)
		}
		for ticks := time.Tick(previewPause); ; {
			if later := p.pendingEndpoints(); len(later) <= mostPreviewed {
				maps.Copy(endpoints, later)
			}
			p.setPreview(maps.Clone(endpoints))
			select {
			case <-applied:
				return
			case <-ticks:
			}
		}
	})
	p.apply(update)
	if close(applied); !previews.Stop() {
		<-ended
	}
	if len(p.previewed) > 0 {
		waiting := p.pendingEndpoints()
		maps.DeleteFunc(waiting, func(ref finding.Ref, _ *resource.Object) bool { _, shown := p.previewed[ref]; return !shown })
		p.setPreview(waiting)
	}
}

func (p *pacer) pendingEndpoints() changes {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.pending.endpoints(p.lost)
}

func (p *pacer) setPreview(next changes) {
	if !maps.Equal(next, p.previewed) {
		p.previewed = next
		p.preview(next.batch())
	}
}

// preview passes changes on to the engine, but for those that a folder may yet hold back.
func (f *Feed) preview(batch resource.Batch) {
	switch {
	case !f.IsReady(), f.gate != nil && f.gate.HasPolicies():
		batch = resource.Batch{}
	case f.gate != nil:
		batch.Deletes = nil // a file may have gone by accident
	}
	f.engine.Preview(batch)
}
