package istiod

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"telltale/test/testbed"
)

// config is all of a proxy's resources: the output of telltale render -o json, decoded.
type config = map[string]any

// difference is a place where two configs disagree. A value is nil on the side that lacks it.
type difference struct {
	path             string
	istiod, telltale any
}

func (d difference) String() string {
	return fmt.Sprintf("%s\n    istiod:   %s\n    telltale: %s", d.path, show(d.istiod), show(d.telltale))
}

func show(value any) string {
	const longest = 400
	if value == nil {
		return "(absent)"
	}
	text := compact(value)
	if len(text) > longest {
		return text[:longest] + "..."
	}
	return text
}

func compact(value any) string {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err) // The value was decoded from JSON.
	}
	return string(text)
}

// report lists the first differences, and counts the rest.
func report(differences []difference) string {
	const most = 8
	var lines []string
	for _, d := range differences[:min(most, len(differences))] {
		lines = append(lines, d.String())
	}
	if len(differences) > most {
		lines = append(lines, fmt.Sprintf("and %d more", len(differences)-most))
	}
	return strings.Join(lines, "\n")
}

// resourceKeys gives the field that names a resource of each type.
var resourceKeys = map[string]string{
	"listeners": "name", "routes": "name", "clusters": "name", "endpoints": "clusterName", "extensions": "name",
}

// unorderedKeys has the lists inside a resource whose order means nothing to Envoy, and the field that identifies an
// entry of each. A domain is identified by its own text.
var unorderedKeys = map[string]string{
	"virtualHosts": "name", "filterChains": "filterChainMatch", "endpoints": "locality", "lbEndpoints": "endpoint",
	"queryParameters": "name", "domains": "",
}

// wasmVersion holds a resourceVersion in istiod's output, and the API server chooses those.
const wasmVersion = "ISTIO_META_WASM_PLUGIN_RESOURCE_VERSION"

// compare returns every place where two configs differ. What one side lacks altogether is one difference.
func compare(istiod, telltale config) []difference {
	return compareObjects("", istiod, telltale, resourceKeys)
}

func compareObjects(path string, istiod, telltale map[string]any, unordered map[string]string) (found []difference) {
	for _, field := range keysOf(istiod, telltale) {
		if field == wasmVersion {
			continue
		}
		at := strings.TrimPrefix(path+"."+field, ".")
		key, isUnordered := unordered[field]
		ours, theirs := telltale[field], istiod[field]
		if isUnordered && isList(theirs) && isList(ours) {
			theirEntries, ourEntries := byKey(theirs, key), byKey(ours, key)
			for _, name := range keysOf(theirEntries, ourEntries) {
				found = append(found, compareValues(at+"["+name+"]", theirEntries[name], ourEntries[name])...)
			}
		} else {
			found = append(found, compareValues(at, theirs, ours)...)
		}
	}
	return found
}

func compareValues(path string, istiod, telltale any) (found []difference) {
	theirObject, theirsIsObject := istiod.(map[string]any)
	ourObject, oursIsObject := telltale.(map[string]any)
	switch {
	case theirsIsObject && oursIsObject:
		return compareObjects(path, theirObject, ourObject, unorderedKeys)
	case isList(istiod) && isList(telltale):
		for i := range max(len(list(istiod)), len(list(telltale))) {
			found = append(found, compareValues(fmt.Sprintf("%s[%d]", path, i), entry(istiod, i), entry(telltale, i))...)
		}
		return found
	case compact(istiod) != compact(telltale):
		return []difference{{path, istiod, telltale}}
	}
	return nil
}

// isList counts an absent value as an empty list, as protobuf does.
func isList(value any) bool {
	_, ok := value.([]any)
	return ok || value == nil
}

func list(value any) []any {
	entries, _ := value.([]any)
	return entries
}

func entry(value any, i int) any {
	if entries := list(value); i < len(entries) {
		return entries[i]
	}
	return nil
}

// field follows a path of field names, and returns nil if the path leads nowhere.
func field(value any, path ...string) any {
	for _, name := range path {
		object, _ := value.(map[string]any)
		value = object[name]
	}
	return value
}

// byKey names each entry of a list by one of its fields. A name that comes again is numbered.
func byKey(value any, key string) map[string]any {
	entries, seen := map[string]any{}, map[string]int{}
	for _, item := range list(value) {
		identity := item
		if key != "" {
			identity = field(item, key)
		}
		name, isText := identity.(string)
		if !isText {
			name = compact(identity)
		}
		if seen[name]++; seen[name] > 1 {
			name = fmt.Sprintf("%s #%d", name, seen[name])
		}
		entries[name] = item
	}
	return entries
}

func keysOf(a, b map[string]any) []string {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))
	slices.Sort(keys)
	return slices.Compact(keys)
}

func TestCompareIgnoresOnlyWhatEnvoyIgnores(t *testing.T) {
	for name, c := range map[string]struct {
		istiod, telltale string
		want             []string
	}{
		"the order of resources and domains": {
			`{"routes": [{"name": "a"}, {"name": "b", "virtualHosts": [{"name": "h", "domains": ["x", "y"]}]}]}`,
			`{"routes": [{"name": "b", "virtualHosts": [{"name": "h", "domains": ["y", "x"]}]}, {"name": "a"}], "clusters": []}`,
			nil,
		},
		"the order of a virtual host's routes": {
			`{"routes": [{"name": "80", "virtualHosts": [{"name": "h", "routes": [{"name": "a"}, {"name": "b"}]}]}]}`,
			`{"routes": [{"name": "80", "virtualHosts": [{"name": "h", "routes": [{"name": "b"}, {"name": "a"}]}]}]}`,
			[]string{"routes[80].virtualHosts[h].routes[0].name", "routes[80].virtualHosts[h].routes[1].name"},
		},
		"a resource on either side alone": {
			`{"clusters": [{"name": "a", "type": "EDS"}]}`, `{"clusters": [{"name": "b", "type": "EDS"}]}`,
			[]string{"clusters[a]", "clusters[b]"},
		},
		"a resource sent twice": {
			`{"clusters": [{"name": "a"}]}`, `{"clusters": [{"name": "a"}, {"name": "a"}]}`, []string{"clusters[a #2]"},
		},
		"an empty message, a zero and a type": {
			`{"clusters": [{"name": "a", "empty": {}, "number": 1, "zero": 0}]}`, `{"clusters": [{"name": "a", "number": "1"}]}`,
			[]string{"clusters[a].empty", "clusters[a].number", "clusters[a].zero"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			var istiod, telltale config
			testbed.Must(t, json.Unmarshal([]byte(c.istiod), &istiod))
			testbed.Must(t, json.Unmarshal([]byte(c.telltale), &telltale))
			var got []string
			for _, d := range compare(istiod, telltale) {
				got = append(got, d.path)
			}
			if diff := cmp.Diff(c.want, got); diff != "" {
				t.Error(diff)
			}
		})
	}
}
