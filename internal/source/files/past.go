package files

import (
	"path/filepath"
	"strings"

	"telltale/internal/base/finding"
	"telltale/internal/model/resource"
)

// Past is what a server still has in force from a folder. Through it, a file that is
// broken at start, or that comes back broken after it went missing, keeps its objects.
type Past interface {
	// Files lists the objects in force by the file that they came from.
	Files() map[string][]finding.Ref
	// LastGood returns the version in force, or nil.
	LastGood(finding.Ref) *resource.Object
}

func (f *folder) filesInForce() map[string][]finding.Ref {
	if f.inForce == nil && f.past != nil {
		f.inForce = f.past.Files()
	}
	return f.inForce
}

// remembered returns what is in force from a file that has just appeared. The objects are looked up only if they are kept.
func (f *folder) remembered(name string) definitions {
	defines := definitions{}
	for _, ref := range f.filesInForce()[f.earlierName(name)] {
		defines[ref] = definition{scan: f.scan}
	}
	return defines
}

// recallHeld gives a file back the objects that have left it and are still in force. If it is now broken, it then keeps them too.
func (f *folder) recallHeld(name string) {
	for ref, was := range f.remembered(name) {
		if len(f.holders[ref]) == 0 {
			f.files[name].defines[ref] = was
		}
	}
}

// keepHidden keeps, at start, what is in force from files that cannot be looked at, such as links that lead nowhere.
func (f *folder) keepHidden(found *listing) {
	for name := range f.filesInForce() {
		if f.files[name] == nil && found.hides(name) && f.contains(name) {
			f.put(name, nil, &resource.File{Malformed: true})
		}
	}
}

// earlierName returns the name that the file had in the last run, when the path to the folder may have been another.
func (f *folder) earlierName(name string) string {
	if _, known := f.filesInForce()[name]; known || f.scan > 0 {
		return name
	}
	relative, err := filepath.Rel(f.dir, name)
	if err != nil {
		return name
	}
	earlier := ""
	for path := range f.filesInForce() {
		matches := path == relative || strings.HasSuffix(path, string(filepath.Separator)+relative)
		if matches && !f.contains(path) && (earlier == "" || len(path) < len(earlier)) {
			earlier = path
		}
	}
	return earlier
}

func (f *folder) contains(path string) bool {
	relative, err := filepath.Rel(f.dir, path)
	return err == nil && filepath.IsLocal(relative)
}

// addAbsent completes the first update with the objects that were in force at the last run, and that no file defines now.
func (f *folder) addAbsent(update *resource.Update) {
	for name, refs := range f.filesInForce() {
		onPurpose := f.files[name] != nil && f.files[name].latest.OnlyComments()
		for _, ref := range refs {
			if f.sent[ref] != nil {
				continue
			}
			if o := f.past.LastGood(ref); o != nil && f.movedIntoBrokenFile(ref) {
				f.sent[ref], f.changed[ref] = o, true
				update.Upserts = append(update.Upserts, o)
				continue
			}
			update.Deletes = append(update.Deletes, ref)
			if !onPurpose {
				update.Lost = append(update.Lost, ref)
			}
		}
	}
}
