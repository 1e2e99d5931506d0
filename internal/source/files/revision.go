package files

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os/exec"
	"path"
	"slices"
	"strconv"
	"strings"

	"telltale/internal/base/finding"
	"telltale/internal/base/parallel"
	"telltale/internal/model/resource"
)

// ErrNoRevision says that git does not know a name as a revision.
var ErrNoRevision = errors.New("no such git revision")

// Revision is a file or a folder as git has it at some commit.
type Revision struct {
	Dir  string // a folder of the repository
	Name string // such as main or HEAD~2
	// Path starts at the top of the repository, or at Dir if it starts with ./ or ../
	Path string
	// Label is what the names of its files start with.
	Label string
}

// LoadRevision reads what Load would read in a checkout of the revision, without touching the work tree.
// If the revision lacks the path, the error is fs.ErrNotExist.
func LoadRevision(ctx context.Context, r Revision, opts resource.Options) (resource.Update, error) {
	repo := &repository{ctx: ctx, dir: r.Dir}
	prefix, err := repo.git("", "rev-parse", "--show-prefix")
	if err != nil {
		return resource.Update{}, fmt.Errorf("%w: %w", ErrNoRevision, err)
	}
	top, err := repo.git("", "rev-parse", "--verify", "--quiet", "--end-of-options", r.Name+"^{tree}")
	if err != nil {
		return resource.Update{}, ErrNoRevision
	}
	repo.top = string(bytes.TrimSpace(top))
	if first, _, _ := strings.Cut(r.Path, "/"); first == "." || first == ".." {
		r.Path = path.Join(strings.TrimSuffix(string(prefix), "\n"), r.Path)
	}
	if err := repo.follow(strings.TrimPrefix(path.Clean("/"+r.Path), "/"), r.Label, true); err != nil {
		return resource.Update{}, err
	}
	slices.SortFunc(repo.files, func(a, b entry) int { return comparePaths(a.name, b.name) })
	var ids strings.Builder
	for _, file := range repo.files {
		ids.WriteString(file.id + "\n")
	}
	contents, err := repo.read(ids.String())
	if err != nil {
		return resource.Update{}, err
	}
	parsed := make([]*resource.File, len(repo.files))
	parallel.Each(len(parsed), func(i int) { parsed[i] = resource.ParseFile(repo.files[i].name, contents[i], opts, nil) })
	return assemble(parsed, repo.unreadable), nil
}

// repository gathers the manifest files of one revision.
type repository struct {
	ctx      context.Context
	dir, top string

	trees      []string // those entered, so that a link to a folder above ends
	files      []entry
	unreadable []finding.Finding
}

type entry struct{ name, id string }

func (r *repository) git(input string, args ...string) ([]byte, error) {
	var complaint strings.Builder
	cmd := exec.CommandContext(r.ctx, "git", args...)
	cmd.Dir, cmd.Stdin, cmd.Stderr = r.dir, strings.NewReader(input), &complaint
	out, err := cmd.Output()
	if err != nil {
		return nil, errors.New(cmp.Or(strings.TrimSpace(complaint.String()), err.Error()))
	}
	return out, nil
}

// follow adds what a path leads to, through any links. A file that was named is read whatever its extension.
func (r *repository) follow(at, name string, named bool) error {
	out, err := r.git(r.top+":"+at+"\n", "cat-file", "--follow-symlinks", "--batch-check=%(objecttype) %(objectname)")
	if err != nil {
		return err
	}
	switch kind, id, _ := strings.Cut(strings.TrimSpace(string(out)), " "); {
	case kind == "tree" && !slices.Contains(r.trees, id):
		r.trees = append(r.trees, id)
		return r.list(id, at, name)
	case kind == "blob" && (named || isManifest(at)):
		r.files = append(r.files, entry{name, id})
	case kind == "tree" || kind == "blob":
	case named:
		return fmt.Errorf("cannot read %s: %w", name, fs.ErrNotExist)
	case isManifest(at):
		r.unreadable = append(r.unreadable, cannotRead(name, errors.New("the link leads to no file of the revision")))
	}
	return nil
}

func (r *repository) list(tree, at, name string) error {
	const linkMode, submoduleMode = "120000", "160000"
	out, err := r.git("", "ls-tree", "-r", "-z", "--full-tree", tree)
	if err != nil {
		return err
	}
	if !strings.HasSuffix(name, ":") {
		name += "/"
	}
	for line := range strings.SplitSeq(string(out), "\x00") {
		about, below, _ := strings.Cut(line, "\t")
		switch fields := strings.Fields(about); { // mode, type and id
		case len(fields) != 3 || slices.ContainsFunc(strings.Split(below, "/"), hidden):
		case fields[0] == submoduleMode:
			r.unreadable = append(r.unreadable, cannotRead(name+below, errors.New("the files of a submodule are not part of the revision")))
		case fields[0] == linkMode:
			if err := r.follow(path.Join(at, below), name+below, false); err != nil {
				return err
			}
		case isManifest(below):
			r.files = append(r.files, entry{name + below, fields[2]})
		}
	}
	return nil
}

// read returns the contents of objects, whose ids are given a line each.
func (r *repository) read(ids string) (contents [][]byte, err error) {
	out, err := r.git(ids, "cat-file", "--batch=%(objectsize)")
	for len(out) > 0 {
		head, rest, _ := bytes.Cut(out, []byte("\n"))
		size, err := strconv.Atoi(string(head))
		if err != nil || size >= len(rest) {
			return nil, fmt.Errorf("git cannot give an object: %s", head)
		}
		contents, out = append(contents, rest[:size]), rest[size+1:]
	}
	return contents, err
}
