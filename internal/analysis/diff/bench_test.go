package diff_test

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"
	"testing"

	"telltale/internal/analysis/diff"
	"telltale/internal/analysis/trace"
	"telltale/internal/base/memo"
	"telltale/internal/compiler/engine"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
	"telltale/internal/source/files"
)

const benchServices, benchNamespaces = 1000, 50

const versionTemplate = `
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: $name-$version, namespace: $ns}
spec:
  selector: {matchLabels: {app: $name, version: $version}}
  template:
    metadata: {labels: {app: $name, version: $version}}
    spec: {serviceAccountName: $name, containers: [{name: app, image: app}]}`

const serviceTemplate = `
---
apiVersion: v1
kind: Service
metadata: {name: $name, namespace: $ns}
spec: {selector: {app: $name}, ports: [{name: http, port: $port, targetPort: 8000}]}
---
apiVersion: networking.istio.io/v1
kind: DestinationRule
metadata: {name: $name, namespace: $ns}
spec: {host: $name, subsets: [{name: v1, labels: {version: v1}}, {name: v2, labels: {version: v2}}]}
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: $name, namespace: $ns}
spec:
  hosts: [$name]
  http: [{route: [{destination: {host: $name, subset: v1}, weight: 90}, {destination: {host: $name, subset: v2}, weight: 10}]}]`

const policyTemplate = `
---
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata: {name: $name, namespace: $ns}
spec:
  selector: {matchLabels: {app: $name}}
  rules: [{from: [{source: {principals: [cluster.local/ns/$ns/sa/$caller]}}],
    to: [{operation: {methods: [GET, POST], paths: ["/api/*"]}}]}]`

// largeMesh has 1,000 services that all see each other, 2,000 distinct proxies, and an ALLOW
// policy on each service but app0, which a job with no sidecar can call. It goes through edit.
func largeMesh(b *testing.B, edit func(team0 string) string) (dir string) {
	dir, texts := b.TempDir(), make([]string, benchNamespaces)
	for i := range benchServices {
		text := strings.ReplaceAll(versionTemplate, "$version", "v1") + strings.ReplaceAll(versionTemplate, "$version", "v2")
		text += serviceTemplate
		if i > 0 {
			text += policyTemplate
		} else {
			job := strings.NewReplacer("$name", "job", "$version}}", `v1, sidecar.istio.io/inject: "false"}}`, "$version", "v1")
			text += job.Replace(versionTemplate)
		}
		team := i % benchNamespaces
		texts[team] += expand(text, i)
	}
	texts[0] = edit(texts[0])
	for team, text := range texts {
		if err := os.WriteFile(filepath.Join(dir, fmt.Sprint("team", team, ".yaml")), []byte(text), 0o600); err != nil {
			b.Fatal(err)
		}
	}
	return dir
}

func expand(template string, i int) string {
	team := fmt.Sprint(i % benchNamespaces)
	return strings.NewReplacer("$name", fmt.Sprint("app", i), "$ns", "team"+team, "$caller", "app"+team,
		"$port", fmt.Sprint(8080+i/benchNamespaces%4)).Replace(template)
}

func unedited(text string) string { return text }

func load(b *testing.B, dir string) resource.Update {
	update, err := files.Load([]string{dir}, nil, resource.Options{})
	if err != nil {
		b.Fatal(err)
	}
	return update
}

// BenchmarkTrace is all that the command does, from reading the files on.
func BenchmarkTrace(b *testing.B) {
	defer debug.SetGCPercent(debug.SetGCPercent(400)) // as the command does
	dir := largeMesh(b, unedited)
	for b.Loop() {
		engine.Load(load(b, dir).Upserts, mesh.Options{Offline: true}).Read(func(c *memo.Ctx) {
			result, err := trace.New(c).Trace(trace.Request{From: "app3-v1.team3", URL: "http://app53:8081/api/items"})
			if err != nil || len(result.Outcomes) != 2 || !result.Outcomes[0].Reached() {
				b.Fatalf("%+v, %v", result, err)
			}
		})
	}
}

// BenchmarkDiff is all that the command does, from reading the files on.
func BenchmarkDiff(b *testing.B) {
	const strict = "\n---\napiVersion: security.istio.io/v1\nkind: PeerAuthentication\nmetadata: {name: default, " +
		"namespace: istio-system}\nspec: {mtls: {mode: STRICT}}"
	defer debug.SetGCPercent(debug.SetGCPercent(400)) // as the command does
	old := largeMesh(b, unedited)
	for _, change := range []struct {
		name    string
		edit    func(string) string
		changed int
	}{
		{"route", func(text string) string { return strings.Replace(text, "weight: 90", "weight: 10", 1) }, 2 * benchServices},
		{"first-allow", func(text string) string { return text + expand(policyTemplate, 0) }, 2},
		{"strict", func(text string) string { return text + strict }, 2 * benchServices},
	} {
		b.Run(change.name, func(b *testing.B) {
			next := largeMesh(b, change.edit)
			for b.Loop() {
				report, err := diff.Compare(load(b, old), load(b, next), diff.Options{})
				if err != nil {
					b.Fatal(err)
				}
				err = diff.Targets{{Report: report}}.WriteText(io.Discard)
				if err != nil || len(report.Traffic) == 0 || len(report.Proxies.Changed) != change.changed {
					b.Fatalf("%d changes to traffic, %d proxies change, %v", len(report.Traffic), len(report.Proxies.Changed), err)
				}
			}
		})
	}
}
