package load_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"telltale/internal/model/resource"
	"telltale/internal/source/load"
	"telltale/test/testbed"
)

// TestExamplesLoadAsTheToolsBuildThem holds each target of the sample repos equal to what kubectl and helm print.
func TestExamplesLoadAsTheToolsBuildThem(t *testing.T) {
	t.Chdir(testbed.Repo(t))
	const (
		reviews = "helm template reviews examples/chart --namespace shop --values examples/chart/values-"
		dev     = "kubectl kustomize examples/kustomize/overlays/dev"
		prod    = "kubectl kustomize examples/kustomize/overlays/prod"
		apps    = "kubectl kustomize examples/flux/apps"
	)
	for _, c := range []struct {
		path, target string
		commands     []string
		// variables are pairs of texts, of which Flux replaces the first by the second.
		variables []string
	}{
		{"examples/kustomize", "overlays/dev", []string{dev}, nil},
		{"examples/kustomize", "overlays/prod", []string{prod}, nil},
		{"examples/chart", "dev", []string{reviews + "dev.yaml"}, nil},
		{"examples/chart", "prod", []string{reviews + "prod.yaml"}, nil},
		{
			"examples/flux", "east", []string{apps, reviews + "prod.yaml --set timeout=3s"},
			[]string{"${PAYMENTS_HOST}", "east.payments.example", "${REVIEWS_TIMEOUT:=3s}", "3s"},
		},
		{
			"examples/flux", "west", []string{apps, reviews + "prod.yaml --set timeout=8s"},
			[]string{"${PAYMENTS_HOST}", "west.payments.example", "${REVIEWS_TIMEOUT:=3s}", "8s"},
		},
		{"examples/argo", "dev", []string{dev}, nil},
		{"examples/argo", "prod", []string{prod, reviews + "prod.yaml --set timeout=4s"}, nil},
	} {
		t.Run(c.path+" "+c.target, func(t *testing.T) {
			var want []*resource.Object
			for _, command := range c.commands {
				printed := strings.NewReplacer(c.variables...).Replace(output(t, command))
				objects, unreadable := resource.Parse(command, []byte(printed), resource.Options{Namespace: "shop"})
				if len(objects) == 0 || len(unreadable) > 0 {
					t.Fatalf("%s gave %d objects, and %v", command, len(objects), unreadable)
				}
				want = append(want, objects...)
			}
			input, err := load.Written([]string{c.path}, load.Options{Namespace: "shop", Targets: []string{c.target}})
			testbed.Must(t, err)
			if len(input.Targets) != 1 || len(input.Targets[0].Unreadable) > 0 {
				t.Fatalf("got %d targets, the first with %v", len(input.Targets), input.Targets[0].Unreadable)
			}
			// The objects that tell Flux and Argo CD what to deploy are not built by any tool.
			got := slices.DeleteFunc(input.Targets[0].Upserts, func(o *resource.Object) bool {
				return o.Namespace == "flux-system" || o.Namespace == "argocd"
			})
			if diff := cmp.Diff(documents(want), documents(got)); diff != "" {
				t.Errorf("the tools' objects (-) differ from those loaded (+):\n%s", diff)
			}
		})
	}
}

func output(t *testing.T, command string) string {
	words := strings.Fields(command)
	out, err := exec.CommandContext(t.Context(), testbed.Tool(t, words[0]), words[1:]...).Output()
	testbed.Must(t, err)
	return string(out)
}

func documents(objects []*resource.Object) (all []string) {
	for _, o := range objects {
		all = append(all, string(o.JSON))
	}
	return slices.Sorted(slices.Values(all))
}
