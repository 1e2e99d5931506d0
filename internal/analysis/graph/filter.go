package graph

import (
	"slices"
	"strings"

	"telltale/internal/base/finding"
)

// Filter chooses chains. The zero value takes all.
type Filter struct {
	Namespaces []string
	// Search holds words that must each be somewhere in what is drawn of the chain, in any case.
	Search string
	Broken bool
}

// Only returns the chains that pass the filter, with their parts. The findings stay whole, since parts name them by index.
func (g *Graph) Only(filter Filter) *Graph {
	if len(filter.Namespaces) == 0 && filter.Search == "" && !filter.Broken {
		return g
	}
	only := &Graph{Version: g.Version, Chains: []Chain{}, Findings: append([]finding.Finding{}, g.Findings...)}
	l, kept := g.links(), map[string]bool{}
	for _, chain := range g.Chains {
		if !g.passes(chain, filter, l) {
			continue
		}
		only.Chains = append(only.Chains, chain)
		for _, id := range chain.Nodes {
			kept[id] = true
			for _, policy := range l.nodes[id].Policies {
				kept[policy] = true
			}
		}
	}
	only.Nodes = slices.DeleteFunc(slices.Clone(g.Nodes), func(n *Node) bool { return !kept[n.ID] })
	only.Edges = slices.DeleteFunc(slices.Clone(g.Edges), func(e *Edge) bool { return !kept[e.From] || !kept[e.To] })
	only.Policies = slices.DeleteFunc(slices.Clone(g.Policies), func(p *Policy) bool { return !kept[p.ID] })
	return only
}

// HasNamespace reports whether some chain is in the namespace.
func (g *Graph) HasNamespace(namespace string) bool {
	return slices.ContainsFunc(g.Chains, func(chain Chain) bool { return slices.Contains(chain.Namespaces, namespace) })
}

func (g *Graph) passes(chain Chain, filter Filter, l links) bool {
	wanted := func(namespace string) bool { return slices.Contains(filter.Namespaces, namespace) }
	elsewhere := len(filter.Namespaces) > 0 && !slices.ContainsFunc(chain.Namespaces, wanted)
	if elsewhere || filter.Broken && chain.Broken == 0 {
		return false
	}
	text := strings.ToLower(strings.Join(g.textOf(chain, l), " "))
	absent := func(word string) bool { return !strings.Contains(text, word) }
	return !slices.ContainsFunc(strings.Fields(strings.ToLower(filter.Search)), absent)
}

// textOf returns all that is written on a chain's boxes, edges and policies, with the findings about them.
func (g *Graph) textOf(chain Chain, l links) (text []string) {
	add := func(part Written, words ...string) {
		text = append(text, words...)
		for _, i := range part.Findings {
			text = append(text, cite(g.Findings[i])...)
		}
	}
	for _, id := range chain.Nodes {
		n := l.nodes[id]
		add(n.Written, slices.Concat([]string{n.title(), n.Namespace + "/" + n.Name, n.Host}, n.Hosts, n.Details, n.Proxies)...)
		for _, rule := range n.Rules {
			add(rule.Written, rule.Match, rule.Action)
		}
		for _, chip := range n.Chips {
			policy := l.policies[chip.Policy]
			add(policy.Written, append(policy.lines(), chip.String())...)
		}
		for _, e := range l.in[id] {
			if slices.Contains(chain.Nodes, e.From) {
				add(e.Written, e.share())
			}
		}
	}
	return text
}
