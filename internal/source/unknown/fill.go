package unknown

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"regexp"
	"slices"
	"strings"

	"telltale/internal/base/finding"
	"telltale/internal/model/resource"
	"telltale/internal/model/resource/tree"
)

// A variable below one of these keys is most likely a shell's or a script's, or has no bearing on the mesh.
var ignoredKeys = strings.Fields(`annotations args binaryData command data env envFrom image inlineCode inlineString inline_code
	inline_string lifecycle livenessProbe readinessProbe startupProbe status stringData volumeMounts volumes directResponse`)

// Below these keys any text is valid, and may be meant as it is written. A variable there is noted, and stays.
var literalKeys = strings.Fields(`headers match notPaths notValues patch paths pluginConfig regex rewrite values`)

var portKeys = strings.Fields(`containerPort nodePort number port targetPort`)

// Fill puts a placeholder for each variable that an object still has, so that the rest of the object can be checked.
// It records the placeholders in s, and returns a note for each variable. The object is nil if nothing makes it valid.
func (s *Set) Fill(o *resource.Object) (*resource.Object, []finding.Finding) {
	mayHaveOne := bytes.ContainsAny(o.JSON, "$<") || bytes.Contains(o.JSON, []byte("__"))
	if o.Kind == "CustomResourceDefinition" || !mayHaveOne {
		return o, nil
	}
	root, _, err := tree.Parse(string(o.JSON))
	if err != nil {
		return o, nil
	}
	s.Add(Set{})
	f := &filler{set: s, original: o, root: root, pattern: braced, written: map[*tree.Node]string{}}
	switch {
	case o.Invalid:
		f.pattern = anyForm
	case o.Spec != nil:
		f.pattern = bracketed
	case strings.HasPrefix(o.APIVersion, "install.istio.io/"): // it is validated only later, as the objects that it makes
		f.pattern = bracketedOrWhole
	}
	f.unfoldMeshConfig()
	f.visit(root, "", replaced)
	if !f.changed && (!o.Invalid || len(f.written) == 0) {
		return o, f.notes
	}
	filled := f.makeValid()
	f.recordDoubts(filled)
	return filled, f.notes
}

// treatment is what becomes of the variables in a field.
type treatment int

const (
	replaced treatment = iota
	noted
	ignored
)

type filler struct {
	set      *Set
	original *resource.Object
	root     *tree.Node
	mesh     *tree.Node // the mesh config, which is text in the object and a mapping in root
	pattern  *regexp.Regexp

	written map[*tree.Node]string // the first variable of each scalar that has one
	changed bool
	fields  []string // those that hold a placeholder
	guessed string   // a variable for which some valid value had to be taken
	notes   []finding.Finding
}

func (f *filler) unfoldMeshConfig() {
	n := f.root.Get("data", "mesh")
	if f.original.Kind != resource.ConfigMap || !n.Is(tree.String) || !strings.HasPrefix(f.original.Name, "istio") {
		return
	}
	if config, _, err := tree.Parse(Parenthesize(n.Text)); err == nil && config.Kind == tree.Map {
		n.Kind, n.Children, n.Text, f.mesh = tree.Map, config.Children, "", n
	}
}

func (f *filler) visit(n *tree.Node, field string, how treatment) {
	switch {
	case n == f.mesh:
		how = replaced
	case slices.Contains(ignoredKeys, n.Key):
		how = ignored
	case slices.Contains(literalKeys, n.Key) && f.original.Spec != nil:
		how = max(how, noted)
	}
	for i := range n.Children {
		f.visit(&n.Children[i], n.PathTo(field, &n.Children[i]), how)
	}
	if n.Kind != tree.String || !f.pattern.MatchString(n.Text) {
		return
	}
	f.written[n] = f.pattern.FindString(n.Text)
	switch how {
	case noted:
		for _, expression := range braced.FindAllString(n.Text, -1) {
			f.record(expression, expression, field)
		}
	case replaced:
		f.replace(n, field)
	}
}

func (f *filler) replace(n *tree.Node, field string) {
	isPort := slices.Contains(portKeys, n.Key) && f.written[n] == n.Text
	f.changed = true
	n.Text = f.pattern.ReplaceAllStringFunc(n.Text, func(expression string) string {
		if byDefault := evaluate(expression, nil); byDefault != expression {
			return byDefault
		}
		placeholder := wordFor(expression)
		if isPort {
			placeholder = numberFor(expression)
		}
		f.fields = append(f.fields, field)
		f.record(placeholder, expression, field)
		return placeholder
	})
	if isPort {
		n.Kind = kindOf(n.Text)
	}
}

// kindOf returns the type that a text would have if it were written without quotes.
func kindOf(text string) tree.Kind {
	if n, _, err := tree.Parse(text); err == nil && (n.Kind == tree.Number || n.Kind == tree.Bool) && n.Text == text {
		return n.Kind
	}
	return tree.String
}

var notInLabel = regexp.MustCompile(`[^a-z0-9]+`)

// wordFor returns a DNS label. A variable has the same placeholder everywhere, so references that use it still agree.
func wordFor(expression string) string {
	return strings.TrimRight(notInLabel.ReplaceAllString("unknown-"+strings.ToLower(nameIn(expression)), "-"), "-")
}

// numberFor returns a port that is seldom used.
func numberFor(expression string) string {
	return fmt.Sprint(61001 + crc32.ChecksumIEEE([]byte(nameIn(expression)))%4000)
}

func (f *filler) record(placeholder, expression, field string) {
	f.set.Placeholders[placeholder] = expression
	f.note(expression, field)
}

func (f *filler) note(expression, field string) {
	concernsMesh := f.original.Spec != nil || strings.Contains(f.original.APIVersion, "istio.io/")
	if name := nameIn(expression); concernsMesh && name != Withheld {
		message := fmt.Sprintf("the variable %s has no value here, so what depends on it is not checked", name)
		f.notes = append(f.notes, Note(f.original.Source.Find(field, false), message, SetIt))
	}
}

// makeValid tries values of other types in each field that is refused and had a variable, and at last removes the field.
func (f *filler) makeValid() *resource.Object {
	tried := map[*tree.Node]int{}
	for {
		o := f.read()
		if o == nil {
			return nil
		}
		progress := false
		for _, refusal := range o.Findings {
			n, rest := f.root.Find(refusal.Field)
			if refusal.Code != finding.InvalidResource || rest != "" {
				continue
			}
			if expression := f.written[n]; expression != "" && n.Kind != tree.Null {
				f.tryNext(n, refusal.Field, tried[n])
				tried[n]++
				progress = true
			} else if len(tried) > 0 && !f.refusedAnyway(refusal) {
				return nil // the value that was taken does not suit the fields round it
			}
		}
		if !progress {
			return o
		}
	}
}

func (f *filler) refusedAnyway(refusal finding.Finding) bool {
	return slices.ContainsFunc(f.original.Findings, func(other finding.Finding) bool { return other.Field == refusal.Field })
}

// tryNext gives a field the candidate that follows those that were tried.
func (f *filler) tryNext(n *tree.Node, field string, tried int) {
	expression := f.written[n]
	if byDefault := evaluate(expression, nil); tried == 0 && byDefault != expression {
		n.Kind, n.Text = kindOf(byDefault), byDefault
		return
	}
	candidates := []string{numberFor(expression), "1", "1s", "true", "192.0.2.1", "unknown", "https://unknown.example"}
	if n.Kind, n.Text = tree.Null, ""; tried < len(candidates) {
		n.Kind, n.Text = kindOf(candidates[tried]), candidates[tried]
	}
	f.note(expression, field)
	if tried == 0 {
		f.set.Placeholders[n.Text] = expression
	} else if n.Text != "1" && n.Text != "1s" { // no finding turns on the size of a count or a timeout
		f.guessed = expression
	}
}

func (f *filler) read() *resource.Object {
	if f.mesh != nil {
		unfolded := *f.mesh
		*f.mesh = tree.Node{Kind: tree.String, Key: unfolded.Key, Text: string(unfolded.JSON())}
		defer func() { *f.mesh = unfolded }()
	}
	o, err := resource.Derive(f.root.JSON(), f.original, func(field string) string { return field })
	if err != nil {
		return nil
	}
	for _, about := range f.original.Findings {
		if about.Field == "" { // it is about the text, such as a repeated key, which JSON does not keep
			about.Object = o.Ref
			o.Findings, o.Invalid = append(o.Findings, about), o.Invalid || about.Code == finding.InvalidResource
		}
	}
	return o
}

// recordDoubts marks what else the variables may bear on: other objects may refer to this one by what is unknown.
func (f *filler) recordDoubts(filled *resource.Object) {
	switch o := f.original; {
	case o.Spec == nil:
	case filled == nil:
		f.set.Open(o.Namespace)
	case f.guessed != "":
		f.set.Doubt(filled.Ref, fmt.Sprintf("it depends on %s, which has no value here", f.guessed))
	case slices.Contains(f.fields, "metadata.namespace"), o.Kind == resource.Namespace && slices.Contains(f.fields, "metadata.name"):
		f.set.Open(Everywhere)
	case o.Kind == resource.Namespace && len(f.fields) > 0:
		f.set.Open(o.Name)
	case slices.Contains(f.fields, "metadata.name"), len(f.fields) > 0 && o.Kind != resource.VirtualService && o.Kind != resource.Gateway:
		f.set.Open(o.Namespace)
	}
}

// Filled returns the name that Fill gives to an object whose name or namespace has variables.
func Filled(ref finding.Ref) finding.Ref {
	ref.Namespace, ref.Name = braced.ReplaceAllStringFunc(ref.Namespace, wordFor), braced.ReplaceAllStringFunc(ref.Name, wordFor)
	return ref
}
