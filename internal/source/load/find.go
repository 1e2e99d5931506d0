package load

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gobwas/glob"

	"telltale/internal/base/finding"
	"telltale/internal/model/resource"
	"telltale/internal/model/resource/tree"
	"telltale/internal/source/files"
	"telltale/internal/source/helm"
	"telltale/internal/source/manifest"
	"telltale/internal/source/repo"
	"telltale/internal/source/settings"
	"telltale/internal/source/target"
)

// open returns the paths in their repositories. Standard input and other streams are read at once.
func (opts Options) open(written []string) (paths []target.Path, err error) {
	trees := repo.WorkTrees{Top: opts.Root}
	for i, name := range written {
		var p target.Path
		switch info, missing := os.Stat(name); {
		case slices.Contains(written[:i], name):
			continue
		case name == "-":
			p.Name = finding.Stdin
			p.Data, err = files.ReadAll(opts.Stdin)
		case missing == nil && !info.IsDir() && (!info.Mode().IsRegular() || strings.HasPrefix(name, "/dev/")):
			p.Name = name
			p.Data, err = files.ReadFile(name)
		default:
			if p.Tree, p.Name, err = trees.Open(name); err != nil {
				return nil, err
			}
		}
		if err != nil {
			return nil, fmt.Errorf("cannot read %s: %w", p.Name, files.Cause(err))
		}
		paths = append(paths, p)
	}
	return paths, nil
}

// find returns the targets of some paths, or none if they hold no manifest: those that the settings declare there, or else
// those that are found.
func (opts Options) find(paths []target.Path) (*Input, error) {
	input := &Input{tree: paths[0].Tree}
	var unused []string
	for _, declared := range opts.Settings.Targets {
		own, err := opts.pathsOf(declared, paths)
		if err != nil {
			return nil, err
		}
		if own == nil {
			continue
		}
		found, err := opts.findIn(own, &declared)
		if err != nil {
			return nil, err
		}
		for _, t := range found.Targets {
			t.Name, t.Key = declared.Name, declared.Name
			input.Targets = append(input.Targets, t)
		}
	}
	if len(input.Targets) == 0 {
		found, err := opts.findIn(paths, nil)
		if err != nil {
			return nil, err
		}
		input.Targets, unused = found.Targets, found.Unused
	}
	if len(unused) > 0 {
		input.Remarks = append(input.Remarks, "not checked, since no kustomization that is built has them: "+finding.FirstFew(unused))
	}
	hasChart := slices.ContainsFunc(input.Targets, func(t *target.Target) bool { return slices.Contains(t.Tools, "Helm") })
	if len(opts.Flags.Values)+len(opts.Flags.Set) > 0 && !hasChart {
		input.Remarks = append(input.Remarks, "--values and --set have no effect, since no chart was rendered")
	}
	return input, nil
}

// pathsOf returns the paths of a declared target, or nil if none of them lies in a PATH. Standard input goes with every target.
func (opts Options) pathsOf(declared settings.Target, given []target.Path) (own []target.Path, err error) {
	i := slices.IndexFunc(given, func(p target.Path) bool {
		return p.Tree != nil && slices.ContainsFunc(declared.Paths, func(written string) bool {
			name, inside := p.Tree.NameOf(written)
			return inside && repo.Within(name, p.Name)
		})
	})
	if i < 0 || opts.noBuild() {
		return nil, nil
	}
	t := given[i].Tree
	for _, written := range declared.Paths {
		name, inside := t.NameOf(written)
		_, err := t.Real(name)
		switch {
		case !inside:
			return nil, fmt.Errorf("%s: target %s: %s: %w", opts.Settings.Path, declared.Name, written, repo.ErrOutside)
		case err == nil:
			own = append(own, target.Path{Tree: t, Name: name})
		case !t.IsRevision(): // an older revision may well lack it
			return nil, fmt.Errorf("%s: target %s: cannot read %s: %w", opts.Settings.Path, declared.Name, written, err)
		}
	}
	if own == nil {
		return nil, nil
	}
	return append(own, slices.DeleteFunc(slices.Clone(given), func(p target.Path) bool { return p.Tree != nil })...), nil
}

func (opts Options) noBuild() bool {
	build := cmp.Or(opts.Flags.Build, opts.Settings.Build)
	return build != nil && !*build
}

// findIn runs the finder with the inputs of the settings, under those of the target if there is one, under those of the flags.
func (opts Options) findIn(paths []target.Path, declared *settings.Target) (target.Found, error) {
	finder := target.Options{Namespace: opts.Namespace, NoBuild: opts.noBuild(), Variables: map[string]string{}}
	layers := []settings.Inputs{opts.Settings.Inputs, opts.Flags.Inputs}
	if declared != nil {
		finder.Together, finder.Namespace = true, cmp.Or(declared.Namespace, opts.Namespace)
		layers = slices.Insert(layers, 1, declared.Inputs)
	}
	for i, inputs := range layers {
		finder.Release = cmp.Or(inputs.Release, finder.Release)
		maps.Copy(finder.Variables, inputs.Variables)
		for _, name := range inputs.Values {
			docs, err := opts.readValues(name, paths[0].Tree, i == len(layers)-1)
			if err != nil {
				return target.Found{}, fmt.Errorf("cannot read the values in %s: %w", name, files.Cause(err))
			}
			finder.Values = append(finder.Values, helm.ValuesOf(docs)...)
		}
		for _, assignment := range inputs.Set {
			finder.Values = append(finder.Values, helm.Set(assignment, false, resource.Spot{}))
		}
	}
	var err error
	if finder.Skip, err = excluder(slices.Concat(opts.Settings.Exclude, opts.Flags.Exclude), paths); err != nil {
		return target.Found{}, err
	}
	return target.Find(paths, finder), nil
}

// readValues takes a values file from the revision that is read, if that has it. Only a flag may name a file outside
// the repository, since the settings are part of what is checked.
func (opts Options) readValues(onDisk string, t *repo.Tree, isFlag bool) ([]*manifest.Doc, error) {
	if t != nil {
		if name, inside := t.NameOf(onDisk); inside && t.IsFile(name) {
			return manifest.Read(t, name)
		}
	}
	if !isFlag {
		home, _, err := (&repo.WorkTrees{Top: opts.Root}).Open(filepath.Dir(opts.Settings.Path))
		if err != nil {
			return nil, err
		}
		if _, inside := home.NameOf(onDisk); !inside {
			return nil, repo.ErrOutside
		}
	}
	data, err := files.ReadFile(onDisk)
	return manifest.Split(onDisk, tree.Text(data)), err
}

// excluder returns the test for the patterns. One with no slash matches a name at any depth, as in a .gitignore.
func excluder(patterns []string, paths []target.Path) (func(*repo.Tree, string) bool, error) {
	compiled := map[*repo.Tree][]glob.Glob{}
	for _, p := range paths {
		for _, written := range patterns {
			pattern, applies := "{,**/}"+written, p.Tree != nil
			if applies && strings.Contains(filepath.ToSlash(written), "/") {
				pattern, applies = p.Tree.NameOf(written)
			}
			g, err := glob.Compile(pattern, '/')
			if err != nil {
				return nil, fmt.Errorf("exclude %q: %w", written, err)
			}
			if applies {
				compiled[p.Tree] = append(compiled[p.Tree], g)
			}
		}
	}
	return func(t *repo.Tree, name string) bool {
		return slices.ContainsFunc(compiled[t], func(g glob.Glob) bool { return g.Match(name) })
	}, nil
}

// RepoPath returns the path of a file from the top of its git repository, which is how a code host knows it.
func (in *Input) RepoPath(file string) string {
	if in.tree != nil && in.tree.IsClone() {
		if name, inside := in.tree.NameOf(file); inside && in.tree.IsFile(name) {
			return name
		}
	}
	return file
}
