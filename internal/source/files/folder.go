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
	dir     string
	opts    resource.Options
	past    Past
	files   map[string]*file
	holders map[finding.Ref][]string // the files that define each object, in order
	sent    map[finding.Ref]*resource.Object
	scan    int // counts the Updates, to tell the newer of two definitions

	unlisted   []finding.Finding               // about the folder itself, such as paths that could not be looked into
	broken     map[string][]finding.Finding    // by file
	unreadable []finding.Finding               // as last sent
	shadowed   map[finding.Ref]finding.Finding // security policies whose latest edit has no effect
	changed    map[finding.Ref]bool
	// lost has the scan that had read each definition whose file has since gone or been cut short.
	lost    map[finding.Ref]int
	reread  bool                     // a file was read again, so lines may have moved
	inForce map[string][]finding.Ref // Past.Files, asked at most once for an Update
}

type file struct {
	info    fs.FileInfo
	latest  *resource.File
	whole   *resource.File // the latest version that was not broken, or nil
	closed  bool           // the latest version could not even be opened
	defines definitions
}

// definitions are what one file says of each object.
type definitions map[finding.Ref]definition

type definition struct {
	objects []*resource.Object // several if the file defines it more than once
	scan    int                // when it was read
	kept    bool               // it is from an earlier version of a file that is now broken
}

func newFolder(dir string, opts resource.Options, past Past) *folder {
	opts.Strict = true
	return &folder{
		dir: dir, opts: opts, past: past, files: map[string]*file{}, holders: map[finding.Ref][]string{},
		sent: map[finding.Ref]*resource.Object{}, broken: map[string][]finding.Finding{},
		changed: map[finding.Ref]bool{}, lost: map[finding.Ref]int{}, shadowed: map[finding.Ref]finding.Finding{},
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
		previous = old.whole
	}
	return parseFile(name, f.opts, previous)
}

// put takes a new version of a file.
func (f *folder) put(name string, info fs.FileInfo, parsed *resource.File) {
	old := f.files[name]
	if old == nil {
		old = &file{defines: f.remembered(name)}
	} else if parsed.Empty() || len(parsed.Unreadable)+len(parsed.Others) > 0 {
		f.recallHeld(name)
	}
	next := &file{info: info, latest: parsed, whole: old.whole}
	next.closed = len(parsed.Unreadable) > 0 && parsed.Unreadable[0].Fix == cannotReadFix && info.Size() <= maxFileBytes
	var problems []finding.Finding
	next.defines, problems = f.reconcile(name, old, parsed)
	cutShort := old.whole != nil && parsed.CutsShort(old.whole)
	if len(problems) == 0 && !cutShort {
		next.whole = parsed
	}

	f.forget(name)
	f.files[name], f.reread = next, true
	if len(problems) > 0 {
		f.broken[name] = problems
	}
	for ref := range old.defines {
		f.changed[ref] = true
		if delete(f.lost, ref); cutShort && next.defines[ref].objects == nil {
			f.lost[ref] = f.scan
		}
	}
	if count := len(parsed.Objects); cutShort && count > 0 {
		last := parsed.Objects[count-1].Ref
		f.lost[last], f.changed[last] = f.scan, true
	}
	for ref := range next.defines {
		at, _ := slices.BinarySearchFunc(f.holders[ref], name, comparePaths)
		f.holders[ref] = slices.Insert(f.holders[ref], at, name)
		f.changed[ref] = true
	}
}

// remove takes note that a file has gone.
func (f *folder) remove(name string) {
	for ref, was := range f.files[name].defines {
		f.lost[ref] = was.scan
	}
	f.forget(name)
}

func (f *folder) forget(name string) {
	if old := f.files[name]; old != nil {
		for ref := range old.defines {
			f.holders[ref] = slices.DeleteFunc(f.holders[ref], func(holder string) bool { return holder == name })
			f.changed[ref] = true
		}
	}
	delete(f.files, name)
	delete(f.broken, name)
}

// movedIntoBrokenFile reports whether a broken file seems to define the object, as when one commit renames a file and breaks it.
func (f *folder) movedIntoBrokenFile(ref finding.Ref) bool {
	for name := range f.broken {
		if f.files[name].latest.Mentions(ref) {
			return true
		}
	}
	return false
}

// resolve returns the version of an object that counts, or nil, and the scan that read it.
func (f *folder) resolve(ref finding.Ref) (_ *resource.Object, scan int) {
	for _, name := range f.holders[ref] {
		scan = max(scan, f.files[name].defines[ref].scan)
	}
	var all []*resource.Object
	for _, name := range f.holders[ref] {
		// What a broken file keeps gives way to a definition that has been written elsewhere since.
		if d := f.files[name].defines[ref]; !d.kept || d.scan == scan {
			all = append(all, d.objects...)
		}
	}
	if len(all) == 0 {
		return nil, 0
	}
	return settle(all), scan
}

// update returns what has changed, and whether there is anything to tell.
// Objects that no file defines any more are held back unless withDeletes.
func (f *folder) update(withDeletes bool) (resource.Update, bool) {
	var update resource.Update
	for ref := range f.changed {
		o, scan := f.resolve(ref)
		f.noteShadowed(ref, o, scan)
		if o == nil && (!withDeletes || f.movedIntoBrokenFile(ref)) {
			continue
		}
		if lostScan, lost := f.lost[ref]; lost && scan <= lostScan && o != f.sent[ref] {
			update.Lost = append(update.Lost, ref)
		}
		switch o {
		case f.sent[ref]:
		case nil:
			update.Deletes = append(update.Deletes, ref)
		default:
			update.Upserts = append(update.Upserts, o)
		}
		if f.sent[ref] = o; o == nil {
			delete(f.sent, ref)
			delete(f.holders, ref)
		}
		delete(f.changed, ref)
		delete(f.lost, ref)
	}
	if f.scan == 0 {
		f.addAbsent(&update)
	}
	slices.SortFunc(update.Upserts, func(a, b *resource.Object) int { return a.Compare(b.Ref) })
	slices.SortFunc(update.Deletes, finding.Ref.Compare)

	update.Unreadable = slices.Clone(f.unlisted)
	for _, name := range slices.Sorted(maps.Keys(f.broken)) {
		update.Unreadable = append(update.Unreadable, f.broken[name]...)
	}
	for _, ref := range slices.SortedFunc(maps.Keys(f.shadowed), finding.Ref.Compare) {
		update.Unreadable = append(update.Unreadable, f.shadowed[ref])
	}
	news := f.scan == 0 || f.reread || len(update.Upserts)+len(update.Deletes) > 0 || !reflect.DeepEqual(update.Unreadable, f.unreadable)
	f.reread, f.unreadable, f.inForce = false, slices.Clone(update.Unreadable), nil
	f.scan++
	return update, news
}
