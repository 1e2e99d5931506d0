package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"telltale/internal/base/footprint"
	"telltale/internal/source/load"
	"telltale/internal/source/settings"
)

// repoFlags say how to find and build what a repo deploys.
type repoFlags struct {
	settingsPath, root string
	noBuild            bool
	targets, variables []string
	given              settings.Repo
}

func (r *repoFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&r.settingsPath, "config", "", "`file` with defaults for these flags (default "+settings.FileName+", if there is one)")
	flags.StringArrayVar(&r.targets, "target", nil, "take only the target with this `name`, or with this word in its name")
	flags.StringArrayVar(&r.given.Exclude, "exclude", nil, "do not look into what matches this `pattern`")
	flags.StringArrayVar(&r.given.Values, "values", nil, "`file` with values for the charts")
	flags.StringArrayVar(&r.given.Set, "set", nil, "a value for the charts, as `KEY=VALUE`")
	flags.StringVar(&r.given.Release, "release", "", "`name` of a chart's release (default: the chart's own)")
	flags.StringArrayVar(&r.variables, "var", nil, "the value of ${NAME}, as `NAME=VALUE`")
	flags.BoolVar(&r.noBuild, "no-build", false, "read every file as it is: build no overlay or chart, and make one target")
	flags.StringVar(&r.root, "root", "", "the repository's top `folder`, outside which nothing is read (default: as git has it)")
}

// options reads the settings, and returns them with the flags.
func (r *repoFlags) options(cmd *cobra.Command, namespace string) (opts load.Options, err error) {
	footprint.Hurry()
	opts = load.Options{Namespace: namespace, Stdin: cmd.InOrStdin(), Flags: r.given, Root: r.root, Targets: r.targets}
	if !cmd.Flags().Changed("namespace") {
		opts.Namespace = "" // the loader may find a better one than the default
	}
	if cmd.Flags().Changed("no-build") {
		opts.Flags.Build = new(!r.noBuild)
	}
	opts.Flags.Variables = map[string]string{}
	for _, text := range r.variables {
		name, value, found := strings.Cut(text, "=")
		if !found || name == "" {
			return opts, fmt.Errorf("--var %q: write NAME=VALUE", text)
		}
		opts.Flags.Variables[name] = value
	}
	opts.Settings, err = settings.Read(r.settingsPath)
	return opts, err
}
