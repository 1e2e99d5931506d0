package graph

import (
	"slices"
	"strings"

	"telltale/internal/base/finding"
)

// Filter chooses chains. The zero value takes all.
type Filter struct {
	Namespaces []string
	// Search holds words that must each be in a name, host, detail or policy of the chain, in any case.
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
		if !filter.takes(chain, l) {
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

func (f Filter) takes(chain Chain, l links) bool {
	wanted := func(namespace string) bool { return slices.Contains(f.Namespaces, namespace) }
	if f.Broken && chain.Broken == 0 || len(f.Namespaces) > 0 && !slices.ContainsFunc(chain.Namespaces, wanted) {
		return false
	}
	var words []string
	for _, id := range chain.Nodes {
		n := l.nodes[id]
		words = append(words, slices.Concat([]string{n.Name, n.Host, n.Namespace}, n.Details, n.Proxies, n.Policies)...)
		for _, rule := range n.Rules {
			words = append(words, rule.Match)
		}
	}
	text := strings.ToLower(strings.Join(words, " "))
	return !slices.ContainsFunc(strings.Fields(strings.ToLower(f.Search)), func(word string) bool { return !strings.Contains(text, word) })
}
