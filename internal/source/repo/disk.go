package repo

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"sync"
	"syscall"

	"telltale/internal/source/files"
)

// WorkTrees opens paths on disk. Those in one repository share a Tree. The zero value is ready for use.
type WorkTrees struct {
	// Top is the folder to take for the top of the repository, if it is set.
	Top string

	open map[string]*Tree
}

// Open returns the repository that holds a path, and the path's name in it.
//
// The top of the repository is the nearest folder above that has a .git. If there is none, it is the working directory,
// or else the path itself. For a path such as overlays/prod, it is at least the folder that holds overlays.
func (w *WorkTrees) Open(onDisk string) (t *Tree, name string, err error) {
	info, err := os.Stat(onDisk)
	if err != nil {
		return nil, "", fmt.Errorf("cannot read %s: %w", onDisk, files.Cause(err))
	}
	dir := resolved(onDisk)
	if !info.IsDir() {
		dir = filepath.Dir(dir)
	}
	top := w.topAbove(dir)
	if w.open == nil {
		w.open = map[string]*Tree{}
	}
	if w.open[top] == nil {
		w.open[top] = &Tree{store: &disk{top: top}, top: top}
	}
	t = w.open[top]
	name, _ = t.NameOf(onDisk)
	if info.IsDir() {
		onDisk = filepath.Clean(onDisk)
	}
	t.anchors = append(t.anchors, anchor{name, onDisk})
	return t, name, nil
}

func (w *WorkTrees) topAbove(dir string) string {
	holds := func(top string) bool {
		relative, err := filepath.Rel(top, dir)
		return err == nil && filepath.IsLocal(relative)
	}
	if w.Top != "" && holds(resolved(w.Top)) {
		return resolved(w.Top)
	}
	for top := dir; ; top = filepath.Dir(top) {
		if _, err := os.Lstat(filepath.Join(top, ".git")); err == nil {
			return top
		}
		if top == filepath.Dir(top) {
			break
		}
	}
	if parent := filepath.Dir(dir); slices.Contains([]string{"clusters", "environments", "envs", "overlays"}, filepath.Base(parent)) {
		dir = filepath.Dir(parent)
	}
	if here := resolved("."); holds(here) {
		return here
	}
	return dir
}

// resolved returns an absolute path with the links followed, as far as it exists.
func resolved(onDisk string) string {
	absolute, err := filepath.Abs(onDisk)
	if err != nil {
		return onDisk
	}
	if real, err := filepath.EvalSymlinks(absolute); err == nil {
		return real
	}
	if parent := filepath.Dir(absolute); parent != absolute {
		return filepath.Join(resolved(parent), filepath.Base(absolute))
	}
	return absolute
}

// disk is the store of a work tree.
type disk struct {
	top   string
	kinds sync.Map // of the names that have been looked up
}

func (d *disk) path(name string) string { return filepath.Join(d.top, filepath.FromSlash(name)) }

func (d *disk) kind(name string) (kind, error) {
	if known, ok := d.kinds.Load(name); ok {
		return known.(kind), nil
	}
	info, err := os.Lstat(d.path(name))
	if errors.Is(err, syscall.ENOTDIR) {
		return 0, fs.ErrNotExist
	} else if err != nil {
		return 0, files.Cause(err)
	}
	found := special
	switch mode := info.Mode(); {
	case mode.IsRegular():
		found = regular
	case mode.IsDir():
		found = folder
	case mode&fs.ModeSymlink != 0:
		found = link
	}
	d.kinds.Store(name, found)
	return found, nil
}

func (d *disk) list(dir string) (names []string, err error) {
	entries, err := os.ReadDir(d.path(dir))
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names, files.Cause(err)
}

func (d *disk) read(name string) ([]byte, error) {
	data, err := files.ReadFile(d.path(name))
	return data, files.Cause(err)
}

func (d *disk) target(name string) (string, error) {
	target, err := os.Readlink(d.path(name))
	if err == nil && filepath.IsAbs(target) {
		target, err = filepath.Rel(d.path(path.Dir(name)), resolved(target))
	}
	return filepath.ToSlash(target), files.Cause(err)
}

func (d *disk) close() {}
