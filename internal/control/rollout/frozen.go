package rollout

import (
	"maps"
	"slices"

	"telltale/internal/base/finding"
	"telltale/internal/model/resource"
)

// A running source keeps a file's objects as they were while it does not parse. One that
// has just started cannot, and gives the half that it could read. This file makes up for that.

// standIn marks an object that stays as it was saved, or absent, until a file parses.
type standIn struct {
	file string
	read *resource.Object // what the source has made of it meanwhile, if anything
}

// freeze finds the saved objects that come from a file that does not parse, or have moved into one.
func (r *Rollout) freeze() {
	lost := map[string]bool{}
	for _, f := range r.unreadable {
		if lostInput(f) {
			lost[f.File] = true
		}
	}
	for file := range lost {
		mentioned := func(finding.Ref) bool { return false }
		if r.mentions != nil {
			mentioned = r.mentions(file)
		}
		for ref, saved := range r.saved {
			if saved.File == file {
				r.frozen[file], r.standIns[ref] = true, standIn{file: file}
			} else if !lost[saved.File] && mentioned(ref) {
				r.standIns[ref] = standIn{file: file}
			}
		}
	}
}

// withoutFrozen puts aside what comes from a frozen file: half of an edit may be an ALLOW without its DENY.
func (r *Rollout) withoutFrozen(batch resource.Batch) (rest resource.Batch) {
	if len(r.standIns)+len(r.frozen) == 0 {
		return batch
	}
	for _, ref := range batch.Deletes {
		if _, standsIn := r.standIns[ref]; r.loaded || !standsIn {
			rest.Deletes = append(rest.Deletes, ref)
		}
	}
	for _, o := range batch.Upserts {
		if file := o.File(); r.frozen[file] && r.isUnreadable(file) {
			r.standIns[o.Ref] = standIn{file, o}
		} else {
			rest.Upserts = append(rest.Upserts, o)
		}
	}
	return rest
}

// thaw gives the source its say again on the files that have been mended or removed.
func (r *Rollout) thaw() []*track {
	var batch resource.Batch
	for ref, s := range r.standIns {
		switch {
		case r.isUnreadable(s.file):
		case s.read != nil:
			batch.Upserts = append(batch.Upserts, s.read)
		default:
			batch.Deletes = append(batch.Deletes, ref)
		}
	}
	maps.DeleteFunc(r.frozen, func(file string, _ bool) bool { return !r.isUnreadable(file) })
	return r.want(batch)
}

func (r *Rollout) isUnreadable(file string) bool {
	return slices.ContainsFunc(r.unreadable, func(f finding.Finding) bool { return f.File == file && lostInput(f) })
}

// lostInput tells text that could not be read from remarks on text that was.
func lostInput(f finding.Finding) bool {
	return f.Severity == finding.Error && f.Code != finding.DuplicateObject
}
