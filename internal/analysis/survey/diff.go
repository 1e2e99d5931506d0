package survey

import (
	"telltale/internal/analysis/diff"
	"telltale/internal/source/load"
	"telltale/internal/source/unknown"
)

// Diff compares each target with its old version.
func Diff(pairs []load.Pair, options diff.Options) (diff.Targets, error) {
	var all diff.Targets
	for _, p := range pairs {
		options.Unknown = [2]unknown.Set{p.Old.Unknown, p.New.Unknown}
		report, err := diff.Compare(p.Old.Update, p.New.Update, options)
		if err != nil {
			return nil, err
		}
		all = append(all, diff.Target{Name: p.Name, Report: report})
	}
	return all, nil
}
