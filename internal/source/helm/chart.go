package helm

import (
	"bytes"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"

	"helm.sh/helm/v4/pkg/chart/common"
	"helm.sh/helm/v4/pkg/chart/loader/archive"
	chart "helm.sh/helm/v4/pkg/chart/v2"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	"helm.sh/helm/v4/pkg/ignore"

	"telltale/internal/model/resource"
	"telltale/internal/model/resource/tree"
	"telltale/internal/source/manifest"
	"telltale/internal/source/repo"
)

// ChartFile is the file that makes a folder a chart.
const ChartFile = "Chart.yaml"

// IsChart reports whether a folder holds a chart.
func IsChart(t *repo.Tree, dir string) bool { return t.IsFile(path.Join(dir, ChartFile)) }

// chartLoader reads a chart and its dependencies. Helm's own loader would follow links out of the repository.
type chartLoader struct {
	tree *repo.Tree
	out  *manifest.Output

	names    map[*common.File]string // of the templates that are files of the repository
	defaults []Values                // those of subcharts first
	absent   []absentChart
	loading  []string
}

// absentChart is a dependency that has not been downloaded.
type absentChart struct {
	*chart.Dependency
	at resource.Spot
}

// spotIn returns the spot of a field in a file of the repository.
func (l *chartLoader) spotIn(name, field string) resource.Spot {
	if docs, _ := manifest.Read(l.tree, name); len(docs) > 0 {
		return docs[0].Blame(field, false)
	}
	return manifest.WholeFile(l.tree, name)
}

// load returns the chart in a folder or an archive, or nil once it has reported why not.
func (l *chartLoader) load(name string) *chart.Chart {
	real, err := l.tree.Real(name)
	if err != nil {
		l.out.Lacks(l.tree, l.spotIn(name, ""), l.tree.Show(name), name, err)
		return nil
	}
	l.out.Used = append(l.out.Used, real)
	var c *chart.Chart
	if l.tree.IsFile(real) {
		var data []byte
		if data, err = l.tree.ReadFile(real); err == nil {
			c, err = loader.LoadArchive(bytes.NewReader(data))
		}
	} else if name = path.Join(real, ChartFile); slices.Contains(l.loading, real) {
		err = errors.New("it depends on itself")
	} else {
		l.loading = append(l.loading, real)
		c, err = l.loadFolder(real)
		l.loading = l.loading[:len(l.loading)-1]
	}
	if errors.Is(err, errReported) {
		return nil
	} else if err != nil {
		l.out.Fail(l.spotIn(name, ""), "Helm cannot load the chart: "+err.Error(), "correct what Helm names")
		return nil
	}
	return c
}

func (l *chartLoader) loadFolder(dir string) (*chart.Chart, error) {
	files, err := l.read(dir)
	if err != nil {
		return nil, err
	}
	c, err := loader.LoadFiles(files)
	if err != nil {
		return nil, err
	}
	for _, file := range slices.Concat(c.Templates, c.Files) {
		l.names[file] = path.Join(dir, file.Name)
	}
	subcharts, _ := l.tree.List(path.Join(dir, "charts")) // most charts have none
	for _, name := range subcharts {
		at := path.Join(dir, "charts", name)
		if !strings.ContainsAny(name[:1], "_.") && (path.Ext(name) == ".tgz" || IsChart(l.tree, at)) {
			if sub := l.load(at); sub != nil {
				c.AddDependency(sub)
			}
		}
	}
	for i, dependency := range c.Metadata.Dependencies {
		l.addDependency(c, dir, i, dependency)
	}
	defaults, _ := manifest.Read(l.tree, path.Join(dir, "values.yaml")) // a chart need not have any
	l.defaults = append(l.defaults, ValuesOf(defaults)...)
	return c, nil
}

// addDependency does what `helm dependency build` would, as far as it needs no download.
func (l *chartLoader) addDependency(c *chart.Chart, dir string, index int, dependency *chart.Dependency) {
	if slices.ContainsFunc(c.Dependencies(), func(sub *chart.Chart) bool { return sub.Name() == dependency.Name }) {
		return
	}
	if relative, isLocal := strings.CutPrefix(dependency.Repository, "file://"); isLocal && IsChart(l.tree, path.Join(dir, relative)) {
		if sub := l.load(path.Join(dir, relative)); sub != nil {
			c.AddDependency(sub)
		}
		return
	}
	copied := *dependency
	l.absent = append(l.absent, absentChart{&copied, l.spotIn(path.Join(dir, ChartFile), tree.Index("dependencies", index)+".name")})
}

// read returns the files of a chart that .helmignore leaves, without those of its subcharts.
func (l *chartLoader) read(dir string) (files []*archive.BufferedFile, err error) {
	text, _ := l.tree.ReadFile(path.Join(dir, ignore.HelmIgnore)) // a chart need not have one
	rules, err := ignore.Parse(bytes.NewReader(text))
	if err != nil {
		return nil, err
	}
	rules.AddDefaults()
	inChart := func(name string) string { return strings.TrimPrefix(name, dir+"/") }
	skip := func(name string, isDir bool) bool {
		return inChart(name) == "charts" || path.Base(name) == ".git" || rules.Ignore(inChart(name), fileInfo{isDir: isDir})
	}
	var size int64
	for _, entry := range l.tree.Walk(dir, skip) {
		data, err := l.tree.ReadFile(entry.Name)
		if err != nil {
			l.out.Lacks(l.tree, l.spotIn(entry.Name, ""), l.tree.Show(entry.Name), entry.Name, err)
			continue
		}
		if size += int64(len(data)); size > archive.MaxDecompressedChartSize {
			return nil, errors.New("its files are larger than Helm allows")
		}
		name := inChart(entry.Name)
		if isPart(name) {
			l.out.Used = append(l.out.Used, entry.Real)
		}
		if name == ChartFile || name == "values.yaml" {
			if data = []byte(tree.Text(data)); !l.parses(entry.Name) {
				return nil, errReported
			}
		}
		files = append(files, &archive.BufferedFile{Name: name, Data: bytes.TrimPrefix(data, []byte("\ufeff"))})
	}
	return files, nil
}

var errReported = errors.New("the chart's problem has been reported")

// parses reports whether a file that Helm reads as plain YAML is that, and otherwise says where it is not.
func (l *chartLoader) parses(name string) bool {
	docs, _ := manifest.Read(l.tree, name) // it has just been read
	return !slices.ContainsFunc(docs, func(d *manifest.Doc) bool { return l.out.Parse(d) == nil })
}

// isPart reports whether a file of a chart is one that Helm gives a meaning.
func isPart(name string) bool {
	return strings.HasPrefix(name, "templates/") || strings.HasPrefix(name, "crds/")
}

// fileInfo is as much as the rules of .helmignore ask about a file.
type fileInfo struct {
	fs.FileInfo
	isDir bool
}

func (f fileInfo) IsDir() bool { return f.isDir }
