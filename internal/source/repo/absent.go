package repo

import (
	"bytes"
	"path"
	"path/filepath"
	"strings"

	gitignore "github.com/monochromegane/go-gitignore"
)

// IsClone reports whether the tree is all of a git repository, and not just some folder.
func (t *Tree) IsClone() bool {
	_, err := t.Real(".git")
	return err == nil || t.IsRevision()
}

// IsRevision tells a git revision from a work tree.
func (t *Tree) IsRevision() bool { return t.revision != "" }

// Name returns that of the repository's top folder, which a clone takes from its URL.
func (t *Tree) Name() string { return filepath.Base(t.top) }

// KeptElsewhere reports whether a name that is missing is one that a clone is not meant to have: git ignores it, or it
// is in a submodule that has not been checked out.
func (t *Tree) KeptElsewhere(name string) bool {
	for dir := name; dir != "." && !strings.HasPrefix(dir, ".."); {
		if children, err := t.List(dir); err == nil && len(children) == 0 {
			return true
		}
		dir = path.Dir(dir)
		if t.ignores(dir, name) {
			return true
		}
	}
	return false
}

// ignores reports whether the .gitignore of a folder covers a name, or a folder on the way to it.
func (t *Tree) ignores(dir, name string) bool {
	rules, err := t.ReadFile(path.Join(dir, ".gitignore"))
	if err != nil {
		return false
	}
	matcher := gitignore.NewGitIgnoreFromReader(dir, bytes.NewReader(rules))
	for at := name; at != dir; at = path.Dir(at) {
		if matcher.Match(at, at != name || path.Ext(at) == "") {
			return true
		}
	}
	return false
}
