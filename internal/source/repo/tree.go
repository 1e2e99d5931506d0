// Package repo is a read-only view of one repository: its work tree, or a git revision of it.
//
// Names are slash-separated and start at the top of the repository. No name and no link leads outside it, so whatever
// reads through a Tree cannot be made to read the rest of the machine. A Tree is safe for concurrent reads.
package repo

import (
	"errors"
	"io/fs"
	"path"
	"path/filepath"
	"strings"
)

// The reasons why something that may well exist cannot be read.
var (
	ErrOutside   = errors.New("it is outside the repository")
	ErrSubmodule = errors.New("the files of a submodule are not part of the revision")
)

type kind int

const (
	regular kind = iota
	folder
	link
	submodule
	special
)

// store holds the files. Its names lead through no link.
type store interface {
	kind(name string) (kind, error)
	list(dir string) ([]string, error)
	read(name string) ([]byte, error)
	// target returns where a link leads, as a relative path.
	target(name string) (string, error)
	close()
}

// Tree is the files of a repository.
type Tree struct {
	store store
	top   string // the work tree's folder, as an absolute path
	// revision is what shown names start with, such as "HEAD:". It is empty for the work tree.
	revision string
	anchors  []anchor
}

// anchor is a path as the user gave it. Other names are shown relative to it.
type anchor struct{ name, shown string }

// Close ends the processes that the tree has started.
func (t *Tree) Close() { t.store.close() }

// Show returns a name as the user would write it.
func (t *Tree) Show(name string) string {
	from := t.anchors[0]
	for _, a := range t.anchors {
		if Within(name, a.name) && (!Within(name, from.name) || len(a.name) > len(from.name)) {
			from = a
		}
	}
	if name == from.name && t.revision == "" {
		return from.shown
	}
	relative, _ := filepath.Rel(filepath.FromSlash("/"+from.name), filepath.FromSlash("/"+name)) // both are absolute
	shown := filepath.Join(from.shown, relative)
	if t.revision != "" {
		return strings.TrimSuffix(t.revision+filepath.ToSlash(shown), ".")
	}
	return shown
}

// NameOf returns the name of a path on disk, and whether it is in the repository. The path need not exist.
func (t *Tree) NameOf(onDisk string) (name string, inside bool) {
	relative, err := filepath.Rel(t.top, resolved(onDisk))
	return filepath.ToSlash(relative), err == nil && filepath.IsLocal(relative)
}

// Within reports whether a name is dir or lies below it.
func Within(name, dir string) bool {
	return dir == "." || name == dir || strings.HasPrefix(name, dir+"/")
}

// Real returns the name that is left once all links are followed.
func (t *Tree) Real(name string) (string, error) {
	real, _, err := t.resolve(name)
	return real, err
}

func (t *Tree) resolve(name string) (real string, found kind, err error) {
	const mostLinks = 40
	if path.IsAbs(name) {
		return "", 0, ErrOutside
	}
	real, found = ".", folder
	steps, links := strings.Split(name, "/"), 0
	for len(steps) > 0 {
		next := path.Join(real, steps[0])
		if steps = steps[1:]; next == ".." {
			return "", 0, ErrOutside
		}
		if found, err = t.store.kind(next); err != nil {
			return "", 0, err
		}
		switch found {
		case submodule:
			return "", 0, ErrSubmodule
		case link:
			target, err := t.store.target(next)
			if err != nil {
				return "", 0, err
			}
			if links++; links > mostLinks {
				return "", 0, errors.New("too many levels of symbolic links")
			}
			steps = append(strings.Split(target, "/"), steps...)
		default:
			real = next
		}
	}
	return real, found, nil
}

// IsDir reports whether a name leads to a folder.
func (t *Tree) IsDir(name string) bool {
	_, found, err := t.resolve(name)
	return err == nil && found == folder
}

// IsFile reports whether a name leads to a regular file.
func (t *Tree) IsFile(name string) bool {
	_, found, err := t.resolve(name)
	return err == nil && found == regular
}

// ReadFile returns the content of a regular file.
func (t *Tree) ReadFile(name string) ([]byte, error) {
	real, found, err := t.resolve(name)
	if err != nil {
		return nil, err
	}
	if found != regular {
		return nil, errors.New("it is not a regular file")
	}
	return t.store.read(real)
}

// List returns the sorted names of a folder's entries, without the folder's own name.
func (t *Tree) List(dir string) ([]string, error) {
	real, found, err := t.resolve(dir)
	if err != nil {
		return nil, err
	}
	if found != folder {
		return nil, fs.ErrNotExist
	}
	return t.store.list(real)
}

// Entry is a file that a walk has met, or a name that it could not look into.
type Entry struct {
	Name, Real string
	Err        error
}

// Walk returns the files below a folder, in the order of their names. It follows links, and enters no folder twice.
// It leaves out each file and folder for which skip is true.
func (t *Tree) Walk(dir string, skip func(name string, isDir bool) bool) (entries []Entry) {
	entered := map[string]bool{}
	var visit func(name, at string)
	visit = func(name, at string) {
		real, found, err := t.resolve(at)
		switch {
		case name != dir && skip(name, err == nil && found == folder):
		case err != nil:
			entries = append(entries, Entry{Name: name, Err: err})
		case found == regular:
			entries = append(entries, Entry{Name: name, Real: real})
		case found == folder && !entered[real]:
			entered[real] = true
			children, err := t.store.list(real)
			if err != nil {
				entries = append(entries, Entry{Name: name, Err: err})
			}
			for _, child := range children {
				visit(path.Join(name, child), path.Join(real, child))
			}
		}
	}
	visit(dir, dir)
	return entries
}
