package files

import (
	"maps"
	"slices"
	"strings"

	"telltale/internal/base/finding"
	"telltale/internal/model/resource"
	"telltale/internal/model/resource/tree"
)

// reconcile returns what a new version of a file defines, and what is wrong with it.
//
// A file that does not parse changes nothing, since half of an edit may be an ALLOW without its DENY. In any
// other, an object that has vanished is kept if a document that cannot be identified may have taken its place.
func (f *folder) reconcile(name string, old *file, parsed *resource.File) (definitions, []finding.Finding) {
	r := reconciliation{folder: f, old: old.defines, next: definitions{}, problems: slices.Clone(parsed.Unreadable)}
	switch {
	case parsed.Malformed:
		r.keep(slices.Collect(maps.Keys(r.old)))
	case parsed.Empty() && len(r.old) > 0:
		r.report(name, 1, "the file held objects, and is now empty")
		r.keep(slices.Collect(maps.Keys(r.old)))
	default:
		r.take(parsed.Objects)
		for _, o := range parsed.Objects {
			r.unmask(o)
		}
		for _, fragment := range parsed.Unidentified {
			r.keep(r.replacedBy(fragment))
		}
		if other, found := newOther(old.whole, parsed); found && len(r.vanished) > 0 {
			r.report(name, other.Line, "this is no manifest, and objects that the file held are gone")
			r.keep(r.vanished)
		}
	}
	if r.kept && len(r.problems) > 0 {
		r.problems[0].Notes = append(slices.Clip(r.problems[0].Notes), "the file's last good objects stay in force")
	}
	return r.next, r.problems
}

type reconciliation struct {
	*folder
	old, next definitions
	vanished  []finding.Ref // in old, and not among the objects that were read
	problems  []finding.Finding
	kept      bool
}

func (r *reconciliation) take(objects []*resource.Object) {
	for _, o := range objects {
		r.next[o.Ref] = definition{objects: append(r.next[o.Ref].objects, o), scan: r.scan}
	}
	for ref, was := range r.old {
		now, found := r.next[ref]
		if !found {
			r.vanished = append(r.vanished, ref)
		} else if slices.Equal(now.objects, was.objects) {
			r.next[ref] = definition{objects: now.objects, scan: was.scan}
		}
	}
}

func (r *reconciliation) keep(refs []finding.Ref) {
	for _, ref := range refs {
		d := r.old[ref]
		if d.objects == nil {
			o := r.past.LastGood(ref)
			if o == nil {
				continue
			}
			d.objects = []*resource.Object{o}
		}
		d.kept, r.kept = true, true
		r.next[ref] = d
	}
}

func (r *reconciliation) report(file string, line int, message string) {
	f := finding.New(finding.UnreadableInput, finding.Origin{}, message,
		"put the objects back; to remove them on purpose, delete the file or leave only a comment")
	f.Position, f.Pinned = finding.Position{File: file, Line: line, Column: 1}, true
	r.problems = append(r.problems, f)
}

// replacedBy returns the vanished objects that a fragment may be a broken edit of: those of its name, or else all of its kind.
func (r *reconciliation) replacedBy(fragment resource.Fragment) (refs []finding.Ref) {
	var named []finding.Ref
	for _, ref := range r.vanished {
		if fragment.MayBe(ref.Kind) {
			refs = append(refs, ref)
			if ref.Name == fragment.Name {
				named = append(named, ref)
			}
		}
	}
	if named != nil {
		return named
	}
	return refs
}

// unmask leaves out an object that only looks new, because a slip has changed the identity of one that vanished.
func (r *reconciliation) unmask(o *resource.Object) {
	if _, known := r.old[o.Ref]; known {
		return
	}
	for _, ref := range r.vanished {
		field, cause := slipIn(o, ref)
		if cause == "" {
			continue
		}
		f := finding.New(finding.UnreadableInput, o.At("%s", field), "this seems to be "+ref.String()+", but "+cause,
			"correct it; if it is a new object, remove the old one in an edit of its own")
		o.Pin(&f)
		r.problems = slices.Concat(r.problems, []finding.Finding{f}, o.Findings)
		delete(r.next, o.Ref)
		r.keep([]finding.Ref{ref})
		return
	}
}

// slipIn says how o differs from a vanished object, if it differs as a slip would make it.
func slipIn(o *resource.Object, vanished finding.Ref) (field, cause string) {
	switch {
	case o.Kind != vanished.Kind:
		if o.Name == vanished.Name && resource.NewSpec(vanished.Kind) != nil && o.NearKind(vanished.Kind) && !o.IsGatewayAPI() {
			return "apiVersion", "its apiVersion or kind is not Istio's"
		}
	case o.Invalid && o.Name == vanished.Name && !o.NamesNamespace():
		return "metadata", "it is invalid and names no namespace"
	case strings.HasPrefix(vanished.Name, o.Name) && o.LacksSpec():
		return "metadata", "it ends before its spec"
	}
	return "", ""
}

// newOther returns the first document that is no manifest, unless the file had it while it was whole.
func newOther(whole, parsed *resource.File) (tree.Document, bool) {
	had := map[string]bool{}
	if whole != nil {
		for _, other := range whole.Others {
			had[other.Text] = true
		}
	}
	for _, other := range parsed.Others {
		if !had[other.Text] {
			return other, true
		}
	}
	return tree.Document{}, false
}
