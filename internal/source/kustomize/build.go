// Package kustomize builds the kustomizations of a repository in process, as `kubectl kustomize` would.
//
// Kustomize itself never sees a path that a user wrote. Each kustomization and each file that it names is first read
// through the repository's Tree, and staged in memory under a made-up name. What is remote, outside the repository or
// a plugin is left out with a note. So a build cannot download, execute, or read anything else.
package kustomize

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/api/resmap"
	"sigs.k8s.io/kustomize/kyaml/openapi"
	kyaml "sigs.k8s.io/kustomize/kyaml/yaml"

	"telltale/internal/model/resource"
	"telltale/internal/source/manifest"
	"telltale/internal/source/repo"
)

// Builder builds the kustomizations of one tree, and reads each file once. Only one goroutine may use it.
type Builder struct {
	tree *repo.Tree
	// namespace is that of a chart's release when its kustomization names none.
	namespace string
	docs      map[string][]*manifest.Doc
	built     map[string]manifest.Output
	running   []string // the folders of the builds in progress
}

// NewBuilder returns a builder that has read nothing.
func NewBuilder(t *repo.Tree, namespace string) *Builder {
	return &Builder{tree: t, namespace: namespace, docs: map[string][]*manifest.Doc{}, built: map[string]manifest.Output{}}
}

// Docs returns the documents of a file. Every build that has the file shares them.
func (b *Builder) Docs(name string) ([]*manifest.Doc, error) {
	docs, known := b.docs[name]
	if !known {
		var err error
		if docs, err = manifest.Read(b.tree, name); err != nil {
			return nil, err
		}
		b.docs[name] = docs
	}
	return docs, nil
}

// Build builds the kustomization in a folder, given by its real name.
func (b *Builder) Build(dir string) manifest.Output {
	out, known := b.built[dir]
	if known {
		return out
	}
	b.running = append(b.running, dir)
	defer func() { b.running = b.running[:len(b.running)-1] }()
	out = b.build(func(s *staging) (*Kustomization, []*manifest.Doc) { return s.read(dir), nil })
	b.built[dir] = out
	return out
}

// Apply puts the documents of an output through a kustomization that is written elsewhere than in a kustomization file.
func (b *Builder) Apply(to manifest.Output, overlay Kustomization) manifest.Output {
	return b.build(func(s *staging) (*Kustomization, []*manifest.Doc) {
		s.out.Inherit(to)
		return &overlay, to.Docs
	})
}

// rigour is how much of one kustomization an attempt keeps.
type rigour int

// The zero rigour builds it as it is written.
const (
	// lenient skips a patch that finds nothing to apply to.
	lenient rigour = iota + 1
	// bare also does without JSON patches and whatever copies values between objects.
	bare
)

// concessions are what earlier attempts at a build have shown must be done otherwise.
type concessions struct {
	rigour map[string]rigour // by folder
	// wholeCRDs is set once a patch has needed the schema of a CRD. Schemas take most of the time, and are otherwise cut out.
	wholeCRDs bool
	// errors are those of the attempts. A var that one of them names is left out.
	errors string
}

// build tries again after a failure, with less of the kustomization that failed, so that the rest is still checked.
func (b *Builder) build(start func(*staging) (*Kustomization, []*manifest.Doc)) manifest.Output {
	const mostAttempts = 8
	c := &concessions{rigour: map[string]rigour{}}
	var first *failure
	for attempt := 1; ; attempt++ {
		s := b.newStaging(c)
		top, docs := start(s)
		if top == nil {
			return s.out
		}
		s.generators = []named{{spot: top.spot("")}}
		dir, _ := s.stage(top, docs, nil)
		err := s.run(dir)
		if err != nil && s.shortened && strings.Contains(err.Error(), "openAPIV3Schema") {
			c.wholeCRDs = true
			continue
		}
		if err != nil {
			f := s.explain(err, top)
			first = cmp.Or(first, f)
			c.errors += err.Error()
			if c.rigour[f.dir] = max(c.rigour[f.dir], s.used[f.dir]) + 1; c.rigour[f.dir] <= bare && attempt < mostAttempts {
				continue
			}
		}
		switch {
		case first == nil:
		case !s.out.Incomplete:
			s.out.Fail(first.at, "Kustomize cannot build this: "+first.message, "correct what Kustomize names")
		case err != nil: // what is missing has had its finding, and may well be the cause
			s.out.Note(first.at, "nothing of this kustomization is checked: "+first.message, manifest.RenderIt)
		}
		return s.out
	}
}

// run builds what has been staged, and adds the documents to the output.
func (s *staging) run(dir string) error {
	var built resmap.ResMap
	err := manifest.Quietly(func() (err error) {
		if s.hasSchema {
			openapi.ResetOpenAPI()
			defer openapi.ResetOpenAPI()
		}
		built, err = krusty.MakeKustomizer(krusty.MakeDefaultOptions()).Run(s.fs, dir)
		return err
	})
	if err != nil {
		return err
	}
	docs, err := s.collect(built)
	s.out.Docs = append(s.out.Docs, docs...)
	return err
}

func (s *staging) collect(built resmap.ResMap) (docs []*manifest.Doc, err error) {
	for _, r := range built.Resources() {
		var from *input
		if mark, err := r.Pipe(kyaml.Clear(markKey)); err == nil && mark != nil {
			if i, err := strconv.Atoi(mark.YNode().Value); err == nil && i >= 0 && i < len(s.inputs) {
				from = s.inputs[i]
			}
		}
		if from != nil && from.shortened {
			docs = append(docs, from.doc)
			continue
		}
		text, err := r.MarshalJSON()
		if from != nil && from.reportRepeats(&s.out, err != nil) && err != nil {
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("%s %s: %w", r.GetKind(), r.GetName(), err)
		}
		if from == nil {
			docs = append(docs, s.generated(string(text), r.GetName()))
		} else {
			docs = append(docs, from.result(string(text)))
		}
	}
	return docs, nil
}

// generated returns a document that no file has, blamed on the generator that it is named after.
func (s *staging) generated(text, name string) *manifest.Doc {
	by := s.generators[0]
	for _, g := range s.generators {
		if strings.Contains(name, g.name) && len(g.name) >= len(by.name) {
			by = g
		}
	}
	d := &manifest.Doc{Text: text, Blame: func(string, bool) resource.Spot { return by.spot() }}
	if slices.Contains(s.unsureOf, by.name) {
		d.Doubt = "a file of " + by.name + " is not in the repository"
	}
	return d
}

var stagedName = regexp.MustCompile(`(/staged-\d+/|\.\./|/)?staged-(\d+)`)

// failure is an error of Kustomize's in the user's terms.
type failure struct {
	message string
	at      resource.Spot
	dir     string // of the kustomization that failed
}

var recursedInto = regexp.MustCompile(`accumulation of path '(/staged-\d+)': `)

// explain cuts an error down to its cause, with the user's names for files, and finds the spot that it is about.
func (s *staging) explain(err error, top *Kustomization) *failure {
	message, failed := err.Error(), top
	for _, found := range recursedInto.FindAllStringSubmatchIndex(err.Error(), -1) {
		message, failed = err.Error()[found[1]:], cmp.Or(s.sources[err.Error()[found[2]:found[3]]], failed)
	}
	at := failed.Blame("", false)
	message = stagedName.ReplaceAllStringFunc(message, func(name string) string {
		i, _ := strconv.Atoi(stagedName.FindStringSubmatch(name)[2]) // it is digits
		if i >= len(s.staged) {
			return name
		}
		at = s.staged[i].spot()
		return s.staged[i].name
	})
	if i := slices.IndexFunc(s.patches, func(p patch) bool { return p.namedIn(message) }); i >= 0 {
		at = s.patches[i].Blame("metadata.name", false)
	}
	return &failure{strings.Join(strings.Fields(message), " "), at, failed.Dir}
}
