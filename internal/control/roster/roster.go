// Package roster remembers which proxies a server expects to be connected, also across a restart.
//
// A proxy that is not connected goes on serving with the config that it has, so its absence must not pass for success.
package roster

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"telltale/internal/base/atomicfile"
	"telltale/internal/base/beat"
	"telltale/internal/base/finding"
)

const (
	// An agent pauses for at most 5 s between attempts, so one that still runs is back within this time.
	reconnectTime = 7 * time.Second
	// Envoy by itself pauses for up to 30 s. This long is allowed where the proxy is known to be running, or to have been.
	returnTime = 30 * time.Second
	// A proxy that has not come when it was expected is remembered for this much longer.
	memoryTime = 2 * time.Minute

	savePause   = 250 * time.Millisecond
	fileName    = "proxies.json"
	fileVersion = 1
)

// Absence is a proxy that is not connected.
type Absence struct {
	// Workload is the object that it ran as, if there was one.
	Workload finding.Ref
	// Starting is set if its agent has made contact and its Envoy has yet to.
	Starting   bool
	ExpectedBy time.Time
}

type entry struct {
	Absence
	streams int
	overdue bool // it has not come in time, and so is left out of the file
}

type savedFile struct {
	Version int                    `json:"version"`
	Proxies map[string]finding.Ref `json:"proxies"` // the workload of each
}

// Roster is safe for concurrent use. Proxies are named NAME.NAMESPACE.
type Roster struct {
	file string // empty if nothing is saved
	log  *slog.Logger

	mu      sync.Mutex
	entries map[string]*entry
	// incomplete is set if an earlier server may have had proxies and left no list of them.
	incomplete bool
	began      time.Time
	changed    bool // since the last save
	allPresent bool // when forget last looked, and nothing has been heard since

	saving  sync.Mutex
	failing bool // guarded by saving
}

// Open reads the roster in a state folder, which may be "". Call it before anything else writes to that folder.
func Open(stateDir string, log *slog.Logger) *Roster {
	r := &Roster{log: log, entries: map[string]*entry{}, incomplete: true, changed: true}
	if stateDir == "" {
		return r
	}
	r.file = filepath.Join(stateDir, fileName)
	var saved savedFile
	text, err := os.ReadFile(r.file)
	if errors.Is(err, fs.ErrNotExist) {
		earlierState, _ := os.ReadDir(stateDir) // a folder that is not there has none
		r.incomplete = len(earlierState) > 0
	} else if json.Unmarshal(text, &saved) == nil && saved.Version == fileVersion {
		r.incomplete = false
		for name, workload := range saved.Proxies {
			r.entries[name] = &entry{Absence: Absence{Workload: workload}}
		}
	}
	return r
}

// Connected notes a new stream of a proxy.
func (r *Roster) Connected(name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.entry(name).streams++
}

// RunsAs notes the workload of a connected proxy.
func (r *Roster) RunsAs(name string, workload finding.Ref) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if e := r.entries[name]; e != nil && e.Workload != workload {
		e.Workload, r.changed = workload, true
	}
}

// Disconnected notes the end of a stream.
func (r *Roster) Disconnected(name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	e := r.entry(name)
	e.streams--
	e.Starting, e.ExpectedBy = false, time.Now().Add(reconnectTime)
}

// Starting notes that an agent is about to start its Envoy.
func (r *Roster) Starting(name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	e := r.entry(name)
	e.Starting, e.ExpectedBy = true, time.Now().Add(returnTime)
}

// entry returns that of a proxy which has just been heard from. It needs mu.
func (r *Roster) entry(name string) *entry {
	r.allPresent = false
	if e := r.entries[name]; e == nil || e.overdue {
		r.entries[name], r.changed = &entry{}, true
	}
	return r.entries[name]
}

// expectedBy needs mu.
func (r *Roster) expectedBy(e *entry) time.Time {
	if e.ExpectedBy.IsZero() { // it was read from the file
		return r.sinceBegin(returnTime)
	}
	return e.ExpectedBy
}

// sinceBegin counts from when the server began to answer proxies, or from now if it has yet to. It needs mu.
func (r *Roster) sinceBegin(d time.Duration) time.Time {
	if r.began.IsZero() {
		return time.Now().Add(d)
	}
	return r.began.Add(d)
}

// Present returns the names of the connected proxies, sorted.
func (r *Roster) Present() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Sorted(maps.Keys(r.entries)), func(name string) bool { return r.entries[name].streams == 0 })
}

// Away returns the proxies that are expected, or were a short while ago, and are not among those seen.
func (r *Roster) Away(seen map[string]bool) map[string]Absence {
	r.mu.Lock()
	defer r.mu.Unlock()
	away := map[string]Absence{}
	for name, e := range r.entries {
		switch {
		case seen[name]:
		case e.streams > 0: // it has connected since the caller looked
			away[name] = Absence{e.Workload, e.Starting, time.Now().Add(reconnectTime)}
		default:
			away[name] = Absence{e.Workload, e.Starting, r.expectedBy(e)}
		}
	}
	return away
}

// IncompleteUntil returns until when proxies that the roster does not know may be on their way back. It may be the zero time.
func (r *Roster) IncompleteUntil() time.Time {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.incomplete {
		return time.Time{}
	}
	return r.sinceBegin(reconnectTime)
}

// Run starts the clock, so call it once proxies are answered. Until ctx ends, it forgets proxies that stay away and saves the rest.
func (r *Roster) Run(ctx context.Context) {
	r.mu.Lock()
	r.began = time.Now()
	r.mu.Unlock()
	defer r.Save()
	for {
		r.forget()
		if r.Save(); !beat.Wait(ctx, savePause) {
			return
		}
	}
}

func (r *Roster) forget() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.allPresent {
		return
	}
	r.allPresent = true
	for name, e := range r.entries {
		if e.streams > 0 {
			continue
		}
		r.allPresent = false
		overdue := time.Since(r.expectedBy(e))
		if overdue >= 0 && !e.overdue {
			e.overdue, r.changed = true, true
		}
		if overdue > memoryTime {
			delete(r.entries, name)
		}
	}
}

// Save writes the proxies that a server which started now should expect, if they have changed.
func (r *Roster) Save() {
	r.saving.Lock()
	defer r.saving.Unlock()
	saved, due := r.takeChanges(r.failing)
	if !due {
		return
	}
	text, err := json.Marshal(saved)
	if err == nil {
		err = errors.Join(os.MkdirAll(filepath.Dir(r.file), 0o700), atomicfile.Write(r.file, text, 0o600))
	}
	if err != nil && !r.failing {
		r.log.Warn("cannot save the list of connected proxies; after a restart, wait may miss some", "error", err)
	}
	r.failing = err != nil
}

func (r *Roster) takeChanges(retry bool) (saved savedFile, due bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	// A list that may lack proxies is not saved, since the next server would take it to be whole.
	mayLackProxies := r.incomplete && time.Now().Before(r.sinceBegin(reconnectTime))
	if r.file == "" || mayLackProxies || !r.changed && !retry {
		return saved, false
	}
	saved, r.changed = savedFile{fileVersion, map[string]finding.Ref{}}, false
	for name, e := range r.entries {
		if !e.overdue {
			saved.Proxies[name] = e.Workload
		}
	}
	return saved, true
}
