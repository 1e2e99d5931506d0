package blame

import (
	"slices"
	"sync"
	"time"

	"telltale/internal/base/finding"
	"telltale/internal/model/resource"
)

const (
	editsKept = 1024
	// An edit older than this is no likelier to have caused a NACK than any other object.
	editSuspectFor = time.Minute
)

// editLog remembers the latest edits, since a NACK is most often the fault of the one just made.
type editLog struct {
	mu    sync.Mutex
	edits []edit // oldest first
}

type edit struct {
	object finding.Ref
	at     time.Time
}

// Edited notes that objects have just been written.
func (f *Finder) Edited(objects []*resource.Object) {
	l, at := &f.edits, time.Now()
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, o := range objects {
		if o.Kind != resource.Pod && o.Kind != resource.EndpointSlice { // they change all the time
			l.edits = append(l.edits, edit{o.Ref, at})
		}
	}
	l.edits = slices.Delete(l.edits, 0, max(0, len(l.edits)-editsKept))
}

// EditedSince returns when each object was last written, of those that were written after a time.
func (f *Finder) EditedSince(start time.Time) map[finding.Ref]time.Time {
	return f.edits.between(start, time.Now())
}

func (l *editLog) between(start, end time.Time) map[finding.Ref]time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	last := map[finding.Ref]time.Time{}
	for _, e := range l.edits {
		if e.at.After(start) && !e.at.After(end) {
			last[e.object] = e.at
		}
	}
	return last
}

// newestFirst orders origins by when their objects were last edited. Only edits shortly before the given time count.
func (l *editLog) newestFirst(before time.Time) func(a, b finding.Origin) int {
	last := l.between(before.Add(-editSuspectFor), before)
	return func(a, b finding.Origin) int { return last[b.Object].Compare(last[a.Object]) }
}
