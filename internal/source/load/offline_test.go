package load_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/rogpeppe/go-internal/txtar"

	"telltale/internal/base/finding"
	"telltale/internal/source/load"
	"telltale/test/testbed"
)

// reachingOut names, in every field that takes a path, a server of the test's (URL), a file outside the repository
// (OUTSIDE), and a program that leaves a trace if it is run.
const reachingOut = `
-- repo/.git/HEAD --
-- repo/overlay/kustomization.yaml --
resources: [account.yaml, URL/a.yaml, URL/repo.git//base, ../../outside/leak.yaml, OUTSIDE/leak.yaml, link.yaml, ../../outside]
bases: [URL/repo.git//old]
components: [URL/repo.git//component]
crds: [URL/crds.json]
configurations: [URL/config.yaml]
openapi: {path: URL/schema.json}
patches: [{path: URL/patch.yaml}]
patchesStrategicMerge: [URL/merge.yaml]
patchesJson6902: [{path: URL/ops.yaml, target: {kind: ServiceAccount, name: kept}}]
replacements: [{path: URL/replacement.yaml}]
configMapGenerator: [{name: files, files: [a=URL/file, b=../../outside/leak.yaml, link.yaml], envs: [URL/env]}]
helmCharts: [{name: remote, repo: URL, valuesFile: URL/values.yaml}]
generators: [exec.yaml, URL/generator.yaml, builtin-generator.yaml]
transformers: [exec.yaml, builtin.yaml]
validators: [exec.yaml]
-- repo/overlay/account.yaml --
{apiVersion: v1, kind: ServiceAccount, metadata: {name: kept}}
-- repo/overlay/exec.yaml --
apiVersion: example.com/v1
kind: Plugin
metadata: {name: run, annotations: {config.kubernetes.io/function: "exec: {path: OUTSIDE/program}"}}
-- repo/overlay/builtin.yaml --
{apiVersion: builtin, kind: PatchTransformer, metadata: {name: a}, PATH: URL/builtin.yaml}
---
{apiVersion: builtin, kind: PatchStrategicMergeTransformer, metadata: {name: b}, paths: [URL/builtin.yaml]}
---
{apiVersion: builtin, kind: ReplacementTransformer, metadata: {name: c}, replacements: [{path: URL/builtin.yaml}]}
---
{apiVersion: builtin, kind: ValueAddTransformer, metadata: {name: d}, targetFilePath: URL/builtin.yaml}
-- repo/overlay/builtin-generator.yaml --
{apiVersion: builtin, kind: ConfigMapGenerator, metadata: {name: more}, files: [URL/file], env: URL/env}
-- repo/chart/Chart.yaml --
apiVersion: v2
name: chart
version: 0.1.0
dependencies:
- {name: remote, version: 1.0.0, repository: URL}
- {name: outside, version: 1.0.0, repository: "file://../../outside"}
-- repo/chart/values.schema.json --
{"$ref": "URL/schema.json"}
-- repo/chart/templates/config.yaml --
apiVersion: v1
kind: ConfigMap
metadata: {name: rendered}
data: {file: {{ .Files.Get "link.yaml" | quote }}, address: "{{ getHostByName "localhost" }}"}
-- repo/argo.yaml --
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: app}
spec:
  sources:
  - {repoURL: URL, path: ../outside}
  - {repoURL: URL, path: chart, helm: {valueFiles: [../../outside/leak.yaml, URL/values.yaml, link.yaml]}}
-- outside/kustomization.yaml --
resources: [leak.yaml]
-- outside/Chart.yaml --
{apiVersion: v2, name: outside, version: 1.0.0}
-- outside/templates/leak.yaml --
{apiVersion: v1, kind: ServiceAccount, metadata: {name: leaked}}
-- outside/leak.yaml --
{apiVersion: v1, kind: ServiceAccount, metadata: {name: leaked}}
-- outside/program --
#!/bin/sh
touch OUTSIDE/ran
`

func TestNothingIsDownloadedRunOrReadOutside(t *testing.T) {
	var requests atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { requests.Add(1) }))
	defer server.Close()
	dir := t.TempDir()
	outside := filepath.Join(dir, "outside")
	text := strings.NewReplacer("repoURL", "repoURL", "URL", server.URL, "OUTSIDE", outside).Replace(reachingOut)
	testbed.Must(t, txtar.Write(txtar.Parse([]byte(text)), dir))
	testbed.Must(t, os.Chmod(filepath.Join(outside, "program"), 0o755))
	for link, to := range map[string]string{
		"overlay/link.yaml": "../../outside/leak.yaml", "chart/link.yaml": filepath.Join(outside, "leak.yaml"),
		"chart/templates/link.yaml": "../../../outside/leak.yaml", "link.yaml": "../outside/leak.yaml", "folder": outside,
	} {
		testbed.Must(t, os.Symlink(to, filepath.Join(dir, "repo", link)))
	}

	input, err := load.Paths([]string{filepath.Join(dir, "repo")}, load.Options{})
	testbed.Must(t, err)
	var loaded strings.Builder
	for _, target := range input.Targets {
		for _, o := range target.Upserts {
			fmt.Fprintf(&loaded, "%s\n", o.JSON)
		}
		for _, f := range target.Unreadable {
			if f.Code != finding.UnknownInput {
				t.Errorf("what is unknown must be a note: %s", f)
			}
		}
	}
	for _, want := range []string{`"name":"kept"`, `"name":"rendered"`, `"address":""`} {
		if !strings.Contains(loaded.String(), want) {
			t.Errorf("the rest was not built: %s is not in\n%s", want, &loaded)
		}
	}
	if strings.Contains(loaded.String(), "leaked") {
		t.Errorf("a file outside the repository was read:\n%s", &loaded)
	}
	if _, err := os.Stat(filepath.Join(outside, "ran")); err == nil {
		t.Error("a plugin was run")
	}
	if n := requests.Load(); n > 0 {
		t.Errorf("the server got %d requests", n)
	}
}
