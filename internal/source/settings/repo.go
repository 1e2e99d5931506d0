package settings

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"telltale/internal/model/resource/tree"
)

// Repo says how to read a repo. The flags fill one in too.
type Repo struct {
	// Build is false to read every file as it is.
	Build *bool `json:"build"`
	// Exclude has patterns for what is not to be looked into.
	Exclude []string `json:"exclude"`
	// Targets take the place of those that would be found.
	Targets []Target `json:"targets"`
	Inputs
}

// Inputs are what a build needs and the repo may not say.
type Inputs struct {
	// Release, Values and Set are as for `helm template`.
	Release   string    `json:"release"`
	Values    []string  `json:"values"`
	Set       []string  `json:"set"`
	Variables Variables `json:"variables"`
}

// Variables are the values of ${NAME}, by name.
type Variables map[string]string

// UnmarshalJSON also takes numbers and booleans, which people do not put in quotes.
func (v *Variables) UnmarshalJSON(text []byte) error {
	root, _, err := tree.Parse(string(text))
	if err != nil || root.Kind != tree.Map && root.Kind != tree.Null {
		return errors.New("variables must be a mapping")
	}
	*v = Variables{}
	for _, n := range root.Children {
		if n.Kind >= tree.List {
			return fmt.Errorf("the variable %s must be a string, not %s", n.Key, n.Kind)
		}
		(*v)[n.Key] = n.Text
	}
	return nil
}

// Target is some paths that are deployed together.
type Target struct {
	Name      string   `json:"name"`
	Paths     []string `json:"paths"`
	Namespace string   `json:"namespace"`
	Inputs
}

// UnmarshalJSON also takes a path by itself.
func (t *Target) UnmarshalJSON(text []byte) error {
	if bytes.HasPrefix(text, []byte(`"`)) {
		return json.Unmarshal(text, &t.Name)
	}
	type fields Target // which lacks this method
	return yaml.UnmarshalStrict(text, (*fields)(t))
}

// resolveRepo makes the paths relative to the working directory, and fills in what a target may leave out.
func (f *File) resolveRepo() error {
	f.resolveAll(f.Values)
	for i, pattern := range f.Exclude {
		if strings.Contains(pattern, "/") {
			f.Exclude[i] = "./" + f.resolve(strings.TrimPrefix(pattern, "/"))
		}
	}
	for i := range f.Targets {
		t := &f.Targets[i]
		if t.Name = cmp.Or(t.Name, strings.Join(t.Paths, ", ")); len(t.Paths) == 0 {
			t.Paths = []string{t.Name}
		}
		if t.Name == "" {
			return fmt.Errorf("targets[%d] needs a name or paths", i)
		}
		if slices.ContainsFunc(f.Targets[:i], func(other Target) bool { return other.Name == t.Name }) {
			return fmt.Errorf("two targets have the name %q", t.Name)
		}
		f.resolveAll(t.Paths)
		f.resolveAll(t.Values)
	}
	return nil
}

func (f *File) resolveAll(paths []string) {
	for i, path := range paths {
		paths[i] = f.resolve(path)
	}
}
