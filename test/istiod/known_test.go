package istiod

import (
	"encoding/json"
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
	{"`preserveHttp1HeaderCase` beside `useClientProtocol`", isHeaderCaseOfClientProtocol},
	{"Several `source.principal` conditions in one rule", isRepeatedPrincipal},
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

func isHeaderCaseOfClientProtocol(_, _ config, d difference) bool {
	return d.istiod == nil && strings.HasSuffix(d.path, ".useDownstreamProtocolConfig.httpProtocolOptions.headerKeyFormat")
}

// isRepeatedPrincipal explains a difference in a list of alternative principals that goes away once repeats are dropped.
func isRepeatedPrincipal(istiod, telltale config, d difference) bool {
	const alternatives = ".orIds.ids["
	return strings.Contains(d.path, alternatives) && !slices.ContainsFunc(
		compareValues("", withoutRepeatedPrincipals(istiod), withoutRepeatedPrincipals(telltale)),
		func(left difference) bool { return strings.Contains(left.path, alternatives) })
}

func withoutRepeatedPrincipals(value any) any {
	switch value := value.(type) {
	case map[string]any:
		copied := map[string]any{}
		for name, inner := range value {
			copied[name] = withoutRepeatedPrincipals(inner)
		}
		return copied
	case []any:
		var kept []any
		for _, item := range value {
			same := func(earlier any) bool { return compact(earlier) == compact(item) }
			if field(item, "authenticated") == nil || !slices.ContainsFunc(kept, same) {
				kept = append(kept, withoutRepeatedPrincipals(item))
			}
		}
		return kept
	}
	return value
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

func TestKnownDifferencesExplainNothingElse(t *testing.T) {
	const (
		sniffed     = `{"filters": [{"typedConfig": {"rds": {"routeConfigName": "a:80"}}}]}`
		oneService  = `"clusters": [{"name": "outbound|80||a"}]`
		twoServices = `"clusters": [{"name": "outbound|80||a"}, {"name": "outbound|80||b"}]`
	)
	listener := func(name, chains string) string {
		return `"listeners": [{"name": "` + name + `", "filterChains": [` + chains + `]}]`
	}
	table := func(name, domains string) string {
		return `"routes": [{"name": "` + name + `", "virtualHosts": [{"name": "a:80", "domains": [` + domains + `]}]}]`
	}
	principals := func(names ...string) string {
		ids := `{"authenticated": "` + strings.Join(names, `"}, {"authenticated": "`) + `"}`
		return listener("l", `{"orIds": {"ids": [`+ids+`]}}`)
	}
	for name, c := range map[string]struct {
		istiod, telltale string
		known            bool
	}{
		"a match that istiod repeats":   {listener("l", "{}, {}"), listener("l", "{}"), true},
		"a match that telltale repeats": {listener("l", "{}"), listener("l", "{}, {}"), false},
		"a bare name through a proxy":   {table("http_proxy", `"a:80"`), table("http_proxy", `"a:80", "a"`), true},
		"a bare name that is missing":   {table("http_proxy", `"a:80", "a"`), table("http_proxy", `"a:80"`), false},
		"a bare name on a plain port":   {table("80", `"a:80"`), table("80", `"a:80", "a"`), false},
		"a repeated principal":          {principals("a", "a", "b"), principals("a", "b"), true},
		"a missing principal":           {principals("a", "a", "b"), principals("a"), false},
		"a shared loopback port": {
			twoServices + "," + listener("127.0.0.1_80", sniffed), twoServices + "," + listener("127.0.0.1_80", "{}"), true,
		},
		"a loopback port of one service": {
			oneService + "," + listener("127.0.0.1_80", sniffed), oneService + "," + listener("127.0.0.1_80", "{}"), false,
		},
		"a captured port": {
			twoServices + "," + listener("10.96.0.9_80", sniffed), twoServices + "," + listener("10.96.0.9_80", "{}"), false,
		},
	} {
		var istiod, telltale config
		testbed.Must(t, json.Unmarshal([]byte("{"+c.istiod+"}"), &istiod))
		testbed.Must(t, json.Unmarshal([]byte("{"+c.telltale+"}"), &telltale))
		if unexplained, known := explain(istiod, telltale); (len(known) > 0) != c.known || (len(unexplained) > 0) == c.known {
			t.Errorf("%s: known %q, unexplained %v", name, known, unexplained)
		}
	}
}
