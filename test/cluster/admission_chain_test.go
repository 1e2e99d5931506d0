package cluster

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"telltale/internal/admission"
	"telltale/internal/admission/podsecurity"
	"telltale/test/node/nodetest"
	"telltale/test/testbed"
)

const cacheDefinition = `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition,
  metadata: {name: caches.admit.example}, spec: {
  group: admit.example, scope: Namespaced, names: {kind: Cache, plural: caches}, versions: [{name: v1, served: true, storage: true,
    subresources: {status: {}, scale: {specReplicasPath: .spec.size, statusReplicasPath: .status.size}},
    schema: {openAPIV3Schema: {type: object, properties: {status: {type: object, properties: {size: {type: integer}}},
      spec: {type: object, properties: {size: {type: integer, default: 1}, hosts: {type: array, items: {type: string}},
        zones: {type: array, x-kubernetes-list-type: map, x-kubernetes-list-map-keys: [name],
          items: {type: object, required: [name], properties: {name: {type: string}, weight: {type: integer, default: 1}}}}}}}}}}]}}
`

const podSpec = "{schedulingGates: [{name: test}], containers: [{name: app, image: app, resources: {limits: {cpu: 1}}}]}"

const subjects = `{apiVersion: v1, kind: Pod, metadata: {name: web, labels: {app: web}}, spec: ` + podSpec + `}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {replicas: 0, selector: {matchLabels: {app: shop}},
  template: {metadata: {labels: {app: shop}}, spec: ` + podSpec + `}}}
---
{apiVersion: admit.example/v1, kind: Cache, metadata: {name: web, labels: {app: web}}, spec: {zones: [{name: a}]}}
`

// mutations has, for each resource, some that work and some that a server refuses.
var mutations = map[string][]string{
	"pods": {
		applying("Object{spec: Object.spec{initContainers: [" +
			"Object.spec.initContainers{name: 'logs', image: 'logs', restartPolicy: 'Always'}]}}"),
		applying("Object{spec: Object.spec{containers: object.spec.containers.map(c, Object.spec.containers{name: c.name, " +
			"env: [Object.spec.containers.env{name: 'NAMESPACE', value: namespaceObject.metadata.name}]})}}"),
		applying("Object{spec: Object.spec{securityContext: Object.spec.securityContext{runAsUser: 1000}}}"),
		applying("Object{spec: Object.spec{tolerations: [Object.spec.tolerations{key: 'a', operator: 'Exists'}]}}"),
		patching("JSONPatch{op: 'add', path: '/spec/tolerations/-', value: Object.spec.tolerations{key: 'a', operator: 'Exists'}}"),
		patching("JSONPatch{op: 'replace', path: '/spec/containers/0/image', value: 'mirror/' + object.spec.containers[0].image}"),
		patching("JSONPatch{op: 'remove', path: '/spec/containers/0/resources/requests'}"),
		patching("JSONPatch{op: 'add', path: '/spec/hostNetworking', value: true}"),
	},
	"deployments": {
		applying("Object{spec: Object.spec{replicas: object.spec.replicas + 2}}"),
		applying("Object{metadata: Object.metadata{annotations: {'by': request.operation, 'has-uid': string(has(object.metadata.uid))}}}"),
		patching("JSONPatch{op: 'replace', path: '/spec/strategy', value: {'type': 'Recreate'}}"),
		patching("JSONPatch{op: 'test', path: '/spec/replicas', value: 9}, JSONPatch{op: 'add', path: '/spec/paused', value: true}"),
		patching("JSONPatch{op: 'add', path: '/metadata/labels/' + jsonpatch.escapeKey('a.example/b'), value: 'c'}"),
		applying("Object{spec: Object.spec{minReadySeconds: object.spec.minReadySeconds + 1}}"),
	},
	"caches": {
		applying("Object{spec: Object.spec{zones: [Object.spec.zones{name: 'b'}]}}"),
		applying("Object{metadata: Object.metadata{labels: {'size': string(object.spec.size)}, finalizers: ['admit.example/keep']}}"),
		applying("Object{spec: Object.spec{hosts: ['a']}}"),
		patching("JSONPatch{op: 'add', path: '/spec/hosts', value: ['a']}"),
		patching("JSONPatch{op: 'remove', path: '/spec/size'}"),
	},
}

// The order of policies is not fixed on a server, but with reinvocation these two give one result in either.
func chained(namespace string) string {
	const again = "reinvocationPolicy: IfNeeded, mutations: "
	return policy(admission.MutatingPolicyKind, "copy", namespace, onCreate("configmaps"),
		again+"["+applying("Object{data: {'team': object.metadata.?labels.?team.orValue('none')}}")+"]") +
		policy(admission.MutatingPolicyKind, "team", namespace, onCreate("configmaps"),
			again+"["+applying("Object{metadata: Object.metadata{labels: {'team': 'shop'}}}")+"]")
}

func installCaches(c *nodetest.Cluster) {
	c.Apply(cacheDefinition)
	c.WaitFor("condition=Established", "crd/caches.admit.example")
}

func TestMutatedObjectsAreTheServers(t *testing.T) {
	t.Parallel()
	c, d, requests := nodetest.Connect(t), newDice(), 0
	installCaches(c)
	for round := range *admissionRounds {
		t.Run(fmt.Sprint(round), func(t *testing.T) {
			n := c.For(t).Namespace("mutate")
			policies, operation, method := chained(n.Name), admission.Create, http.MethodPost
			manifests := subjects + "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: notes}}\n"
			if round%3 == 2 { // little of a pod may change
				operation, method, manifests = admission.Update, http.MethodPut, subjects[strings.Index(subjects, "---"):]
				n.Apply(manifests)
			}
			for _, name := range []string{"pods", "deployments", "caches"} {
				policies += policy(admission.MutatingPolicyKind, name, n.Name, fmt.Sprintf("operations: [%s], resources: [%s]", operation, name),
					fmt.Sprintf("reinvocationPolicy: Never, failurePolicy: %s, mutations: [%s]",
						d.one("Fail", "Ignore"), strings.Join(d.some(3, mutations[name]...), ", ")))
			}
			enforce(t, n, policies)
			model := modelOf(t, n, cacheDefinition+policies)
			for _, o := range parseManifests(t, n.Name, manifests) {
				request, url := admission.Request{Operation: operation, Object: o, ShowObject: true}, collection(model, o)
				var want reply
				n.Eventually(func() error { // the server learns a new CRD's schema within five seconds, and a controller may write in between
					if operation == admission.Update {
						held, err := send(t, n.Cluster, http.MethodGet, url+"/"+o.Name, "").object.MarshalJSON()
						testbed.Must(t, err)
						request.Object = parseManifests(t, n.Name, string(held))[0]
						want = send(t, n.Cluster, method, url+"/"+o.Name+"?dryRun=All", string(held))
					} else {
						want = send(t, n.Cluster, method, url+"?dryRun=All", string(o.JSON))
					}
					if want.Code == http.StatusServiceUnavailable || want.Code == http.StatusConflict {
						return fmt.Errorf("%s: %s", o.Ref, want.Message)
					}
					return nil
				})
				sameAnswer(t, fmt.Sprint(operation, " of ", o.Ref), want, model.Admit(request))
				requests++
			}
			if t.Failed() {
				t.Log(policies)
			}
		})
	}
	t.Logf("%d requests were compared", requests)
}

// echoing is a validation that denies with what it was shown.
func echoing() string {
	fields := strings.Fields(`request.?operation request.?subResource request.?name request.?namespace request.?kind.kind
		request.?resource.resource object.?kind object.?apiVersion object.?metadata.name object.?metadata.namespace
		object.?metadata.generation object.?metadata.labels.app
		object.?container object.?command[0] object.?stdin object.?stdout object.?stderr object.?tty object.?path
		object.?deleteOptions.gracePeriodSeconds object.?ports.optMap(p,p==[80]) object.?target.name object.?spec.expirationSeconds
		object.?spec.replicas object.?spec.size object.?status.replicas object.?status.selector object.?status.size object.?status.message
		object.?spec.ephemeralContainers[0].imagePullPolicy object.?spec.containers[0].resources.limits.cpu object.?spec.containers[0].image`)
	var shown []string
	for _, field := range fields {
		shown = append(shown, fmt.Sprintf("(%[1]s.hasValue() ? string(%[1]s.value()) : '-')", field))
	}
	shown = append(shown, "(oldObject == null ? 'no old' : string(oldObject.kind) + string(oldObject.?spec.replicas.orValue(-1)))")
	return fmt.Sprintf(`validations: [{expression: "false", messageExpression: %q}]`, "["+strings.Join(shown, ", ")+"].join(' ')")
}

func TestSubresourcesShowPoliciesWhatTheServerDoes(t *testing.T) {
	t.Parallel()
	c := nodetest.Connect(t)
	installCaches(c)
	n := c.Namespace("sub", podsecurity.EnforceLabel+"=baseline")
	const manifests = subjects + `---
{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {ports: [{port: 80}]}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: web}}
`
	n.Apply(manifests)
	policies := policy(admission.PolicyKind, "echo", n.Name, `operations: ["*"], resources: ["*/attach", "*/binding", "*/ephemeralcontainers",
		"*/eviction", "*/exec", "*/portforward", "*/proxy", "*/resize", "*/scale", "*/token", pods/status, caches/status]`, echoing())
	enforce(t, n, policies)
	model, objects := modelOf(t, n, cacheDefinition+policies), parseManifests(t, n.Name, manifests)
	pod, deployment, cache, service, account := 0, 1, 2, 3, 4
	const post, patch = http.MethodPost, http.MethodPatch
	for _, call := range []struct {
		of                       int
		subresource, method, url string
		body                     string // as admit takes it, and unless the URL has it, as the server does
	}{
		{pod, "exec", post, "?command=sh&stdin=true&tty=true&container=app",
			`{"command": ["sh"], "stdin": true, "tty": true, "container": "app"}`},
		{pod, "attach", post, "?stdout=true", `{"stdout": true}`},
		{pod, "portforward", post, "?ports=80", `{"ports": [80]}`},
		{pod, "proxy", http.MethodGet, "/metrics", `{"path": "/metrics"}`},
		{service, "proxy", http.MethodGet, "/metrics", `{"path": "/metrics"}`},
		{pod, "eviction", post, "",
			`{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "web"}, "deleteOptions": {"gracePeriodSeconds": 5}}`},
		{pod, "binding", post, "", `{"metadata": {"name": "web"}, "target": {"name": "node"}}`},
		{account, "token", post, "", `{"spec": {"expirationSeconds": 600}}`},
		{account, "token", post, "", `{}`},
		{pod, "ephemeralcontainers", patch, "", `{"spec": {"ephemeralContainers": [{"name": "debug", "image": "debug"}]}}`},
		{pod, "ephemeralcontainers", patch, "",
			`{"spec": {"ephemeralContainers": [{"name": "root", "image": "a", "securityContext": {"privileged": true}}]}}`},
		{pod, "resize", patch, "", `{"spec": {"containers": [{"name": "app", "image": "other", "resources": {"limits": {"cpu": "2"}}}]}}`},
		{pod, "status", patch, "", `{"metadata": {"labels": {"app": "other"}}, "status": {"message": "hello"}}`},
		{deployment, "scale", patch, "", `{"spec": {"replicas": 3}}`},
		{cache, "scale", patch, "", `{"spec": {"replicas": 3}}`},
		{cache, "status", patch, "", `{"metadata": {"labels": {"app": "other"}}, "spec": {"size": 7}, "status": {"size": 2}}`},
	} {
		o, sent := objects[call.of], call.body
		if call.url != "" {
			sent = ""
		}
		want := send(t, n.Cluster, call.method, collection(model, o)+"/"+o.Name+"/"+call.subresource+call.url, sent)
		got := model.Admit(admission.Request{Object: o, Subresource: call.subresource, Body: []byte(call.body)})
		if sameAnswer(t, fmt.Sprint(call.subresource, " of ", o.Ref), want, got); strings.Contains(got.Message, "failed expression") {
			t.Errorf("the policy could not say what it saw of %s", call.subresource)
		}
	}
}

func TestMutatingPoliciesAreRefusedAsByTheServer(t *testing.T) {
	t.Parallel()
	c, empty := nodetest.Connect(t), applying("Object{}")
	never := func(mutation string) string { return "reinvocationPolicy: Never, mutations: [" + mutation + "]" }
	for _, fields := range [][2]string{
		{onCreate("pods"), never(empty)},
		{`operations: ["*"], resources: [pods]`, never(empty)},
		{"operations: [CONNECT], resources: [pods/exec]", never(empty)},
		{"operations: [CREATE, DELETE], resources: [pods]", never(empty)},
		{onCreate("pods"), "mutations: [" + empty + "]"},
		{onCreate("pods"), "reinvocationPolicy: Always, mutations: [" + empty + "]"},
		{onCreate("pods"), never("")},
		{onCreate("pods"), never("{patchType: JSONPatch}")},
		{onCreate("pods"), never(`{applyConfiguration: {expression: "Object{}"}}`)},
		{onCreate("pods"), never(`{patchType: JSONPatch, applyConfiguration: {expression: "Object{}"}}`)},
		{onCreate("pods"), never(`{patchType: JSONPatch, jsonPatch: {expression: "[]"}, applyConfiguration: {expression: "Object{}"}}`)},
		{onCreate("pods"), never(applying("{'spec': {}}"))},
		{onCreate("pods"), never(patching("Object{}"))},
		{onCreate("pods"), never(applying("Object{spec: Object.spec{hostname: params.name}}"))},
		{onCreate("pods"), never(empty) + ", variables: [{name: a, expression: 'true'}], matchConditions: [{name: a, expression: variables.a}]"},
		{onCreate("pods"), never(applying("variables.a")) + ", variables: [{name: a, expression: 'Object{}'}]"},
	} {
		o := parseManifests(t, "", policy(admission.MutatingPolicyKind, "tried", "never", fields[0], fields[1]))[0]
		want := send(t, c, http.MethodPost, "/apis/"+o.APIVersion+"/mutatingadmissionpolicies?dryRun=All", string(o.JSON))
		if got := admission.ReadPolicy(o).Refusals(); (len(got) > 0) != (want.Code != 0) {
			t.Errorf("%s: the server says %q, telltale %v", fields, want.Message, got)
		}
	}
}
