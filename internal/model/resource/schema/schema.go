// Package schema applies the constraints of Istio's CRDs, as the API server would.
//
// constraints.json is generated from the CRD manifest of istio.io/api (Istio
// Authors, Apache-2.0). Its CEL rules are written in Go here, since compiling them
// would take longer than a whole check. Types, enums, one-ofs and unknown fields
// are left to the decoder, so a value of the wrong type passes here.
package schema

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"

	"telltale/internal/model/resource/tree"
)

//go:generate go run ./gen

//go:embed constraints.json
var constraints []byte

// Schema is the part of OpenAPI that is applied here. A limit of 0 on a size is no limit.
type Schema struct {
	Properties map[string]*Schema `json:"properties,omitempty"`
	Items      *Schema            `json:"items,omitempty"`
	Values     *Schema            `json:"additionalProperties,omitempty"`

	Required      []string       `json:"required,omitempty"`
	Minimum       *float64       `json:"minimum,omitempty"`
	Maximum       *float64       `json:"maximum,omitempty"`
	MinLength     int            `json:"minLength,omitempty"`
	MaxLength     int            `json:"maxLength,omitempty"`
	MinItems      int            `json:"minItems,omitempty"`
	MaxItems      int            `json:"maxItems,omitempty"`
	MinProperties int            `json:"minProperties,omitempty"`
	MaxProperties int            `json:"maxProperties,omitempty"`
	Pattern       *regexp.Regexp `json:"pattern,omitempty"`
	UniqueBy      []string       `json:"x-kubernetes-list-map-keys,omitempty"`
	Rules         []struct {
		Message string `json:"message"`
	} `json:"x-kubernetes-validations,omitempty"`
}

var byKind = sync.OnceValue(func() map[string]*Schema {
	var schemas map[string]*Schema
	if err := json.Unmarshal(constraints, &schemas); err != nil {
		panic(fmt.Errorf("the embedded constraints.json: %w", err))
	}
	return schemas
})

// Problem is a broken constraint.
type Problem struct {
	Node    *tree.Node
	Missing string // the member of Node that is the problem by its absence
	// Message is about the field, and follows its name.
	Message, Fix string
}

// Check returns what the API server would refuse in an object of one of Istio's kinds.
func Check(kind string, object *tree.Node) []Problem {
	var c checker
	c.value(byKind()[kind], object)
	return c.problems
}

type checker struct{ problems []Problem }

func (c *checker) refuse(n *tree.Node, message, fix string) {
	c.problems = append(c.problems, Problem{Node: n, Message: message, Fix: fix})
}

func (c *checker) need(n *tree.Node, member, message string) {
	c.problems = append(c.problems, Problem{n, member, message, "add " + member})
}

func (c *checker) value(s *Schema, n *tree.Node) {
	if s == nil || n.Kind == tree.Null {
		return
	}
	switch n.Kind {
	case tree.Number:
		c.number(s, n)
	case tree.String:
		c.size(n, utf8.RuneCountInString(n.Text), s.MinLength, s.MaxLength, "characters")
		if s.Pattern != nil && !s.Pattern.MatchString(n.Text) {
			c.refuse(n, fmt.Sprintf("cannot be %q", n.Text), "make it match "+s.Pattern.String())
		}
	case tree.List:
		c.size(n, len(n.Children), s.MinItems, s.MaxItems, "items")
		for _, key := range s.UniqueBy {
			c.unique(n, key)
		}
		for i := range n.Children {
			c.value(s.Items, &n.Children[i])
		}
	case tree.Map:
		c.mapping(s, n)
	}
	for _, rule := range s.Rules {
		rules[rule.Message](c, n)
	}
}

func (c *checker) mapping(s *Schema, n *tree.Node) {
	c.size(n, len(n.Children), s.MinProperties, s.MaxProperties, "entries")
	for _, name := range s.Required {
		if n.Get(name) == nil {
			c.need(n, name, "is required")
		}
	}
	for i := range n.Children {
		c.value(s.Values, &n.Children[i])
		c.value(s.Properties[n.Children[i].Key], &n.Children[i])
	}
}

func (c *checker) number(s *Schema, n *tree.Node) {
	value, _ := strconv.ParseFloat(n.Text, 64) // a Number always parses
	show := func(limit float64) string { return strconv.FormatFloat(limit, 'f', -1, 64) }
	if s.Minimum != nil && value < *s.Minimum {
		c.refuse(n, "cannot be "+n.Text, "use "+show(*s.Minimum)+" or more")
	}
	if s.Maximum != nil && value > *s.Maximum {
		c.refuse(n, "cannot be "+n.Text, "use "+show(*s.Maximum)+" or less")
	}
}

func (c *checker) size(n *tree.Node, size, least, most int, unit string) {
	switch {
	case size == 0 && least > 0:
		c.refuse(n, "cannot be empty", "fill it in, or remove it")
	case size < least:
		c.refuse(n, fmt.Sprintf("has only %d %s", size, unit), fmt.Sprintf("give it at least %d", least))
	case most > 0 && size > most:
		c.refuse(n, fmt.Sprintf("has %d %s", size, unit), fmt.Sprintf("give it at most %d", most))
	}
}

func (c *checker) unique(list *tree.Node, key string) {
	seen := map[string]bool{}
	for i := range list.Children {
		if value := list.Children[i].Get(key); value != nil {
			if seen[value.Text] {
				c.refuse(value, fmt.Sprintf("%q is used twice in %s", value.Text, list.Key), "give each item its own "+key)
			}
			seen[value.Text] = true
		}
	}
}

// exclusive refuses a member of one group beside a member of another.
func exclusive(groups ...string) rule {
	return func(c *checker, n *tree.Node) {
		first := ""
		for _, group := range groups {
			names := strings.Fields(group)
			i := slices.IndexFunc(names, func(name string) bool { return n.Get(name) != nil })
			if i >= 0 && first != "" {
				c.refuse(n.Get(names[i]), "cannot be set together with "+first, "keep one of them")
			} else if i >= 0 {
				first = names[i]
			}
		}
	}
}
