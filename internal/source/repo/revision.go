package repo

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os/exec"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"

	"telltale/internal/source/files"
)

// ErrNoRevision says that git does not know a name as a revision.
var ErrNoRevision = errors.New("no such git revision")

// Revision is a file or a folder as git has it at some commit.
type Revision struct {
	Dir  string // a folder of the repository
	Name string // such as main or HEAD~2
	// Path starts at the top of the repository, or at Dir if it is . or starts with ./ or ../
	Path string
	// Shown is the path as the user knows it.
	Shown string
}

func (r Revision) String() string { return strings.TrimSuffix(r.Name+":"+path.Clean(r.Shown), ".") }

// OpenRevision returns the files of a revision without touching the work tree, and the name of its path, which need not exist.
func OpenRevision(ctx context.Context, r Revision) (t *Tree, name string, err error) {
	g := &git{ctx: ctx, dir: r.Dir, entries: map[string]*object{".": {kind: folder}}}
	place, err := g.run("rev-parse", "--show-prefix", "--show-cdup")
	if err != nil {
		return nil, "", fmt.Errorf("%w: %w", ErrNoRevision, err)
	}
	prefix, up, _ := strings.Cut(strings.TrimSuffix(place, "\n"), "\n")
	id, err := g.run("rev-parse", "--verify", "--quiet", "--end-of-options", r.Name+"^{tree}")
	if err != nil {
		return nil, "", ErrNoRevision
	}
	if err := g.index(strings.TrimSpace(id)); err != nil {
		return nil, "", err
	}
	if first, _, _ := strings.Cut(r.Path, "/"); first == "." || first == ".." {
		r.Path = path.Join(prefix, r.Path)
	}
	name = path.Join(".", path.Clean("/"+r.Path))
	top := resolved(path.Join(resolved(r.Dir), up))
	return &Tree{store: g, top: top, revision: r.Name + ":", anchors: []anchor{{name, r.Shown}}}, name, nil
}

// git is the store of a revision. It reads each file when it is asked for, from one process.
type git struct {
	ctx     context.Context
	dir     string
	entries map[string]*object

	mu      sync.Mutex // guards the process
	process *exec.Cmd
	asks    io.WriteCloser
	answers *bufio.Reader
}

type object struct {
	kind     kind
	id       string
	children []string
}

func (g *git) command(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(g.ctx, "git", args...)
	cmd.Dir = g.dir
	return cmd
}

func (g *git) run(args ...string) (string, error) {
	var complaint strings.Builder
	cmd := g.command(args...)
	cmd.Stderr = &complaint
	out, err := cmd.Output()
	if err != nil {
		return "", errors.New(cmp.Or(strings.TrimSpace(complaint.String()), err.Error()))
	}
	return string(out), nil
}

// kindOfMode has git's modes other than those of regular files.
var kindOfMode = map[string]kind{"040000": folder, "120000": link, "160000": submodule}

func (g *git) index(tree string) error {
	out, err := g.run("ls-tree", "-r", "-t", "-z", "--full-tree", tree)
	for line := range strings.SplitSeq(out, "\x00") {
		about, name, _ := strings.Cut(line, "\t")
		fields, parent := strings.Fields(about), g.entries[path.Dir(name)] // the fields are mode, type and id
		if len(fields) == 3 && parent != nil {
			g.entries[name] = &object{kind: kindOfMode[fields[0]], id: fields[2]}
			parent.children = append(parent.children, path.Base(name))
		}
	}
	return err
}

func (g *git) kind(name string) (kind, error) {
	if o := g.entries[name]; o != nil {
		return o.kind, nil
	}
	return 0, fs.ErrNotExist
}

func (g *git) list(dir string) ([]string, error) {
	return slices.Sorted(slices.Values(g.entries[dir].children)), nil
}

func (g *git) target(name string) (string, error) {
	target, err := g.read(name)
	if path.IsAbs(string(target)) {
		return "", ErrOutside
	}
	return string(target), err
}

func (g *git) read(name string) ([]byte, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if err := g.start(); err != nil {
		return nil, err
	}
	if _, err := fmt.Fprintln(g.asks, g.entries[name].id); err != nil {
		return nil, err
	}
	head, _ := g.answers.ReadString('\n') // an error shows as a head that is no number
	size, err := strconv.ParseInt(strings.TrimSpace(head), 10, 64)
	if err != nil {
		return nil, fmt.Errorf("git cannot give the object: %s", strings.TrimSpace(head))
	}
	content := io.LimitReader(g.answers, size)
	data, err := files.ReadAll(content)
	_, skipped := io.Copy(io.Discard, content)
	_, ended := g.answers.ReadByte() // a newline follows each object
	return data, cmp.Or(err, skipped, ended)
}

func (g *git) start() error {
	if g.process != nil {
		return nil
	}
	cmd := g.command("cat-file", "--batch=%(objectsize)")
	asks, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	answers, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	g.process, g.asks, g.answers = cmd, asks, bufio.NewReader(answers)
	return nil
}

func (g *git) close() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.process != nil {
		_ = g.asks.Close() // all that was asked for has been read, so no error matters
		_ = g.process.Wait()
		g.process = nil
	}
}
