// Package finding is the one type in which telltale reports a problem, the
// catalogue of its codes, and the writers for each output format.
//
// Stages name the object and field to blame. Files and lines are filled in
// last (resource.Locate), so moving a line changes nothing that is compiled.
package finding

import (
	"cmp"
	"fmt"
	"regexp"
)

// Ref names an object. A cluster-scoped object has an empty namespace.
type Ref struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

func (r Ref) String() string {
	if r.Namespace == "" {
		return r.Kind + " " + r.Name
	}
	return r.Kind + " " + r.Namespace + "/" + r.Name
}

// Compare orders by kind, namespace and name.
func (r Ref) Compare(o Ref) int {
	return cmp.Or(cmp.Compare(r.Kind, o.Kind), cmp.Compare(r.Namespace, o.Namespace), cmp.Compare(r.Name, o.Name))
}

// At names a field of the object, as in At("spec.http[%d]", i).
func (r Ref) At(format string, args ...any) Origin {
	return Origin{r, fmt.Sprintf(format, args...)}
}

// AtName is the place to blame for the object as a whole.
func (r Ref) AtName() Origin { return r.At("metadata.name") }

// Origin is a field of an object, such as spec.http[0].route[1].weight.
// Fields have their JSON names; a map key that is not a plain word is written ["like.this"].
type Origin struct {
	Object Ref    `json:"resource"`
	Field  string `json:"field,omitempty"`
}

// At names something inside the field, as in At(".route[%d]", j).
func (o Origin) At(format string, args ...any) Origin {
	return Origin{o.Object, o.Field + fmt.Sprintf(format, args...)}
}

var plainWord = regexp.MustCompile(`^[\w-]+$`)

// Key names an entry of the map in the field.
func (o Origin) Key(key string) Origin {
	if plainWord.MatchString(key) {
		return o.At(".%s", key)
	}
	return o.At("[%q]", key)
}

// Stdin is the File of what was read from standard input.
const Stdin = "<stdin>"

// Position is a place in a file. Lines and columns start at 1; 0 is unknown.
type Position struct {
	File   string `json:"file"`
	Line   int    `json:"line"`
	Column int    `json:"column"`
}

func (p Position) String() string {
	if p.Line == 0 {
		return p.File
	}
	return fmt.Sprintf("%s:%d:%d", p.File, p.Line, p.Column)
}

// Severity says how sure and how bad a finding is.
type Severity string

// The severities, worst first.
const (
	Error   Severity = "error"
	Warning Severity = "warning"
	Info    Severity = "info"
)

// Finding is one problem, reported once for its cause.
type Finding struct {
	Code      Code     `json:"code"`
	IstioCode string   `json:"istioCode,omitempty"`
	Severity  Severity `json:"severity"`
	Origin
	Position
	Message string    `json:"message"`
	Fix     string    `json:"fix"`
	Notes   []string  `json:"notes,omitempty"`
	Related []Related `json:"related"`
	// Targets are the deployments that have the problem. They are left out where the input is one set of plain files.
	Targets []string `json:"targets,omitempty"`

	Variant Variant `json:"-"`
	// Excerpt is the line at Position, if it may be shown.
	Excerpt Excerpt `json:"-"`
	// Pinned is set by the loader, whose positions say more than a field can. Locate leaves those alone.
	Pinned bool `json:"-"`
}

// Excerpt is a line of source, cut round the part to blame.
type Excerpt struct{ Before, Blamed, After string }

// Related is the other end of a broken reference, or a competing object.
type Related struct {
	Origin
	Position
	Message string `json:"message"`
}

// New returns a finding with the catalogue's severity and Istio code.
func New(code Code, at Origin, message, fix string) Finding {
	entry, _ := Lookup(code)
	return Finding{
		Code: code, IstioCode: entry.IstioCode, Severity: entry.Severity,
		Origin: at, Message: message, Fix: fix, Related: []Related{},
	}
}
