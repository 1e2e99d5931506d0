package manifest

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"

	"telltale/internal/base/finding"
	"telltale/internal/model/resource"
	"telltale/internal/model/resource/tree"
	"telltale/internal/source/repo"
	"telltale/internal/source/unknown"
)

// Output is the outcome of a build. A build that meets a problem reports it, and goes on with the rest.
type Output struct {
	Docs []*Doc
	// Findings are the failures, and the notes on what is unknown.
	Findings []finding.Finding
	// Incomplete is set if the real build would give more documents.
	Incomplete bool
	// Open are the namespaces that the missing documents may be in, which may include Beside.
	Open []string
	// Settings are for the missing documents.
	Settings []unknown.Setting
	// Used are the real names of the files and folders that went into it.
	Used []string
	// Tools are those that the user would build it with.
	Tools []string
}

// Beside stands for the namespaces that the documents of an output are in.
const Beside = ""

// Lack records that documents are missing, in namespaces that are not known.
func (o *Output) Lack() { o.Incomplete, o.Open = true, append(slices.Clip(o.Open), Beside) }

// Add takes in all of another output.
func (o *Output) Add(other Output) {
	o.Docs = append(slices.Clip(o.Docs), other.Docs...)
	o.Inherit(other)
}

// Inherit takes in all but the documents of an output that this one is made from.
func (o *Output) Inherit(other Output) {
	o.Findings, o.Used = slices.Concat(o.Findings, other.Findings), slices.Concat(o.Used, other.Used)
	o.Incomplete, o.Open = o.Incomplete || other.Incomplete, slices.Concat(o.Open, other.Open)
	o.Settings = slices.Concat(o.Settings, other.Settings)
	o.Tools = slices.Compact(slices.Sorted(slices.Values(slices.Concat(o.Tools, other.Tools))))
}

// Fail reports something that makes the real build fail.
func (o *Output) Fail(at resource.Spot, message, fix string) {
	f := finding.New(finding.BuildFailed, finding.Origin{}, message, fix)
	at.Pin(&f)
	o.Findings = append(slices.Clip(o.Findings), f)
	o.Lack()
}

// Note reports something that the real build would have, and this one does without.
func (o *Output) Note(at resource.Spot, message, fix string) {
	o.Findings = append(slices.Clip(o.Findings), unknown.Note(at, message, fix))
	o.Lack()
}

// Parse returns the values of a document, or nil once it has reported why not.
func (o *Output) Parse(d *Doc) *tree.Node {
	root, _, syntax := d.Parse()
	switch {
	case syntax == nil:
		return root
	case syntax.Template, strings.Contains(d.Text, "{{<"):
		o.Note(d.At(syntax.At), d.At(syntax.At).File+" is a template that some other tool fills in, so what it holds is unknown", RenderIt)
		o.Open = append(slices.Clip(o.Open), unknown.Everywhere)
	default:
		o.Fail(d.At(syntax.At), syntax.Message, syntax.Fix)
	}
	return nil
}

// DoubtAll records why any field of any document may really be different.
func (o *Output) DoubtAll(reason string) {
	o.Docs = slices.Clone(o.Docs)
	for i, d := range o.Docs {
		o.Docs[i] = d.Rewritten(d.Text)
		o.Docs[i].Doubt = reason
	}
}

// RenderIt is the fix for what cannot be built offline.
const RenderIt = "to have it checked, build it yourself and give the output as one more PATH"

var remote = regexp.MustCompile(`(?i)^(git::|[a-z0-9+]+://|[\w-]+@[\w.-]+[:/]|[\w.-]+\.(com|org|io)[:/])`)

// secret matches the name of a file that people keep out of git.
var secret = regexp.MustCompile(`(?i)(secret|credential|password)[^/]*\.\w+$`)

// Lacks reports a path that could not be read. It is written at a spot, and has that name in the tree.
// Only a path that should be in the repository is a failure.
func (o *Output) Lacks(t *repo.Tree, at resource.Spot, written, name string, err error) {
	switch isMissing := errors.Is(err, fs.ErrNotExist); {
	case remote.MatchString(written):
		o.Note(at, written+" is remote, so what it holds is unknown", RenderIt)
	case errors.Is(err, repo.ErrOutside):
		o.Note(at, written+" is outside the repository, so what it holds is unknown", "if it starts higher up, name its top with --root")
	case unknown.HasVariable(written):
		o.Note(at, written+" has a variable with no value, so what it holds is unknown", unknown.SetIt)
	case errors.Is(err, repo.ErrSubmodule), isMissing && (t.KeptElsewhere(name) || secret.MatchString(written)):
		o.Note(at, written+" is not kept in this repository, so what it holds is unknown", "generate it or check it out first")
	case isMissing:
		o.Fail(at, "there is no "+written, "correct the path, or remove it")
	default:
		o.Fail(at, fmt.Sprintf("cannot read %s: %v", written, err), "correct the path, or remove it")
	}
}

var building sync.Mutex

// Quietly runs a library's build. Kustomize and Helm keep global state, print warnings that are meant for their own
// commands, and may panic on odd input. So builds take turns, with standard error and the default log turned off.
func Quietly(build func() error) (err error) {
	building.Lock()
	defer building.Unlock()
	stderr, logged := os.Stderr, log.Writer()
	os.Stderr = nil // writes to a nil file fail, and do no harm
	log.SetOutput(io.Discard)
	defer func() {
		os.Stderr = stderr
		log.SetOutput(logged)
		if r := recover(); r != nil {
			err = fmt.Errorf("%v", r)
		}
	}()
	return build()
}
