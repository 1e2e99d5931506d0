package admission

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"telltale/internal/model/resource"
)

const reusePolicy = `---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: p%[1]d}
spec:
  paramKind: {apiVersion: v1, kind: ConfigMap}
  matchConstraints: {resourceRules: [{apiGroups: [example.com], apiVersions: [v1], operations: ["*"], resources: [things]}]}
  %[2]s
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: p%[1]d}
spec: {policyName: p%[1]d, validationActions: [Warn], paramRef: {name: limit, parameterNotFoundAction: Deny}}
`

// An explained request takes no short cut, so it is the reference.
func TestShortCutsChangeNoVerdict(t *testing.T) {
	text := `{apiVersion: v1, kind: ConfigMap, metadata: {name: limit, namespace: one}, data: {most: "1"}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: limit, namespace: two}, data: {most: "2"}}
`
	specs := []string{
		`matchConditions: [{name: a, expression: object.spec.a == 1}]` + "\n  " + `validations: [{expression: "false"}]`,
		`variables: [{name: spec, expression: object.spec}]` + "\n  " + `validations: [{expression: has(variables.spec.key)}]`,
		`validations: [{expression: "false", messageExpression: string(object.spec.a)}]`,
		`auditAnnotations: [{key: a, valueExpression: "string(object.?spec.?key.orValue(''))"}]`,
	}
	for _, expression := range []string{
		"object.spec.a.b == 1", "has(object.spec.a)", "has(object.spec.a.b)", "object.spec['a'] == null", "object.?spec[?'a'].?b.hasValue()",
		"type(object.spec.a) == int", "object.spec[object.spec.key] == 1", "size(object.spec) == 1", "'a' in object.spec", ".object.spec.a == 1",
		"object.spec.a[0] == 1", "object.spec.a.all(x, x == 'b')", "[object][0].spec.a == 1", "object == null", "oldObject.spec.a == 1",
		"object.spec.a == int(params.data.most)", "namespaceObject.metadata.name == 'one'", "request.name == 'thing-1'",
		"authorizer.requestResource.check('get').allowed()",
	} {
		specs = append(specs, fmt.Sprintf("validations: [{expression: %q}]", expression))
	}
	var requests []Request
	for i, body := range []string{
		``, `,"spec":null`, `,"spec":{}`, `,"spec":{"a":null}`, `,"spec":{"a":1}`, `,"spec":{"a":1.0}`,
		`,"spec":{"a":"1"}`, `,"spec":{"a":2}`, `,"spec":{"a":{}}`,
		`,"spec":{"a":{"b":1}}`, `,"spec":{"a":{"b":null}}`, `,"spec":{"a":[1]}`, `,"spec":{"a":["b"]}`,
		`,"spec":{"key":"c","c":1}`, `,"spec":{"key":"c","c":2}`,
	} {
		for _, namespace := range []string{"one", "two"} {
			o := &resource.Object{APIVersion: "example.com/v1"}
			o.Kind, o.Namespace, o.Name = "Thing", namespace, fmt.Sprint("thing-", i)
			o.JSON = fmt.Appendf(nil, `{"apiVersion":"example.com/v1","kind":"Thing","metadata":{"name":%q,"namespace":%q}%s}`,
				o.Name, namespace, body)
			requests = append(requests, Request{Object: o},
				Request{Object: o, Operation: Update, Groups: []string{"system:masters"}},
				Request{Object: o, Operation: Delete})
		}
	}
	for i, spec := range specs {
		text += fmt.Sprintf(reusePolicy, i, spec)
	}
	objects, unreadable := resource.Parse("cluster.yaml", []byte(text), resource.Options{})
	cluster := New(objects, Options{})
	if problems := append(unreadable, cluster.Refusals()...); len(problems) > 0 {
		t.Fatal(problems[0].Message)
	}
	for i, got := range cluster.AdmitAll(requests) {
		requests[i].Explain = true
		if diff := cmp.Diff(outcome(cluster.Admit(requests[i])), outcome(got)); diff != "" {
			t.Errorf("%s %s (-explained +quick):\n%s", requests[i].Operation, requests[i].Object.JSON, diff)
		}
	}
	if kept := len(cluster.Policy("p4").program().answers.known); kept == 0 || kept > len(requests)/2 {
		t.Errorf("%d requests left %d answers, so few were reused", len(requests), kept)
	}
}

// Each expression is within its own limit, and only all of them together pass the budget.
func TestAReusedValueCostsAsMuch(t *testing.T) {
	const costly = `{expression: "!object.spec.text.contains(object.spec.part)"}, `
	for count, allowed := range map[int]bool{11: true, 12: false} {
		text := fmt.Sprintf(reusePolicy, 0, "validations: ["+strings.Repeat(costly, count)+"]") +
			"---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: limit, namespace: one}}\n---\n" +
			fmt.Sprintf("{apiVersion: example.com/v1, kind: Thing, metadata: {name: a, namespace: one}, spec: {text: %s, part: %s}}",
				strings.Repeat("a", 10_000), strings.Repeat("b", 9000))
		objects, _ := resource.Parse("cluster.yaml", []byte(text), resource.Options{})
		got := New(objects, Options{}).Admit(Request{Object: objects[len(objects)-1]}).Warnings
		if (len(got) == 0) != allowed || !allowed && !strings.Contains(got[0], "running out of cost budget") {
			t.Errorf("%d validations drew the warnings %q", count, got)
		}
	}
}

func TestAnswersRestWhileNoQuestionRepeats(t *testing.T) {
	var a answers[int, int]
	evaluations := 0
	ask := func(q int) {
		if got := a.to(func() int { return q }, func() (int, bool) { evaluations++; return -q, true }); got != -q {
			t.Fatalf("the answer to %d is %d", q, got)
		}
	}
	for q := range mostAnswers + 1 {
		ask(q)
	}
	evaluations = 0
	for range 2 * longestRest {
		ask(mostAnswers)
	}
	if evaluations != longestRest {
		t.Errorf("one question was evaluated %d times, not only during the rest of %d", evaluations, longestRest)
	}
}

func outcome(r Result) []string {
	lines := append([]string{r.Message, fmt.Sprint(r.AuditAnnotations)}, r.Evaluated...)
	for _, f := range r.Failures {
		lines = append(lines, fmt.Sprint(f.At, f.Cause, f.Actions, f.Message))
	}
	return lines
}
