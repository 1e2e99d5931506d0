package target

import (
	"cmp"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"telltale/internal/base/lists"
	"telltale/internal/source/helm"
	"telltale/internal/source/manifest"
)

// valuesFile matches values-prod.yaml, prod.values.yaml and values/prod.yaml.
var valuesFile = regexp.MustCompile(`^(values[-._][^/]+|[^/]+[-._]values|(values|envs|environments)/[^/]+(/values)?)\.ya?ml$`)

// commonValues matches one that goes under each of the others.
var commonValues = regexp.MustCompile(`\b(base|common|global|shared)\b`)

func (l *listing) findCharts() {
	l.charts = map[string][]string{}
	if path.Base(l.dir) == "templates" && helm.IsChart(l.Tree, path.Dir(l.dir)) { // they mean nothing without their chart
		l.charts[path.Dir(l.dir)] = []string{}
	}
	for _, entry := range l.files {
		if path.Base(entry.Name) == helm.ChartFile && entry.Err == nil {
			l.charts[l.folderOf(entry)] = []string{}
		}
	}
	for _, entry := range l.files {
		if dir, inside := l.chartAround(entry.Real); dir != "" && valuesFile.MatchString(inside) {
			l.charts[dir] = append(l.charts[dir], inside)
		}
	}
}

// chartAround returns the folder of the nearest chart above a name, or "", and the name inside that chart.
func (l listing) chartAround(name string) (dir, inside string) {
	for dir = name; dir != "." && len(l.charts) > 0; {
		if dir = path.Dir(dir); l.charts[dir] != nil {
			return dir, strings.TrimPrefix(name, dir+"/")
		}
	}
	return "", ""
}

// inChart reports whether a name is among the templates or subcharts of a chart.
func (l listing) inChart(name string) bool {
	dir, inside := l.chartAround(name)
	return dir != "" && (strings.HasPrefix(inside, "templates/") || strings.HasPrefix(inside, "charts/") || l.inChart(dir))
}

// isChartFile reports whether a file belongs to a chart, and so is no manifest as it stands. A folder of examples does not.
func (l listing) isChartFile(name string) bool {
	_, inside := l.chartAround(name)
	first, _, _ := strings.Cut(inside, "/")
	return l.inChart(name) || slices.Contains([]string{helm.ChartFile, "values.yaml", "crds", "ci", "files", "tests"}, first)
}

// charts renders each chart that is no part of another, once for each of the values files that it is kept with.
func (f *finder) charts(l listing) (units []*unit) {
	for _, dir := range slices.Sorted(maps.Keys(l.charts)) {
		if !f.taken[place{l.Tree, dir}] && !l.inChart(dir) {
			for _, name := range f.variantsOf(l.charts[dir]) {
				units = append(units, f.release(l, dir, name))
			}
		}
		for _, name := range l.charts[dir] {
			f.take(l.Tree, path.Join(dir, name))
		}
	}
	isDependency := map[string]bool{}
	for _, u := range units {
		f.take(l.Tree, u.used...)
		for _, name := range u.used {
			isDependency[name] = isDependency[name] || name != u.at
		}
	}
	return slices.DeleteFunc(units, func(u *unit) bool { return isDependency[u.at] })
}

// variantsOf returns the values files to render a chart with, where "" stands for none.
func (f *finder) variantsOf(valuesFiles []string) []string {
	valuesFiles = slices.DeleteFunc(slices.Clone(valuesFiles), commonValues.MatchString)
	switch {
	case len(f.Values) > 0 || f.Together:
		return []string{""}
	case slices.ContainsFunc(valuesFiles, func(name string) bool { return environmentIn(name) != "" }):
		return valuesFiles // with values for each environment, the defaults alone are no deployment
	}
	return slices.Concat([]string{""}, valuesFiles)
}

func (f *finder) release(l listing, dir, valuesName string) *unit {
	u := l.newUnit(build, dir)
	if u.steps = append(u.steps, cmp.Or(valuesName, "values.yaml")); valuesName != "" {
		u.name += " with " + valuesName
	}
	var values []helm.Values
	for _, name := range append(lists.Filter(l.charts[dir], commonValues.MatchString), valuesName) {
		if name != "" && len(f.Values) == 0 {
			docs, _ := manifest.Read(l.Tree, path.Join(dir, name)) // one that cannot be read is as good as empty
			values = append(values, helm.ValuesOf(docs)...)
		}
	}
	values = append(values, f.Values...)
	u.render = func(namespace string) manifest.Output {
		return helm.Render(l.Tree, dir, helm.Release{Name: f.Release, Namespace: namespace, Values: values})
	}
	f.read(u, u.render(f.Namespace), "")
	return u
}
