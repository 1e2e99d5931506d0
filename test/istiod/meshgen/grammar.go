package meshgen

import (
	"embed"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"regexp"
	"strconv"
	"sync"

	"go.yaml.in/yaml/v3"
)

//go:embed grammar/*.yaml
var grammarFiles embed.FS

// rules holds every rule of the grammar by name. The package comment explains the notation.
var rules = sync.OnceValue(func() map[string]yaml.Node {
	all := map[string]yaml.Node{}
	for _, path := range must(fs.Glob(grammarFiles, "grammar/*.yaml")) {
		if err := yaml.Unmarshal(must(grammarFiles.ReadFile(path)), &all); err != nil {
			panic(fmt.Errorf("%s: %w", path, err))
		}
	}
	return all
})

// must is for errors that can only be mistakes in the grammar.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// object is a YAML mapping.
type object = map[string]any

// variables are the values of $host and its like.
type variables map[string]string

// drawer makes all the random choices for one mesh.
type drawer struct {
	*rand.Rand
	services []service
	serial   int
}

func (d *drawer) chance(percent int) bool { return d.IntN(100) < percent }

func pick[T any](d *drawer, from ...T) T { return from[d.IntN(len(from))] }

// some returns from one to three different numbers below n, in random order.
func (d *drawer) some(n int) []int { return d.Perm(n)[:1+d.IntN(min(n, 3))] }

func (d *drawer) rule(name string, vars variables) any {
	node, found := rules()[name]
	if !found {
		panic("the grammar has no rule " + name)
	}
	return d.draw(&node, vars)
}

func (d *drawer) draw(node *yaml.Node, vars variables) any {
	switch node.Tag {
	case "!rule":
		return d.rule(node.Value, vars)
	case "!one":
		return d.draw(pick(d, node.Content...), vars)
	case "!service":
		vars = d.anyService()
	}
	switch node.Kind {
	case yaml.MappingNode:
		return d.mapping(node, vars)
	case yaml.SequenceNode:
		return d.sequence(node, vars)
	}
	scalar := *node
	scalar.Value = os.Expand(node.Value, func(name string) string { return d.variable(name, vars) })
	if scalar.Value != node.Value && node.Style == 0 {
		scalar.Tag = "" // The type follows from the new text, so that $port is a number.
	}
	var value any
	return *must(&value, scalar.Decode(&value))
}

func (d *drawer) variable(name string, vars variables) string {
	if name == "n" {
		d.serial++
		return strconv.Itoa(d.serial)
	}
	value, found := vars[name]
	if !found {
		panic("the grammar has no variable " + name)
	}
	return value
}

// chosen returns the indices of the entries to draw, for a list or a mapping of n entries.
func (d *drawer) chosen(tag string, n int) (indices []int) {
	switch tag {
	case "!some":
		return d.some(n)
	case "!many":
		for range 1 + d.IntN(3) {
			indices = append(indices, d.IntN(n))
		}
	default:
		for i := range n {
			indices = append(indices, i)
		}
	}
	return indices
}

func (d *drawer) sequence(node *yaml.Node, vars variables) []any {
	items := []any{}
	for _, i := range d.chosen(node.Tag, len(node.Content)) {
		items = append(items, d.draw(node.Content[i], vars))
	}
	return items
}

var optionalKey = regexp.MustCompile(`^(.+) (\d+)%$`)

func (d *drawer) mapping(node *yaml.Node, vars variables) object {
	fields := object{}
	for _, i := range d.chosen(node.Tag, len(node.Content)/2) {
		key := os.Expand(node.Content[2*i].Value, func(name string) string { return d.variable(name, vars) })
		if parts := optionalKey.FindStringSubmatch(key); parts != nil {
			if key = parts[1]; !d.chance(must(strconv.Atoi(parts[2]))) {
				continue
			}
		}
		if value := d.draw(node.Content[2*i+1], vars); key == "+" {
			maps.Copy(fields, value.(object))
		} else {
			fields[key] = value
		}
	}
	return fields
}
