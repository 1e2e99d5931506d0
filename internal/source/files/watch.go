package files

import (
	"context"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/fsnotify/fsnotify"

	"telltale/internal/base/parallel"
	"telltale/internal/model/resource"
)

// timing is how long a watcher waits.
type timing struct {
	quiet   time.Duration // with no write, before a file counts as saved or an object as removed
	ceiling time.Duration // for a quiet moment in the whole folder
	poll    time.Duration // between scans that catch what no event tells of, as on network mounts
}

// Folder is a folder of manifests as the source of a server's objects.
type Folder struct {
	dir     string
	opts    resource.Options
	timing  timing
	rescans chan func()
	past    Past
}

// NewFolder returns the source of the manifests in and below dir.
func NewFolder(dir string, opts resource.Options) *Folder {
	return &Folder{
		dir: filepath.Clean(dir), opts: opts, rescans: make(chan func()),
		timing: timing{quiet: 100 * time.Millisecond, ceiling: time.Second, poll: 2 * time.Second},
	}
}

// Remember tells the folder, before Run, where to learn what is in force.
func (f *Folder) Remember(past Past) { f.past = past }

// CatchUp returns once all that was in the folder at the call has been emitted.
func (f *Folder) CatchUp(ctx context.Context) error {
	done := make(chan struct{})
	select {
	case f.rescans <- func() { close(done) }:
	case <-ctx.Done():
	}
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

type watcher struct {
	*folder
	timing
	emit   func(resource.Update)
	notify *fsnotify.Watcher // nil if the system has none to give, which leaves polling

	written  map[string]time.Time // when each unread file was last seen being written or removed
	arrived  map[string]bool      // files that were renamed into place
	swapped  bool                 // a link appeared
	previous fsnotify.Event       // a rename comes as Rename, then Create
	waiting  time.Time            // since when a scan has been due
	timer    *time.Timer          // of the next scan
	callers  []*caller            // waiting for that scan
}

// caller waits for all that was in the folder when it asked.
type caller struct {
	done   func()
	unread []string // the files that were still being written then; nil until its first scan
}

// Run calls emit with everything in the folder, then with each change, until ctx ends.
// An Update with an empty Batch means that only positions or Unreadable changed.
// It returns an error only if the folder cannot be read at the start.
func (f *Folder) Run(ctx context.Context, emit func(resource.Update)) error {
	if _, err := os.ReadDir(f.dir); err != nil {
		return fmt.Errorf("cannot read the folder %s: %w", f.dir, Cause(err))
	}
	w := &watcher{
		folder: newFolder(f.dir, f.opts, f.past), timing: f.timing, emit: emit,
		written: map[string]time.Time{}, arrived: map[string]bool{}, timer: time.NewTimer(f.timing.poll),
	}
	defer w.timer.Stop()
	var events <-chan fsnotify.Event
	var failures <-chan error
	if notify, err := fsnotify.NewBufferedWatcher(1024); err == nil {
		defer notify.Close() //nolint:errcheck // nothing is left to do about it
		w.notify, events, failures = notify, notify.Events, notify.Errors
	}
	w.keepHidden(w.readAll(func(string, fs.FileInfo) bool { return true }))
	w.flush(true)
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-failures: //nolint:errcheck // whatever the cause, events were lost
			w.scanSoon()
		case event := <-events:
			w.note(event)
			w.drain(events)
			w.readArrivals()
		case done := <-f.rescans:
			w.callers = append(w.callers, &caller{done: done})
			w.scanSoon()
			w.drain(events)
			w.readArrivals()
			w.readSettled()
		case <-w.timer.C:
			w.drain(events)
			w.readArrivals()
			w.readSettled()
		}
	}
}

func (w *watcher) drain(events <-chan fsnotify.Event) {
	for range len(events) {
		w.note(<-events)
	}
}

func (w *watcher) note(event fsnotify.Event) {
	name := filepath.Clean(event.Name)
	manifest := IsManifest(name) && !Hidden(filepath.Base(name))
	afterRename, source := w.previous.Has(fsnotify.Rename), w.previous.Name
	w.previous = event
	switch {
	case event.Has(fsnotify.Create):
		info, err := os.Lstat(name)
		w.swapped = w.swapped || err == nil && info.Mode()&fs.ModeSymlink != 0
		if manifest && afterRename && source != event.Name {
			delete(w.written, name) // it is whole, whatever was happening to the file that it replaces
		}
		if manifest && (afterRename || w.files[name] != nil) {
			w.arrived[name] = true
		} else if !manifest && (err != nil || info.Mode().IsRegular()) {
			return
		}
	case event.Has(fsnotify.Write) && !manifest:
		return
	case manifest && event.Op != fsnotify.Chmod:
		delete(w.arrived, name)
		w.written[name] = time.Now()
	}
	w.scanSoon()
}

func (w *watcher) scanSoon() {
	if w.waiting.IsZero() {
		w.waiting = time.Now()
	}
	w.timer.Reset(min(w.quiet, w.ceiling-time.Since(w.waiting)))
}

// readArrivals applies renames at once. Deletions wait for the scan that
// follows, since an object that left one file may be about to arrive in another.
func (w *watcher) readArrivals() {
	if w.swapped {
		w.readAll(func(name string, _ fs.FileInfo) bool { return w.throughLink(name) && w.written[name].IsZero() })
	}
	for name := range w.arrived {
		info, err := os.Stat(name)
		if err != nil || !info.Mode().IsRegular() || info.Size() == 0 || !w.written[name].IsZero() {
			continue
		}
		if parsed := w.parse(name); unchanged(name, info) {
			w.put(name, info, parsed)
		}
	}
	clear(w.arrived)
	w.swapped = false
	w.flush(false)
}

// throughLink reports whether a link leads to the file, as after the swap of a ConfigMap's ..data.
func (w *watcher) throughLink(name string) bool {
	for ; len(name) >= len(w.dir) && name != filepath.Dir(name); name = filepath.Dir(name) {
		if info, err := os.Lstat(name); err == nil && info.Mode()&fs.ModeSymlink != 0 {
			return true
		}
	}
	return false
}

func unchanged(name string, before fs.FileInfo) bool {
	after, err := os.Stat(name)
	return err == nil && sameVersion(before, after)
}

// readSettled reads the files that have changed and then been left alone, and drops those that are gone.
func (w *watcher) readSettled() {
	busy, began := false, time.Now()
	settled := func(name string) bool {
		if w.written[name].IsZero() { // no event told of it
			w.written[name] = time.Now()
		}
		quiet := time.Since(w.written[name]) >= w.quiet
		busy = busy || !quiet
		return quiet
	}
	found := w.readAll(func(name string, info fs.FileInfo) bool {
		age := time.Since(info.ModTime())
		if age >= 0 && age < w.quiet*9/10 { // the file system's clock is coarse
			w.written[name] = time.Now()
		} else if age > 0 && w.written[name].IsZero() {
			return true
		}
		return settled(name)
	})
	for name := range w.files {
		if found.files[name] == nil && !found.hides(name) && settled(name) {
			w.remove(name)
		}
	}
	for name, when := range w.written {
		if found.files[name] == nil && time.Since(when) >= w.quiet {
			delete(w.written, name)
		}
	}
	cost := time.Since(began)
	overdue := !w.waiting.IsZero() && time.Since(w.waiting) >= w.ceiling
	w.flush(!busy || overdue)
	if !busy || overdue {
		w.waiting = time.Time{}
	}
	w.callers = slices.DeleteFunc(w.callers, func(c *caller) bool { return c.answer(w.written, !busy || overdue) })
	if busy || len(w.written) > 0 {
		w.scanSoon()
	} else {
		w.timer.Reset(min(max(w.poll, 200*cost), 15*w.poll)) // so that a large folder costs little when idle
	}
}

// answer calls done once the caller's files have been read and a scan has emitted deletions too. It reports whether it did.
// Files that are written later do not count, so a folder that is never quiet neither keeps it waiting nor sends it away early.
func (c *caller) answer(written map[string]time.Time, flushed bool) bool {
	if c.unread == nil {
		c.unread = slices.AppendSeq([]string{}, maps.Keys(written))
	}
	c.unread = slices.DeleteFunc(c.unread, func(name string) bool { return written[name].IsZero() })
	if !flushed || len(c.unread) > 0 {
		return false
	}
	c.done()
	return true
}

// readAll lists the folder, renews its watches, and reads each changed file that is ready.
func (w *watcher) readAll(ready func(name string, info fs.FileInfo) bool) *listing {
	found := list(w.dir, w.follow)
	for _, link := range found.links {
		if target, err := filepath.EvalSymlinks(link); err == nil {
			w.follow(filepath.Dir(target))
		}
	}
	for _, link := range slices.Sorted(maps.Keys(found.dangling)) {
		if w.hasFilesIn(link) {
			found.fail(link, found.dangling[link])
		}
	}
	w.unlisted = append(found.unreadable, found.unbuilt...)
	var names []string
	for name, info := range found.files {
		if (!w.current(name, info) || !w.written[name].IsZero()) && ready(name, info) {
			names = append(names, name)
		}
	}
	parsed := make([]*resource.File, len(names))
	parallel.Each(len(names), func(i int) { parsed[i] = w.parse(names[i]) })
	for i, name := range names {
		if w.files[name] == nil || unchanged(name, found.files[name]) {
			w.put(name, found.files[name], parsed[i])
			delete(w.written, name)
		} else {
			w.written[name] = time.Now()
		}
	}
	return found
}

func (w *watcher) hasFilesIn(dir string) bool {
	for name := range w.files {
		if strings.HasPrefix(name, dir+string(filepath.Separator)) {
			return true
		}
	}
	return false
}

func (w *watcher) follow(dir string) {
	if w.notify != nil {
		_ = w.notify.Add(dir) // past the system's limit on watches, the poll still finds changes
	}
}

func (w *watcher) flush(withDeletes bool) {
	if update, news := w.update(withDeletes); news {
		w.emit(update)
	}
}

// hides reports whether the file may still exist, in a place that could not be looked into.
func (l *listing) hides(name string) bool {
	return slices.ContainsFunc(l.blind, func(path string) bool {
		return name == path || path == "." || strings.HasPrefix(name, path+string(filepath.Separator))
	})
}
