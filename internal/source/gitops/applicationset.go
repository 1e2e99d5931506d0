package gitops

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"text/template"

	"github.com/Masterminds/sprig/v3"
	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	"sigs.k8s.io/yaml"

	"telltale/internal/model/resource"
	"telltale/internal/model/resource/tree"
	"telltale/internal/source/helm"
	"telltale/internal/source/manifest"
)

// mostApplications bounds one ApplicationSet, since the generators of a matrix multiply.
const mostApplications = 2000

type applicationSetSpec struct {
	GoTemplate    bool
	Generators    []json.RawMessage
	TemplatePatch string
}

// parameters are what a generator gives the template. They are nested as a Go template reads them.
type parameters = map[string]any

// applicationSet is an ApplicationSet while its Applications are made.
type applicationSet struct {
	Follower
	object
	spec applicationSetSpec
	// problems has the findings of the set itself.
	problems Deployment
}

func (f Follower) applicationSet(o object) (all []Deployment) {
	s := &applicationSet{Follower: f, object: o, spec: specOf[applicationSetSpec](o.Object), problems: Deployment{Name: o.Name}}
	for i, generator := range s.spec.Generators {
		field := tree.Index("spec.generators", i)
		for _, given := range s.generate(string(generator), field) {
			if len(all) == mostApplications {
				s.unknown(field, fmt.Sprintf("it makes more than %d Applications", mostApplications))
				break
			}
			if made, err := s.instantiate(given); err != nil {
				s.unknown("spec.template", err.Error())
			} else {
				all = append(all, f.application(made)...)
			}
		}
	}
	return append(all, s.problems)
}

func (s *applicationSet) unknown(field, why string) {
	message := fmt.Sprintf("some Applications of %s are unknown: %s", s.Ref, why)
	s.problems.Note(s.at(field), message, "name their paths under targets in .telltale.yaml")
}

// instantiate returns the Application for one set of parameters. Its fields are blamed on the template.
func (s *applicationSet) instantiate(given parameters) (object, error) {
	text, err := s.fill(s.text("spec.template"), given)
	if err == nil && s.spec.TemplatePatch != "" {
		text, err = s.patch(text, given)
	}
	if err != nil {
		return object{}, err
	}
	root, _, _ := tree.Parse(text) // fill has written it
	if !root.Is(tree.Map) {
		return object{}, errors.New("it has no template")
	}
	root.Set(tree.Node{Kind: tree.String, Key: "apiVersion", Text: s.APIVersion})
	root.Set(tree.Node{Kind: tree.String, Key: "kind", Text: "Application"})
	o, err := resource.Derive(root.JSON(), s.Object, func(field string) string { return manifest.Join("spec.template", field) })
	return object{o, root}, err
}

func (s *applicationSet) patch(text string, given parameters) (string, error) {
	filled, err := s.render(s.spec.TemplatePatch, given)
	if err != nil {
		return "", err
	}
	patch, err := yaml.YAMLToJSON([]byte(filled))
	if err != nil || string(patch) == "null" {
		return text, err
	}
	patched, err := jsonpatch.MergePatch([]byte(text), patch)
	return string(patched), err
}

// fill renders each string and key of some JSON as a template.
func (s *applicationSet) fill(text string, given parameters) (string, error) {
	root, _, syntax := tree.Parse(text)
	if syntax != nil {
		return "", errors.New(syntax.Message)
	}
	var failed error
	var visit func(n *tree.Node)
	visit = func(n *tree.Node) {
		for _, part := range []*string{&n.Key, &n.Text} {
			var err error
			*part, err = s.render(*part, given)
			failed = cmp.Or(failed, err)
		}
		for i := range n.Children {
			visit(&n.Children[i])
		}
	}
	visit(root)
	return string(root.JSON()), failed
}

var placeholder = regexp.MustCompile(`\{\{\s*([^{}\s]+)\s*\}\}`)

// render fills in one text. A parameter that is not given becomes a variable, which is then reported as unknown.
func (s *applicationSet) render(text string, given parameters) (string, error) {
	if !strings.Contains(text, "{{") {
		return text, nil
	}
	if !s.spec.GoTemplate {
		flat := flatten(given)
		return placeholder.ReplaceAllStringFunc(text, func(found string) string {
			name := placeholder.FindStringSubmatch(found)[1]
			if value, ok := flat[name]; ok {
				return value
			}
			return "${" + name + "}"
		}), nil
	}
	parsed, err := template.New("template").Funcs(templateFunctions()).Parse(text)
	if err != nil {
		return "", err
	}
	var out strings.Builder
	err = parsed.Execute(&out, given)
	return strings.ReplaceAll(out.String(), "<no value>", "${parameter}"), err
}

// templateFunctions are Argo CD's: Sprig's, without those that read the environment or ask DNS, and a few more.
var templateFunctions = sync.OnceValue(func() template.FuncMap {
	functions := sprig.TxtFuncMap()
	for _, name := range []string{"env", "expandenv", "getHostByName"} {
		delete(functions, name)
	}
	maps.Copy(functions, helm.Repeatable())
	functions["normalize"] = normalize
	functions["toYaml"] = encode[any] // JSON is YAML
	return functions
})

var notInName = regexp.MustCompile(`[^a-z0-9.-]`)

// normalize makes a text fit to be the name of an object.
func normalize(text string) string {
	return strings.Trim(notInName.ReplaceAllString(strings.ToLower(text), "-"), "-.")
}

// flatten names each scalar as a plain template does, such as cluster.name and path[0].
func flatten(given parameters) map[string]string {
	flat := map[string]string{}
	var visit func(n *tree.Node, name string)
	visit = func(n *tree.Node, name string) {
		if n.Kind < tree.List {
			flat[name] = n.Text
		}
		for i := range n.Children {
			child := &n.Children[i]
			switch {
			case n.Kind == tree.Map && child.Key == "path" && n.Get("segments") != nil:
				visit(child, name)
			case n.Key == "segments":
				visit(child, tree.Index(strings.TrimSuffix(name, ".segments"), i))
			case n.Kind == tree.List:
				visit(child, fmt.Sprint(name, ".", i))
			default:
				visit(child, strings.TrimPrefix(name+"."+child.Key, "."))
			}
		}
	}
	if root, _, err := tree.Parse(encode(given)); err == nil {
		visit(root, "")
	}
	return flat
}

// overlaid returns the parameters of both, the second winning.
func overlaid(first, second parameters) parameters { return loader.MergeMaps(first, second) }

func agree(a, b parameters, keys []string) bool {
	flatA, flatB := flatten(a), flatten(b)
	return !slices.ContainsFunc(keys, func(key string) bool { return flatA[key] != flatB[key] })
}
