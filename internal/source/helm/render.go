// Package helm renders the charts of a repository in process, as `helm template --include-crds` would.
//
// It downloads nothing, asks no cluster and no DNS server, and reads no values schema, since one may refer to any URL.
// A template that lacks a value is left out with a note, and the others are still rendered.
package helm

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"helm.sh/helm/v4/pkg/chart/common"
	commonutil "helm.sh/helm/v4/pkg/chart/common/util"
	chart "helm.sh/helm/v4/pkg/chart/v2"
	chartutil "helm.sh/helm/v4/pkg/chart/v2/util"

	"telltale/internal/model/resource"
	"telltale/internal/model/resource/tree"
	"telltale/internal/source/manifest"
	"telltale/internal/source/repo"
	"telltale/internal/source/unknown"
)

// Release is one installation of a chart.
type Release struct {
	// Name is the chart's own if it is empty.
	Name, Namespace string
	// Values go over the chart's own, the last on top.
	Values []Values
}

// rendering is one release of a chart that has been loaded.
type rendering struct {
	chartLoader
	dir     string
	chart   *chart.Chart
	release Release
	given   map[string]any

	templates map[string]*templateFile // by Helm's name for each
	output    map[string]string
	mapped    sync.Once // guards the line maps of the templates
}

// templateFile is a template, and where the lines of its output come from.
type templateFile struct {
	*common.File
	source *resource.Source // nil for a template in an archive
	text   string
	lines  []lineOrigin
}

// Render renders the chart in a folder or an archive.
func Render(t *repo.Tree, dir string, release Release) manifest.Output {
	out := &manifest.Output{Tools: []string{"Helm"}}
	r := &rendering{chartLoader: chartLoader{tree: t, out: out, names: map[*common.File]string{}}, dir: dir, release: release}
	err := manifest.Quietly(func() error {
		if r.chart = r.load(dir); r.chart == nil || r.chart.Metadata.Type == "library" {
			return nil
		}
		r.release.Name, r.given = cmp.Or(release.Name, r.chart.Name()), merge(release.Values, out)
		if err := chartutil.ProcessDependencies(r.chart, r.given); err != nil {
			return err
		}
		return r.render()
	})
	if err != nil {
		out.Fail(r.wholeChart(), "Helm cannot render the chart: "+err.Error(), "correct what Helm names")
	}
	return *out
}

func (r *rendering) wholeChart() resource.Spot {
	if r.tree.IsFile(r.dir) {
		return r.spotIn(r.dir, "")
	}
	return r.spotIn(path.Join(r.dir, ChartFile), "name")
}

func (r *rendering) render() error {
	r.templates = map[string]*templateFile{}
	r.gather(r.chart)
	var gaps []gap
	var calls *functions
	for r.output == nil {
		calls = &functions{}
		output, err := r.execute(calls)
		if err == nil {
			r.output = output
			break
		}
		name, at, cause := r.explain(err)
		switch {
		case name == "":
			return err
		case strings.HasPrefix(err.Error(), "parse error"):
			r.out.Fail(at, "Helm cannot parse the template: "+cause, "correct the template")
		default:
			gaps = append(gaps, gap{at, cause + ", so this template is left out"})
			r.out.Lack()
		}
		r.templates[name].Data = nil
	}
	r.collect()
	r.noteGaps(calls, gaps)
	return r.addAbsent()
}

// gather lists the templates of a chart and its subcharts, and takes their CRDs as they are.
func (r *rendering) gather(c *chart.Chart) {
	c.Templates = slices.DeleteFunc(slices.Clone(c.Templates), func(f *common.File) bool { return path.Base(f.Name) == "NOTES.txt" })
	for i, file := range c.Templates {
		copied := *file // the aliases of a subchart share its files
		t := &templateFile{File: &copied, text: string(file.Data)}
		if name := r.names[file]; name != "" {
			t.source = resource.NewSource(r.tree.Show(name), tree.Document{Text: strings.ReplaceAll(t.text, "\r\n", "\n"), Line: 1})
		}
		c.Templates[i], r.templates[path.Join(c.ChartFullPath(), file.Name)] = t.File, t
	}
	for _, file := range c.Files {
		if name := r.names[file]; name != "" && strings.HasPrefix(file.Name, "crds/") && manifest.Plausible(string(file.Data)) {
			r.out.Docs = append(r.out.Docs, manifest.Split(r.tree.Show(name), tree.Text(file.Data))...)
		}
	}
	for _, sub := range c.Dependencies() {
		r.gather(sub)
	}
}

var templateLocation = regexp.MustCompile(`([^\s(":]+):(\d+)(?::\d+)?`)

// failingAction matches the action at which a template failed, and the cause.
var failingAction = regexp.MustCompile(`(?s)^.* at <([^>]*)>:\s+(.*)$`)

// explain finds the outermost template that an error of Helm's names, and the innermost cause.
func (r *rendering) explain(err error) (name string, at resource.Spot, cause string) {
	for _, location := range templateLocation.FindAllStringSubmatch(err.Error(), -1) {
		if t := r.templates[location[1]]; t != nil && len(t.Data) > 0 {
			line, _ := strconv.Atoi(location[2]) // it is digits
			_, cause, _ = strings.Cut(err.Error(), location[0])
			cause = failingAction.ReplaceAllString(cause, "$1: $2")
			cause = strings.TrimLeft(strings.Join(strings.Fields(cause), " "), "): ")
			if _, start, found := strings.Cut(cause, " started at "+location[1]+":"); found { // the parser has run on to the end
				line, _ = strconv.Atoi(start)
			}
			return location[1], r.spotAt(t, line, 0), cause
		}
	}
	return "", at, ""
}

// collect cuts the output into documents.
func (r *rendering) collect() {
	for _, name := range slices.Sorted(maps.Keys(r.output)) {
		text := tree.Text([]byte(r.output[name]))
		if strings.Contains(text, unknown.Withheld) { // it may stand between [ ] or { }
			text = unknown.Parenthesize(text)
		}
		for i, part := range tree.Split(text) {
			d := &manifest.Doc{Text: part.Text, Origin: fmt.Sprint(r.tree.Show(r.dir), ":", name, ":", i)}
			rendered := renderedDoc{r, r.templates[name], d, part.Line}
			d.Blame, d.Excuse = rendered.blame, rendered.excuse
			r.out.Docs = append(r.out.Docs, d)
		}
	}
}

// gap is a value that the chart lacks.
type gap struct {
	at   resource.Spot
	what string
}

// noteGaps gives the one note on all that the chart has asked for and not been given.
func (r *rendering) noteGaps(calls *functions, leftOut []gap) {
	var gaps []gap
	for _, message := range slices.Concat(calls.missing, calls.failures) {
		gaps = append(gaps, gap{r.spotOfText(message), strings.Join(strings.Fields(message), " ")})
	}
	if gaps = append(gaps, leftOut...); len(gaps) == 0 {
		return
	}
	note := r.lacks(gaps[0])
	if len(gaps) > 1 {
		note.Notes = []string{fmt.Sprintf("there are %d such places in the chart", len(gaps))}
	}
	r.out.Findings = append(r.out.Findings, note)
	if len(calls.failures) > 0 {
		r.out.DoubtAll("the chart refuses the values that it has here")
	}
}

// addAbsent makes a document for each dependency that is turned on and has not been downloaded.
func (r *rendering) addAbsent() error {
	values, err := commonutil.CoalesceValues(r.chart, r.given)
	release := r.release
	release.Values = slices.Concat(r.defaults, release.Values)
	for _, absent := range r.absent {
		first, _, _ := strings.Cut(absent.Condition, ",")
		if on, err := values.PathValue(first); err == nil && on == false {
			continue
		}
		key := cmp.Or(absent.Alias, absent.Name)
		own, _ := values.Table(key) // it may have none
		if global, err := values.Table("global"); err == nil {
			own = commonutil.CoalesceTables(map[string]any{"global": maps.Clone(global.AsMap())}, own)
		}
		remote := RemoteChart{absent.Name, absent.Version, absent.Repository}
		r.out.Docs = append(r.out.Docs, remoteDoc(remote, release, own, key, absent.at))
	}
	return err
}
