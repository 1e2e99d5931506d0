package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"telltale/internal/analysis/check"
	"telltale/internal/analysis/diff"
	"telltale/internal/base/finding"
	"telltale/internal/base/footprint"
	"telltale/internal/model/resource"
	"telltale/internal/source/files"
	"telltale/internal/source/kube"
)

func diffCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "diff OLD NEW",
		Short: "Show what a change would do to traffic, findings and each proxy's config",
		Long: `Compile two versions of the manifests, and compare the results.

OLD and NEW are each a folder, a file, - for standard input, or a git revision as
REVISION or REVISION:PATH. A bare revision stands for the other side's path in
that revision. With --kubeconfig, OLD may be left out, and is then the cluster.

The exit code is 1 if a request that worked now fails, or a manifest no longer loads.`,
		Example: `  telltale diff before/ after/
  telltale diff HEAD manifests/
  telltale diff -o markdown origin/main:manifests HEAD:manifests > comment.md
  telltale diff --kubeconfig ~/.kube/config new-policy.yaml`,
	}
	input, output := addInputFlags(cmd), outputFlag(cmd, "markdown")
	all := cmd.Flags().Bool("all", false, "cut no list short, and show the lines of every resource that changes")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		footprint.Hurry()
		options := diff.Options{Check: check.Options{Mesh: input.options()}, All: *all}
		if err := applySettings(&options); err != nil {
			return err
		}
		sides, err := input.loadSides(cmd, args)
		if err != nil {
			return err
		}
		options.Check.Complete = options.Check.Complete || input.cluster.whole()
		report, err := diff.Compare(sides[0], sides[1], options)
		if err != nil {
			return err
		}
		switch w := cmd.OutOrStdout(); output.value {
		case "json":
			err = printJSON(w, report)
		case "markdown":
			err = report.WriteMarkdown(w)
		default:
			err = report.WriteText(w)
		}
		if err == nil && report.Breaks() {
			return errProblem
		}
		return err
	}
	return cmd
}

// applySettings has diff judge findings as check does in this folder.
func applySettings(options *diff.Options) error {
	data, err := os.ReadFile(settingsFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	settings, err := check.ParseSettings(data)
	if err != nil {
		return fmt.Errorf("%s: %w", settingsFile, err)
	}
	options.Check.Complete = settings.Complete
	for _, text := range settings.Suppress {
		suppression, _ := check.ParseSuppression(text) // ParseSettings has tried it
		options.Suppress = append(options.Suppress, suppression)
	}
	return nil
}

func (in *inputFlags) loadSides(cmd *cobra.Command, args []string) (sides [2]resource.Update, err error) {
	switch {
	case len(args) == 1 && in.cluster.given():
		sides[1], err = in.loadSide(cmd, args[0], "")
	case len(args) != 2:
		err = errors.New("give OLD and NEW, each a folder, a file or a git revision; or --kubeconfig and NEW")
	case args[0] == "-" && args[1] == "-":
		err = errors.New("only one side can be standard input")
	default:
		if sides[0], err = in.loadSide(cmd, args[0], args[1]); err == nil {
			sides[1], err = in.loadSide(cmd, args[1], args[0])
		}
	}
	if err == nil && in.cluster.given() {
		err = in.layOverCluster(cmd, &sides)
	}
	for i := 0; i < len(sides) && err == nil; i++ {
		sides[i], err = in.withMeshConfig(sides[i])
	}
	return sides, err
}

// layOverCluster reads the cluster once, so that its own churn is no difference. What only OLD has is deleted from it.
func (in *inputFlags) layOverCluster(cmd *cobra.Command, sides *[2]resource.Update) error {
	live, err := in.cluster.overlay(cmd, nil)
	if err != nil {
		return err
	}
	deleted, now := map[finding.Ref]bool{}, time.Now()
	for i, side := range sides {
		for _, o := range side.Upserts {
			deleted[o.Ref] = i == 0
		}
		sides[i].Upserts = kube.Overlay(live, side.Upserts, now)
	}
	sides[1].Upserts = slices.DeleteFunc(sides[1].Upserts, func(o *resource.Object) bool { return deleted[o.Ref] })
	return nil
}

// loadSide takes a name for a path if there is one, and else for a revision.
func (in *inputFlags) loadSide(cmd *cobra.Command, name, other string) (resource.Update, error) {
	if _, err := os.Stat(name); name == "-" || !errors.Is(err, fs.ErrNotExist) {
		return in.loadFiles(cmd, []string{name})
	}
	revision, implied := revisionOf(name, other)
	update, err := files.LoadRevision(cmd.Context(), revision, resource.Options{Namespace: in.namespace})
	switch {
	case errors.Is(err, files.ErrNoRevision):
		return update, fmt.Errorf("%s is no file or folder, and there is %w", name, err)
	case implied && errors.Is(err, fs.ErrNotExist): // the change adds or removes the whole of it
		cmd.PrintErrf("%s is not there, so that side is empty; if it has moved, name it as %s:PATH\n", revision.Label, name)
		return update, nil
	case err == nil && !implied && len(update.Upserts)+len(update.Unreadable) == 0:
		return update, fmt.Errorf("no manifests in %s", name)
	}
	return update, err
}

// revisionOf reads REVISION or REVISION:PATH. It reports whether the path is implied by the other side.
func revisionOf(name, other string) (r files.Revision, implied bool) {
	r = files.Revision{Dir: ".", Name: name, Path: "."}
	shown := r.Path
	if revision, at, ok := strings.Cut(name, ":"); ok {
		r.Name, r.Path, shown = revision, at, at
	} else if info, err := os.Stat(other); err == nil {
		if r.Dir, shown, implied = other, filepath.ToSlash(other), true; !info.IsDir() {
			r.Dir, r.Path = filepath.Dir(other), "./"+filepath.Base(other)
		}
	} else if _, at, ok := strings.Cut(other, ":"); ok {
		r.Path, shown, implied = at, at, true
	}
	r.Label = strings.TrimSuffix(r.Name+":"+path.Clean(shown), ":.")
	if r.Label == r.Name {
		r.Label += ":"
	}
	return r, implied
}
