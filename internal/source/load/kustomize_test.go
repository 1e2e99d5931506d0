package load_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/rogpeppe/go-internal/txtar"

	"telltale/internal/model/resource"
	"telltale/internal/source/load"
	"telltale/test/testbed"
)

// everyField uses each field of a kustomization that names a file, since those are staged anew, and each form of a resource.
const everyField = `
-- base/kustomization.yaml --
resources: [list.yaml, account.json, route.yaml, crd.yaml]
configurations: [references.yaml]
configMapGenerator:
- {name: settings, files: [motd.txt, other=motd.txt], envs: [settings.env]}
vars:
- {name: CART, objref: {apiVersion: v1, kind: Service, name: cart}}
-- base/motd.txt --
hello
-- base/settings.env --
ZONE=east
-- base/references.yaml --
varReference: [{kind: VirtualService, path: spec/hosts}]
-- base/list.yaml --
apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: Service, metadata: {name: cart}, spec: {ports: [{name: http, port: 80}]}}
- {apiVersion: v1, kind: Service, metadata: {name: till}, spec: {ports: [{name: http, port: 80}]}}
-- base/account.json --
{"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "cart"}}
-- base/route.yaml --
# To Kustomize, yes is a string.
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata:
  name: cart
  labels: {public: yes, zone: unset}
spec:
  hosts:
  - $(CART)
  http:
  - directResponse:
      status: 200
      body:
        string: |
          closed
-- base/crd.yaml --
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: carts.example.com
spec:
  versions:
  - name: v1
    schema:
      openAPIV3Schema:
        description: LONG
        properties: {spec: {type: object}}
-- overlay/kustomization.yaml --
bases: [../base]
namespace: shop
namePrefix: big-
commonLabels: {tier: live}
configMapGenerator: [{name: settings, behavior: merge, literals: [SIZE=big]}]
secretGenerator: [{name: key, files: [key.txt]}]
patchesStrategicMerge: [merge.yaml]
patchesJson6902: [{path: operations.yaml, target: {version: v1, kind: Service, name: till}}]
patches:
- target: {kind: CustomResourceDefinition}
  patch: '[{"op": "replace", "path": "/spec/versions/0/schema/openAPIV3Schema/properties/spec/type", "value": "string"}]'
replacements: [{path: replacement.yaml}]
transformers: [transformers]
generators: [generator.yaml]
-- overlay/key.txt --
open
-- overlay/merge.yaml --
{apiVersion: v1, kind: Service, metadata: {name: cart}, spec: {type: NodePort}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: cart}, automountServiceAccountToken: false}
-- overlay/operations.yaml --
- {op: add, path: /spec/ports/-, value: {name: grpc, port: 81}}
-- overlay/replacement.yaml --
source: {kind: ConfigMap, name: settings, fieldPath: data.ZONE}
targets: [{select: {kind: VirtualService}, fieldPaths: [metadata.labels.zone]}]
-- overlay/generator.yaml --
{apiVersion: builtin, kind: ConfigMapGenerator, metadata: {name: more}, files: [key.txt]}
-- overlay/transformers/kustomization.yaml --
resources: [all.yaml]
-- overlay/transformers/all.yaml --
apiVersion: builtin
kind: AnnotationsTransformer
metadata: {name: owner}
annotations: {owner: shop}
fieldSpecs: [{kind: Service, path: metadata/annotations, create: true}]
---
apiVersion: builtin
kind: PatchTransformer
metadata: {name: timeout}
target: {kind: VirtualService}
patch: '[{"op": "add", "path": "/spec/exportTo", "value": ["."]}]'
`

func TestEveryFieldOfAKustomizationBuildsAsInKubectl(t *testing.T) {
	dir := t.TempDir()
	text := strings.Replace(everyField, "LONG", strings.Repeat("x", 9000), 1)
	testbed.Must(t, txtar.Write(txtar.Parse([]byte(text)), dir))
	want, _ := resource.Parse("kubectl", []byte(output(t, "kubectl kustomize "+filepath.Join(dir, "overlay"))), resource.Options{})

	// The same files as Windows saves them give the same objects, but for those whose bytes are the content.
	for _, name := range []string{"base/kustomization.yaml", "base/route.yaml", "overlay/kustomization.yaml", "overlay/merge.yaml"} {
		data, err := os.ReadFile(filepath.Join(dir, name))
		testbed.Must(t, err)
		testbed.WriteFile(t, filepath.Join(dir, name), "\ufeff"+strings.ReplaceAll(string(data), "\n", "\r\n"))
	}
	input, err := load.Written([]string{dir}, load.Options{})
	testbed.Must(t, err)
	if len(input.Targets) != 1 || len(input.Targets[0].Unreadable) > 0 {
		t.Fatalf("got %d targets, the first with %v", len(input.Targets), input.Targets[0].Unreadable)
	}
	if diff := cmp.Diff(documents(want), documents(input.Targets[0].Upserts)); diff != "" {
		t.Errorf("kubectl's objects (-) differ from those loaded (+):\n%s", diff)
	}
}
