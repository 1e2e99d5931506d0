package istiod

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"telltale/test/testbed"
)

// knownDifference is a case of docs/differences.md that generated meshes run into. The grammar avoids the other cases.
type knownDifference struct {
	name     string // The words with which the page starts the case.
	explains func(istiod, telltale config, d difference) bool
}

var knownDifferences = []knownDifference{
	{"Routes or servers that come to the same chain match", inListenerWithEqualChains},
	{"Through an HTTP proxy port, a VirtualService's host", isNameWithoutPort},
	{"Without capture or under a `bind`, a port that a sniffed service shares", onSharedLoopbackPort},
}

// explain compares two configs. It returns the differences that are not known, and the names of the known ones that it met.
func explain(istiod, telltale config) (unexplained []difference, known []string) {
	for _, d := range compare(istiod, telltale) {
		if i := slices.IndexFunc(knownDifferences, func(k knownDifference) bool { return k.explains(istiod, telltale, d) }); i >= 0 {
			known = append(known, knownDifferences[i].name)
		} else {
			unexplained = append(unexplained, d)
		}
	}
	return unexplained, known
}

// inListenerWithEqualChains explains a second chain that istiod sends for one match, and that chain's route table.
// Envoy refuses such a listener.
func inListenerWithEqualChains(istiod, _ config, d difference) bool {
	for name, listener := range byKey(istiod["listeners"], "name") {
		for match, chain := range byKey(field(listener, "filterChains"), "filterChainMatch") {
			if !repeatedName.MatchString(match) {
				continue
			}
			if d.path == "listeners["+name+"].filterChains["+match+"]" && d.telltale == nil {
				return true
			}
			if strings.HasPrefix(d.path, "routes["+routeTableOf(chain)+"].") {
				return true
			}
		}
	}
	return false
}

var (
	repeatedName     = regexp.MustCompile(` #\d+$`)
	loopbackPortPath = regexp.MustCompile(`^(?:listeners\[127\.[\d.]+_(\d+)\]\.|routes\[(?:[^]]+:)?(\d+)\]$)`)
	// The grammar's Sidecars have their HTTP proxy on port 3128.
	proxiedPort80 = regexp.MustCompile(`^routes\[(http_proxy|3128)\]\.virtualHosts\[[^]]+:80\](\.domains\[[^]:]+\])?$`)
)

// isNameWithoutPort explains a name with no port that only telltale serves through an HTTP proxy port.
func isNameWithoutPort(_, _ config, d difference) bool {
	hasPort := func(domain any) bool { return strings.Contains(text(domain), ":") }
	return d.istiod == nil && proxiedPort80.MatchString(d.path) && !slices.ContainsFunc(list(field(d.telltale, "domains")), hasPort)
}

// onSharedLoopbackPort explains the listener and the route tables of a port on which several services have one loopback
// address, if either side has given that port to one sniffed service.
func onSharedLoopbackPort(istiod, telltale config, d difference) bool {
	parts := loopbackPortPath.FindStringSubmatch(d.path)
	if parts == nil {
		return false
	}
	port, services, sniffed := parts[1]+parts[2], 0, false
	for name := range byKey(istiod["clusters"], "name") {
		if strings.HasPrefix(name, "outbound|"+port+"||") {
			services++
		}
	}
	for _, listener := range slices.Concat(list(istiod["listeners"]), list(telltale["listeners"])) {
		if name := text(field(listener, "name")); strings.HasPrefix(name, "127.") && strings.HasSuffix(name, "_"+port) {
			sniffed = sniffed || slices.ContainsFunc(list(field(listener, "filterChains")), func(chain any) bool {
				return strings.Contains(routeTableOf(chain), ":")
			})
		}
	}
	return services > 1 && sniffed
}

// routeTableOf returns the name of the table that routes a filter chain's requests, or "".
func routeTableOf(chain any) string {
	filters := field(chain, "filters")
	last := entry(filters, max(0, len(list(filters))-1))
	return text(field(last, "typedConfig", "rds", "routeConfigName"))
}

func TestEachKnownDifferenceIsDocumented(t *testing.T) {
	page, err := os.ReadFile(filepath.Join(testbed.Repo(t), "docs", "differences.md"))
	testbed.Must(t, err)
	for _, known := range knownDifferences {
		if !strings.Contains(string(page), known.name) {
			t.Errorf("docs/differences.md has no case that starts with %q", known.name)
		}
	}
}
