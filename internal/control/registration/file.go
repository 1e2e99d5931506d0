package registration

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"telltale/internal/base/atomicfile"
	"telltale/internal/base/finding"
	"telltale/internal/model/resource"
)

const fileVersion = 1

// Without the file, a restart would tell every proxy that a group is empty until its agents had all come back.
type savedEntries struct {
	Version int               `json:"version"`
	Entries []json.RawMessage `json:"entries"`
}

func load(file string) ([]*resource.Object, error) {
	text, err := os.ReadFile(file)
	if file == "" || errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var saved savedEntries
	if err := json.Unmarshal(text, &saved); err != nil && saved.Version <= fileVersion {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	if saved.Version != fileVersion {
		return nil, fmt.Errorf("%s has format version %d, and this telltale reads version %d", file, saved.Version, fileVersion)
	}
	var entries []*resource.Object
	for _, text := range saved.Entries {
		entry, err := parseEntry(text)
		if err != nil {
			return entries, fmt.Errorf("%s: %w", file, err)
		}
		entries = append(entries, entry)
	}
	return entries, nil
}

func (r *Registry) save() {
	saved, changed := r.snapshot()
	if !changed || r.options.File == "" {
		return
	}
	text, err := json.Marshal(saved)
	if err == nil {
		err = os.MkdirAll(filepath.Dir(r.options.File), 0o700)
	}
	if err == nil {
		err = atomicfile.Write(r.options.File, text, 0o600)
	}
	if err != nil {
		r.options.Log.Error("cannot save the registered workloads; serving goes on", "error", err)
	}
}

func (r *Registry) snapshot() (saved savedEntries, changed bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.unsaved {
		return saved, false
	}
	r.unsaved, saved.Version = false, fileVersion
	for _, ref := range slices.SortedFunc(maps.Keys(r.slots), finding.Ref.Compare) {
		if entry := r.slots[ref].entry; entry != nil {
			saved.Entries = append(saved.Entries, entry.JSON)
		}
	}
	return saved, true
}
