package verdict

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"

	"telltale/internal/base/lists"
	"telltale/internal/envoy/compiled"
)

// matched are the chains whose filter_chain_match Envoy reads.
func matched(l *listenerv3.Listener) []*listenerv3.FilterChain {
	if l.GetFilterChainMatcher() != nil {
		return nil
	}
	return l.GetFilterChains()
}

func matchPath(i int) string { return compiled.Index("filter_chains", i) + ".filter_chain_match" }

func chainMatches(w *walk, l *listenerv3.Listener) {
	for i, chain := range l.GetFilterChains() {
		if m := chain.GetFilterChainMatch(); m.GetAddressSuffix() != "" || m.GetSuffixLen() != nil {
			w.reject(matchPath(i), "Envoy does not implement address_suffix and suffix_len").fix("use prefix_ranges")
		}
	}
	for i, chain := range matched(l) {
		for j, name := range chain.GetFilterChainMatch().GetServerNames() {
			if strings.Contains(name, "*") && !strings.HasPrefix(name, "*.") {
				w.reject(matchPath(i)+"."+compiled.Index("server_names", j), "the server name %q has a * that is not a leading *.", name).
					fix("write *.example.com, or leave server_names out to match every name")
			}
		}
	}
}

func chainNames(w *walk, l *listenerv3.Listener) {
	if l.GetFilterChainMatcher() == nil {
		return
	}
	for i, chain := range l.GetFilterChains() {
		if chain.GetName() == "" {
			w.reject(compiled.Index("filter_chains", i), "a listener with filter_chain_matcher needs a name on every chain").
				with("filter_chain_matcher").fix("name the chain")
		}
	}
	distinct(w, "filter_chains", l.GetFilterChains(), (*listenerv3.FilterChain).GetName)
}

// Envoy files a chain under every combination of the entries of its match's lists, and refuses to file two under one.
// Chains are grouped by what is single or most telling, and only then compared in pairs.
type chainGroup struct {
	port       uint32
	source     listenerv3.FilterChainMatch_ConnectionSourceType
	transport  string
	serverName string
	address    string
}

func ambiguousChains(w *walk, l *listenerv3.Listener) {
	chains := matched(l)
	if len(chains) == 1 && chains[0].GetFilterChainMatch() == nil {
		return
	}
	groups := make(map[chainGroup][]int, len(chains))
	lists := make([][4][]string, len(chains))
	for i, chain := range chains {
		m := chain.GetFilterChainMatch()
		lists[i] = [...][]string{
			m.GetApplicationProtocols(), ranges(m.GetDirectSourcePrefixRanges()), ranges(m.GetSourcePrefixRanges()),
			ports(m.GetSourcePorts()),
		}
		rival := -1
		if slices.ContainsFunc(lists[i][:], repeats) {
			rival = i
		}
		for _, name := range orAny(m.GetServerNames()) {
			name = strings.ToLower(strings.TrimPrefix(name, "*"))
			for _, address := range orAny(ranges(m.GetPrefixRanges())) {
				group := chainGroup{m.GetDestinationPort().GetValue(), m.GetSourceType(), m.GetTransportProtocol(), name, address}
				if k := slices.IndexFunc(groups[group], func(j int) bool { return overlap(lists[i], lists[j]) }); k >= 0 {
					rival = groups[group][k]
				}
				groups[group] = append(groups[group], i)
			}
		}
		switch {
		case rival == i:
			w.reject(matchPath(i), "the match of filter chain %s lists a value twice", chainName(chains, i)).
				fix("list it once; MERGE appends to lists")
		case rival >= 0:
			w.reject(matchPath(i), "filter chains %s and %s of listener %q match the same connections",
				chainName(chains, rival), chainName(chains, i), l.GetName()).
				with(matchPath(rival)).fix("make the matches differ, or change the existing chain with MERGE")
		}
	}
}

func chainName(chains []*listenerv3.FilterChain, i int) string {
	if name := chains[i].GetName(); name != "" {
		return strconv.Quote(name)
	}
	return "#" + strconv.Itoa(i)
}

var anything = []string{""}

func orAny(list []string) []string {
	if len(list) == 0 {
		return anything
	}
	return list
}

func repeats(list []string) bool {
	return len(list) > 1 && len(lists.Distinct(list)) < len(list)
}

func overlap(a, b [4][]string) bool {
	for i := range a {
		if !slices.ContainsFunc(orAny(a[i]), func(s string) bool { return slices.Contains(orAny(b[i]), s) }) {
			return false
		}
	}
	return true
}

func ranges(list []*corev3.CidrRange) []string {
	var texts []string
	for _, r := range list {
		text := fmt.Sprint(r.GetAddressPrefix(), "/", r.GetPrefixLen().GetValue())
		if ip, ok := parseIP(r.GetAddressPrefix()); ok {
			text = netip.PrefixFrom(ip, min(int(r.GetPrefixLen().GetValue()), ip.BitLen())).Masked().String()
		}
		texts = append(texts, text)
	}
	return texts
}

func ports(list []uint32) []string {
	var texts []string
	for _, port := range list {
		texts = append(texts, strconv.Itoa(int(port)))
	}
	return texts
}
