package agreement

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	gocmp "github.com/google/go-cmp/cmp"

	"telltale/test/testbed"
)

var update = flag.Bool("update", false, "rewrite stock.txt and commands.txt from the Envoy at hand")

// Envoy cannot list its format commands, so the names in commands.txt are kept by hand and only their columns are asked for.
func TestStockListsAreEnvoys(t *testing.T) {
	envoy, base := startJudge(t), newSurroundings(t)
	var extensions []string
	for _, e := range envoy.node.GetExtensions() {
		words := append([]string{e.GetCategory(), e.GetName()}, slices.Sorted(slices.Values(e.GetTypeUrls()))...)
		extensions = append(extensions, strings.Join(words, " ")+"\n")
	}
	slices.Sort(extensions)
	golden(t, "../stock.txt", strings.Join(extensions, ""))

	refusal := func(format, name string) string {
		header := &corev3.HeaderValueOption{Header: &corev3.HeaderValue{Key: "a", Value: fmt.Sprintf(format, name)}}
		return envoy.try(base.around("table",
			&routev3.RouteConfiguration{RequestHeadersToAdd: []*corev3.HeaderValueOption{header}})).refusal
	}
	listed, err := os.ReadFile("../commands.txt")
	testbed.Must(t, err)
	var commands strings.Builder
	for line := range strings.Lines(string(listed)) {
		name, argument, length := strings.Fields(line)[0], "optional", "length"
		bare, full := refusal("%%%s%%", name), refusal("%%%s(a):3%%", name)
		switch {
		case strings.Contains(bare, "Not supported field"):
			continue
		case strings.Contains(full, "does not take any"):
			argument, length = "none", "fixed"
		case bare != "":
			argument = "required"
		}
		if strings.Contains(full, "does not allow length") {
			length = "fixed"
		}
		fmt.Fprintln(&commands, name, argument, length)
	}
	golden(t, "../commands.txt", commands.String())
}

func golden(t *testing.T, file, want string) {
	if *update {
		testbed.Must(t, os.WriteFile(file, []byte(want), 0o644))
	}
	got, err := os.ReadFile(file)
	testbed.Must(t, err)
	if diff := gocmp.Diff(string(got), want); diff != "" {
		t.Errorf("%s is not what this Envoy has; run go generate ./internal/compiler/verdict\n%s", file, diff)
	}
}
