package rollout

import (
	"fmt"

	"telltale/internal/base/finding"
	"telltale/internal/model/resource"
)

// Ready is false until a first load that left nothing out: every file read or restored, and the mesh config usable.
func (r *Rollout) Ready() bool { return r.NotReady() == "" }

// NotReady says why no proxy may be answered yet, or is empty.
func (r *Rollout) NotReady() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.ready:
		return ""
	case !r.loaded:
		return "the source has yet to be read"
	}
	return r.incomplete()
}

const emptyFolderFix = "put the manifests back, or start serve with --allow-empty to remove every object"

func (r *Rollout) incomplete() string {
	if t := r.tracks[resource.MeshConfigRef]; t != nil && t.effect == nil {
		return "the mesh config is invalid, and has no last good version"
	}
	for _, f := range r.unreadable {
		if f.Severity == finding.Error && !r.savedFiles[f.File] {
			return fmt.Sprintf("%s cannot be read, and has no last good version", f.File)
		}
	}
	if r.sourceIsEmpty() {
		for _, t := range r.held {
			if t.lost {
				return "the folder has no objects, but the state folder does; " + emptyFolderFix
			}
		}
	}
	return ""
}

// sourceIsEmpty reports whether the folder has no objects at all, which is more likely a missing volume than an edit.
func (r *Rollout) sourceIsEmpty() bool {
	return r.options.Folder && !r.options.AllowEmpty && r.fromFiles == 0
}

// countFromFile leaves out the mesh config, which may come from a flag.
func countFromFile(o *resource.Object) int {
	if o.File() == "" || o.Ref == resource.MeshConfigRef {
		return 0
	}
	return 1
}

// hasPast reports whether proxies may be running on config that a change can be compared with.
func (r *Rollout) hasPast() bool { return r.ready || len(r.savedFiles) > 0 }
