package cli

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// BenchmarkCheck runs the whole command, from files to findings, with two distinct proxies for each service.
func BenchmarkCheck(b *testing.B) {
	for _, services := range []int{3, 1000} {
		b.Run(fmt.Sprint(services, " services"), func(b *testing.B) {
			folder := writeMesh(b, services)
			for b.Loop() {
				root := newRoot()
				root.SetArgs([]string{"check", "--fail-on", "info", folder})
				root.SetOut(io.Discard)
				root.SetErr(io.Discard)
				if err := root.Execute(); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func writeMesh(b *testing.B, services int) string {
	const perNamespace = 20
	folder := b.TempDir()
	for first := 0; first < services; first += perNamespace {
		namespace := fmt.Sprint("team-", first/perNamespace)
		text := "{apiVersion: v1, kind: Namespace, metadata: {name: SPACE, labels: {istio-injection: enabled}}}\n"
		for i := first; i < min(first+perNamespace, services); i++ {
			app := benchService + strings.ReplaceAll(benchWorkload, "VERSION", "v1") + strings.ReplaceAll(benchWorkload, "VERSION", "v2")
			text += strings.ReplaceAll(app, "NAME", fmt.Sprint("app-", i))
		}
		text = strings.ReplaceAll(text, "SPACE", namespace)
		if err := os.WriteFile(filepath.Join(folder, namespace+".yaml"), []byte(text), 0o644); err != nil {
			b.Fatal(err)
		}
	}
	return folder
}

const benchWorkload = `---
apiVersion: apps/v1
kind: Deployment
metadata: {name: NAME-VERSION, namespace: SPACE}
spec:
  selector: {matchLabels: {app: NAME, version: VERSION}}
  template:
    metadata: {labels: {app: NAME, version: VERSION}}
    spec: {serviceAccountName: NAME, containers: [{name: app, image: app, ports: [{containerPort: 8080}]}]}
`

const benchService = `---
apiVersion: v1
kind: Service
metadata: {name: NAME, namespace: SPACE}
spec: {selector: {app: NAME}, ports: [{name: http, port: 80, targetPort: 8080}]}
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: NAME, namespace: SPACE}
spec:
  hosts: [NAME]
  http: [{timeout: 5s, route: [{weight: 90, destination: {host: NAME, subset: v1}}, {weight: 10, destination: {host: NAME, subset: v2}}]}]
---
apiVersion: networking.istio.io/v1
kind: DestinationRule
metadata: {name: NAME, namespace: SPACE}
spec: {host: NAME, subsets: [{name: v1, labels: {version: v1}}, {name: v2, labels: {version: v2}}]}
---
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata: {name: NAME, namespace: SPACE}
spec:
  selector: {matchLabels: {app: NAME}}
  rules: [{from: [{source: {principals: [cluster.local/ns/SPACE/sa/NAME]}}], to: [{operation: {methods: [GET], paths: [/api/*]}}]}]
`
