package files

import (
	"io/fs"
	"maps"
	"os"
	"reflect"
	"slices"

	"telltale/internal/base/finding"
	"telltale/internal/model/resource"
)

// folder is what a watched folder holds, and what has changed since the last Update.
type folder struct {
	opts    resource.Options
	files   map[string]*file
	holders map[finding.Ref][]string // the files that define each object, in order
	sent    map[finding.Ref]*resource.Object

	unlisted   []finding.Finding            // about paths that could not be looked into
	broken     map[string][]finding.Finding // by file
	unreadable []finding.Finding            // as last sent
	changed    map[finding.Ref]bool
	moved      bool // a file was read again, so lines may have moved
}

type file struct {
	info    fs.FileInfo
	parsed  *resource.File // the one in force
	latest  *resource.File
	good    bool // parsed had no unreadable part
	closed  bool // the latest version could not even be opened
	objects map[finding.Ref][]*resource.Object
}

func newFolder(opts resource.Options) *folder {
	return &folder{
		opts: opts, files: map[string]*file{}, holders: map[finding.Ref][]string{},
		sent: map[finding.Ref]*resource.Object{}, broken: map[string][]finding.Finding{}, changed: map[finding.Ref]bool{},
	}
}

func sameVersion(a, b fs.FileInfo) bool {
	return os.SameFile(a, b) && a.Size() == b.Size() && a.ModTime().Equal(b.ModTime()) && a.Mode() == b.Mode()
}

// current reports whether the file has been read in this version.
func (f *folder) current(name string, info fs.FileInfo) bool {
	known := f.files[name]
	// A new owner or ACL, or a descriptor to spare, opens a file without changing its version.
	return known != nil && sameVersion(known.info, info) && (!known.closed || !opens(name))
}

func opens(name string) bool {
	file, err := os.Open(name)
	return err == nil && file.Close() == nil
}

func (f *folder) parse(name string) *resource.File {
	var previous *resource.File
	if old := f.files[name]; old != nil {
		previous = old.parsed
	}
	return parseFile(name, f.opts, previous)
}

// put takes a new version of a file. One that does not parse changes no object:
// applying half of it could leave a route without the rule that it needs.
func (f *folder) put(name string, info fs.FileInfo, parsed *resource.File) {
	old, good := f.files[name], len(parsed.Unreadable) == 0
	closed := !good && parsed.Unreadable[0].Fix == cannotReadFix && info.Size() <= maxFileBytes
	f.moved = true
	if !good && old != nil && old.good {
		old.info, old.latest, old.closed = info, parsed, closed
		f.broken[name] = slices.Clone(parsed.Unreadable)
		if len(old.objects) > 0 {
			f.broken[name][0].Notes = []string{"the file's last good objects stay in force"}
		}
		return
	}
	next := &file{info, parsed, parsed, good, closed, map[finding.Ref][]*resource.Object{}}
	for _, o := range parsed.Objects {
		next.objects[o.Ref] = append(next.objects[o.Ref], o)
	}
	if !good && old != nil { // with no good version, what was readable is not taken away either
		for ref, definitions := range old.objects {
			if next.objects[ref] == nil {
				next.objects[ref] = definitions
			}
		}
	}
	f.remove(name)
	f.files[name] = next
	if !good {
		f.broken[name] = parsed.Unreadable
	}
	for ref := range next.objects {
		at, _ := slices.BinarySearchFunc(f.holders[ref], name, comparePaths)
		f.holders[ref] = slices.Insert(f.holders[ref], at, name)
		f.changed[ref] = true
	}
}

func (f *folder) remove(name string) {
	if old := f.files[name]; old != nil {
		for ref := range old.objects {
			f.holders[ref] = slices.DeleteFunc(f.holders[ref], func(holder string) bool { return holder == name })
			f.changed[ref] = true
		}
	}
	delete(f.files, name)
	delete(f.broken, name)
}

// stranded reports whether an object seems to have moved into a file that does not parse, as when one commit renames a file and breaks it.
func (f *folder) stranded(ref finding.Ref) bool {
	for name := range f.broken {
		if f.files[name].latest.Mentions(ref) {
			return true
		}
	}
	return false
}

// update returns what has changed, and whether there is anything to tell.
// Objects that no file defines any more are held back unless withDeletes.
func (f *folder) update(withDeletes bool) (resource.Update, bool) {
	var update resource.Update
	for ref := range f.changed {
		var definitions []*resource.Object
		for _, name := range f.holders[ref] {
			definitions = append(definitions, f.files[name].objects[ref]...)
		}
		switch {
		case len(definitions) > 0:
			if o := settle(definitions); o != f.sent[ref] {
				f.sent[ref] = o
				update.Upserts = append(update.Upserts, o)
			}
		case !withDeletes, f.stranded(ref):
			continue
		default:
			if f.sent[ref] != nil {
				update.Deletes = append(update.Deletes, ref)
			}
			delete(f.sent, ref)
			delete(f.holders, ref)
		}
		delete(f.changed, ref)
	}
	slices.SortFunc(update.Upserts, func(a, b *resource.Object) int { return a.Compare(b.Ref) })
	slices.SortFunc(update.Deletes, finding.Ref.Compare)

	update.Unreadable = slices.Clone(f.unlisted)
	for _, name := range slices.Sorted(maps.Keys(f.broken)) {
		update.Unreadable = append(update.Unreadable, f.broken[name]...)
	}
	news := f.moved || len(update.Upserts)+len(update.Deletes) > 0 || !reflect.DeepEqual(update.Unreadable, f.unreadable)
	f.moved, f.unreadable = false, slices.Clone(update.Unreadable)
	return update, news
}
