package load

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/model/resource"
	"telltale/internal/source/repo"
	"telltale/internal/source/target"
)

// Pair is a target before a change and after it. One of the two is empty if the change adds or removes the target.
type Pair struct {
	Name     string
	Old, New *target.Target
}

// Sides reads two versions of the input, each a path or a git revision, and pairs their targets. With a cluster, old may
// be "". The cluster is read once, so that its own churn is no difference, and what only the old side has is deleted from it.
func Sides(ctx context.Context, old, next string, opts Options) (pairs []Pair, remarks []string, err error) {
	if old == "-" && next == "-" {
		return nil, nil, errors.New("only one side can be standard input")
	}
	before := &Input{}
	if old != "" {
		if before, err = side(ctx, old, next, opts); err != nil {
			return nil, nil, err
		}
	}
	after, err := side(ctx, next, old, opts)
	if err != nil {
		return nil, nil, err
	}
	rest, err := opts.surroundings()
	if err != nil {
		return nil, nil, err
	}
	picked, err := pick(slices.Concat(after.Targets, before.Targets), opts.Targets)
	if err != nil {
		return nil, nil, err
	}
	pairs = lists.Filter(pairUp(before.Targets, after.Targets), func(p Pair) bool {
		return len(opts.Targets) == 0 || picked[p.New] || picked[p.Old]
	})
	for _, p := range pairs {
		deleted, remaining := refsOf(p.Old), rest
		for _, o := range p.New.Upserts {
			delete(deleted, o.Ref)
		}
		remaining.live = slices.DeleteFunc(slices.Clone(rest.live), func(o *resource.Object) bool { return deleted[o.Ref] })
		rest.addTo(p.Old)
		remaining.addTo(p.New)
	}
	return pairs, slices.Concat(before.absence, after.absence, after.Remarks), nil
}

func refsOf(t *target.Target) map[finding.Ref]bool {
	refs := make(map[finding.Ref]bool, len(t.Upserts))
	for _, o := range t.Upserts {
		refs[o.Ref] = true
	}
	return refs
}

// pairUp goes by key. A target with a new key, which may have moved or been split, is paired with the old one that has
// most of its objects.
func pairUp(old, next []*target.Target) (pairs []Pair) {
	if len(old) <= 1 && len(next) <= 1 {
		only := func(targets []*target.Target) *target.Target { return append(targets, &target.Target{})[0] }
		return []Pair{{Name: only(next).Name, Old: only(old), New: only(next)}}
	}
	withKey := func(targets []*target.Target, key string) int {
		return slices.IndexFunc(targets, func(t *target.Target) bool { return t.Key == key })
	}
	gone := slices.DeleteFunc(slices.Clone(old), func(t *target.Target) bool { return withKey(next, t.Key) >= 0 })
	paired := map[*target.Target]bool{}
	for _, t := range next {
		was := mostAlike(gone, t)
		if i := withKey(old, t.Key); i >= 0 {
			was = old[i]
		}
		copied := *was // it may be paired again
		pairs, paired[was] = append(pairs, Pair{t.Name, &copied, t}), true
	}
	for _, t := range gone {
		if !paired[t] {
			pairs = append(pairs, Pair{t.Name, t, &target.Target{}})
		}
	}
	return pairs
}

// mostAlike returns the candidate that shares most objects with t, or an empty target if none shares any.
func mostAlike(candidates []*target.Target, t *target.Target) *target.Target {
	best, most, refs := &target.Target{}, 0, refsOf(t)
	for _, candidate := range candidates {
		shared := 0
		for _, o := range candidate.Upserts {
			if refs[o.Ref] {
				shared++
			}
		}
		if shared > most {
			best, most = candidate, shared
		}
	}
	return best
}

// side takes a name for a path if there is one, and else for a revision. It keeps all targets.
func side(ctx context.Context, name, other string, opts Options) (*Input, error) {
	opts.Targets = nil
	if _, err := os.Stat(name); name == "-" || !errors.Is(err, fs.ErrNotExist) {
		return Written([]string{name}, opts)
	}
	revision, implied := revisionOf(name, other)
	t, at, err := repo.OpenRevision(ctx, revision)
	if errors.Is(err, repo.ErrNoRevision) {
		return nil, fmt.Errorf("%s is no file or folder, and there is %w", name, err)
	} else if err != nil {
		return nil, err
	}
	defer t.Close()
	if _, err := t.Real(at); implied && errors.Is(err, fs.ErrNotExist) { // the change adds or removes the whole of it
		remark := fmt.Sprintf("%s is not there, so that side is empty; if it has moved, name it as %s:PATH", revision, name)
		return &Input{absence: []string{remark}}, nil
	} else if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", revision, err)
	}
	input, err := opts.find([]target.Path{{Tree: t, Name: at}})
	if err == nil && !implied && len(input.Targets) == 0 {
		return nil, noManifests(name, input.Remarks...)
	}
	return input, err
}

// revisionOf reads REVISION or REVISION:PATH. It reports whether the path is implied by the other side.
func revisionOf(name, other string) (r repo.Revision, implied bool) {
	r = repo.Revision{Dir: ".", Name: name, Path: ".", Shown: "."}
	if revision, at, ok := strings.Cut(name, ":"); ok {
		r.Name, r.Path, r.Shown = revision, at, at
	} else if info, err := os.Stat(other); err == nil {
		if r.Dir, r.Shown, implied = other, filepath.ToSlash(other), true; !info.IsDir() {
			r.Dir, r.Path = filepath.Dir(other), "./"+filepath.Base(other)
		}
	} else if _, at, ok := strings.Cut(other, ":"); ok {
		r.Path, r.Shown, implied = at, at, true
	}
	return r, implied
}
