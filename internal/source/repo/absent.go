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
	}
	return t.IgnoredBy(".gitignore", name)
}

// IgnoredBy reports whether a name is covered by a file of that base name in any folder above it, read as git reads .gitignore.
func (t *Tree) IgnoredBy(base, name string) bool {
	for dir := name; dir != "." && !strings.HasPrefix(dir, ".."); {
		if dir = path.Dir(dir); t.ignores(path.Join(dir, base), name) {
			return true
		}
	}
	return false
}

// ignores reports whether a file of rules covers a name, or a folder on the way to it.
func (t *Tree) ignores(file, name string) bool {
	rules, err := t.ReadFile(file)
	if err != nil {
		return false
	}
	dir := path.Dir(file)
	matcher := gitignore.NewGitIgnoreFromReader(dir, bytes.NewReader(rules))
	for at := name; at != dir; at = path.Dir(at) {
		if matcher.Match(at, at != name || path.Ext(at) == "") {
			return true
		}
	}
	return false
}
