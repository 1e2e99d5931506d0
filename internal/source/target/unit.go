package target

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"telltale/internal/base/finding"
	"telltale/internal/base/parallel"
	"telltale/internal/model/resource"
	"telltale/internal/model/resource/tree"
	"telltale/internal/source/gitops"
	"telltale/internal/source/helm"
	"telltale/internal/source/manifest"
	"telltale/internal/source/unknown"
)

type unitKind int

const (
	plainFile   unitKind = iota // found in a folder
	namedFile                   // given as a PATH, and so part of every target
	build                       // an overlay or a chart that nothing in the repo deploys
	fluxCluster                 // a folder from which Flux runs a cluster
	deployed                    // by a Flux or Argo CD object of another unit
)

// unit is something that is deployed as a whole.
type unit struct {
	kind unitKind
	// from is the PATH that it was found in, and at is its name in that tree.
	from *Path
	at   string
	name string
	// steps are the parts of its path below the PATH, and whatever else tells it from units like it.
	steps []string
	// root is the unit that deploys it, directly or not, and else the unit itself.
	root    *unit
	cluster string

	// render is set for a chart that nothing deploys. assumedNamespace is set if the rest of the input has shown where it goes.
	render           func(namespace string) manifest.Output
	assumedNamespace string

	tools []string
	used  []string // the real names of what it is made of
	contents
}

// contents are what a unit holds, once it has been read.
type contents struct {
	objects []*resource.Object
	// deployers are the Flux and Argo CD objects, with their variables still as they are written.
	deployers []*resource.Object
	findings  []finding.Finding
	unknown   unknown.Set
	// origins maps the Origin of each built document to the object that it became.
	origins map[string]finding.Ref
}

func (u *unit) isEmpty() bool { return len(u.objects)+len(u.findings) == 0 }

// parsed is what one document or file gave.
type parsed struct {
	objects    []*resource.Object
	unreadable []finding.Finding
}

type parseKey struct {
	doc       *manifest.Doc
	namespace string
}

// read turns the output of a build into the contents of a unit.
func (f *finder) read(u *unit, out manifest.Output, namespace string) {
	namespace = cmp.Or(namespace, f.Namespace)
	results := parallel.Map(out.Docs, func(d *manifest.Doc) parsed {
		if known, ok := f.parsed[parseKey{d, namespace}]; ok {
			return known
		}
		if text := unknown.Substitute(d.Text, f.Variables); text != d.Text {
			d = f.withVariables(d, text)
		}
		objects, unreadable := d.Objects(resource.Options{Namespace: namespace})
		return parsed{objects, unreadable}
	})
	u.tools, u.used, u.origins = out.Tools, out.Used, map[string]finding.Ref{}
	u.findings, u.unknown.Settings = slices.Clone(out.Findings), out.Settings
	for i, d := range out.Docs {
		f.parsed[parseKey{d, namespace}] = results[i]
		u.addDoc(d, results[i], namespace)
	}
	if slices.Contains(out.Open, manifest.Beside) {
		for _, o := range u.objects {
			u.unknown.Open(cmp.Or(o.Namespace, namespaceNamed(o)))
		}
		if len(u.objects) == 0 || namespace != f.Namespace {
			u.unknown.Open(namespace)
		}
	}
	for _, open := range out.Open {
		u.unknown.Open(unknown.Filled(finding.Ref{Namespace: open}).Namespace)
	}
}

// withVariables returns the document with the user's variables put in, given its text with them. JSON has a variable
// in quotes, where the YAML that a user would pipe through envsubst has none.
func (f *finder) withVariables(d *manifest.Doc, text string) *manifest.Doc {
	if strings.HasPrefix(d.Text, "{") {
		text = unknown.Substitute(d.YAML(), f.Variables)
	}
	return d.Rewritten(text)
}

func namespaceNamed(o *resource.Object) string {
	if o.Kind == resource.Namespace {
		return o.Name
	}
	return ""
}

func (c *contents) addDoc(d *manifest.Doc, result parsed, namespace string) {
	for _, problem := range result.unreadable {
		if note := excuse(d, problem); note != nil {
			problem = *note
			c.unknown.Open(namespace)
		}
		c.findings = append(c.findings, problem)
	}
	for _, written := range result.objects {
		o := c.prepare(written)
		if o == nil || c.excused(d, o) {
			continue
		}
		if d.Doubt != "" {
			c.unknown.Doubt(o.Ref, d.Doubt)
		}
		if d.Origin != "" {
			c.origins[d.Origin] = o.Ref
		}
		c.objects = append(c.objects, c.withRelease(o, d.Doubt != ""))
	}
}

// prepare returns an object with placeholders for its variables, or nil if it cannot do without their values.
func (c *contents) prepare(o *resource.Object) *resource.Object {
	if gitops.Deploys(o) {
		c.deployers = append(c.deployers, o)
	}
	filled, notes := c.unknown.Fill(o)
	c.findings = append(c.findings, notes...)
	return filled
}

func excuse(d *manifest.Doc, problem finding.Finding) *finding.Finding {
	if d.Excuse == nil || problem.Severity != finding.Error || problem.Code == finding.UnknownField {
		return nil
	}
	return d.Excuse(problem.Field)
}

// excused reports whether an object is invalid only for want of values, and notes that.
func (c *contents) excused(d *manifest.Doc, o *resource.Object) bool {
	if !o.Invalid {
		return false
	}
	var notes []finding.Finding
	for _, problem := range o.Findings {
		if problem.Code != finding.InvalidResource || d.Doubt != "" { // what is in doubt has had its note
			continue
		}
		note := excuse(d, problem)
		if note == nil {
			return false
		}
		notes = append(notes, *note)
	}
	c.findings = append(c.findings, notes[:min(len(notes), 1)]...)
	c.unknown.Open(o.Namespace)
	return true
}

// withRelease gives the object that stands for a remote chart its release, and notes that the chart is unknown.
func (c *contents) withRelease(o *resource.Object, incomplete bool) *resource.Object {
	release, isRemote := helm.ReleaseOf(o)
	if !isRemote {
		return o
	}
	chart := strings.TrimSpace(release.Chart + " " + release.Version)
	message := fmt.Sprintf("the chart %s is not in this repository, so what it puts in namespace %s is unknown", chart, o.Namespace)
	c.findings = append(c.findings, unknown.Note(o.Source.Find("spec.chart", false), message, manifest.RenderIt))
	c.unknown.Open(o.Namespace)
	copied := *o
	release.Incomplete = incomplete
	copied.Releases = []resource.Release{release}
	return &copied
}

// readFile gives a unit the contents of a plain file.
func (f *finder) readFile(u *unit, data []byte) {
	text := tree.Text(data)
	if u.kind == plainFile && !manifest.Plausible(text) && !strings.Contains(text, "meshConfig") {
		return
	}
	options := resource.Options{Namespace: f.Namespace}
	if substituted := unknown.Substitute(text, f.Variables); substituted != text {
		text, data = substituted, []byte(substituted)
	}
	objects, unreadable := resource.Parse(u.name, data, options)
	if len(unreadable) > 0 && strings.Contains(text, "${") {
		if more, fewer := resource.Parse(u.name, []byte(unknown.Parenthesize(text)), options); len(fewer) < len(unreadable) {
			objects, unreadable = more, fewer
		}
	}
	u.findings = unreadable
	if u.kind == plainFile && !f.NoBuild {
		objects = u.dropFragments(text, objects)
	}
	for _, written := range objects {
		if o := u.prepare(written); o != nil {
			u.objects = append(u.objects, o)
		}
	}
}

// blank matches the refusal of a value such as APP_NAME.
var blank = regexp.MustCompile(`cannot be "[^"]*[A-Z]{2,}_[A-Z]{2,}`)

// yttDirective matches the comments that make a file a template of ytt, though it is valid YAML.
var yttDirective = regexp.MustCompile(`(?m)^\s*#@ ?(load\(|overlay/)|[:-] #@ `)

// templateSpot returns where a plain file shows that it is a template, if it does.
func (u *unit) templateSpot(text string) (at resource.Spot, isTemplate bool) {
	if i := slices.IndexFunc(u.findings, func(f finding.Finding) bool { return f.Code == finding.UnrenderedTemplate }); i >= 0 {
		return resource.Spot{Position: u.findings[i].Position, Excerpt: u.findings[i].Excerpt}, true
	}
	if strings.Contains(text, "#@") && yttDirective.MatchString(text) {
		return manifest.WholeFile(u.from.Tree, u.at), true
	}
	return at, false
}

// dropFragments notes what a folder holds that is not applied as it is: a template of some other tool, or a patch.
func (u *unit) dropFragments(text string, objects []*resource.Object) []*resource.Object {
	if !manifest.Plausible(text) {
		u.findings = nil
	} else if at, isTemplate := u.templateSpot(text); isTemplate {
		message := u.name + " is a template outside any chart, so what it holds is unknown"
		u.findings = []finding.Finding{unknown.Note(at, message, manifest.RenderIt)}
		for _, o := range objects {
			u.unknown.Open(cmp.Or(o.Namespace, namespaceNamed(o)))
		}
		return nil
	}
	path := strings.ToLower(strings.Join(u.steps, "/"))
	hasBlanks := func(o *resource.Object) bool {
		return o.Invalid && slices.ContainsFunc(o.Findings, func(f finding.Finding) bool { return blank.MatchString(f.Message) })
	}
	if i := slices.IndexFunc(objects, hasBlanks); i >= 0 && strings.Contains(path, "template") {
		message := u.name + " is a template with blanks to fill in, so it is not checked"
		u.findings = append(u.findings, unknown.Note(objects[i].Source.Find("kind", false), message, "write each blank as ${NAME}"))
		return nil
	}
	isPatch := func(o *resource.Object) bool {
		return o.Invalid && resource.NewSpec(o.Kind) == nil && strings.Contains(path, "patch")
	}
	if i := slices.IndexFunc(objects, isPatch); i >= 0 {
		message := u.name + " seems to be a patch that no kustomization applies, so it is not checked"
		u.findings = append(u.findings, unknown.Note(objects[i].Source.Find("kind", false), message, "list it in a kustomization"))
		return nil
	}
	return objects
}
