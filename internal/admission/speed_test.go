package admission

import (
	"fmt"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/ast"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/apiserver/pkg/cel/environment"

	"telltale/internal/model/resource"
)

// subject is a kind, a manifest of it, and a rule that its tenth copies break.
type subject struct{ group, resource, manifest, rule string }

const podSpec = `{containers: [{name: app, image: "registry.example/app:%[3]d", ports: [{containerPort: 80}], ` +
	`resources: {limits: {memory: 1Gi}}}]}`

var subjects = []subject{
	{
		"apps", "deployments",
		"apiVersion: apps/v1\nkind: Deployment\nspec: {selector: {matchLabels: {app: a}}, " +
			"template: {metadata: {labels: {app: a}}, spec: " + podSpec + "}}",
		"object.spec.template.spec.containers.all(c, has(c.resources.limits) && !c.image.endsWith(':0'))",
	},
	{"", "pods", "apiVersion: v1\nkind: Pod\nspec: " + podSpec, "object.spec.containers.all(c, c.image.matches(':[1-9]$'))"},
	{
		"", "services", "apiVersion: v1\nkind: Service\nspec: {selector: {app: a}, ports: [{port: 8%[3]d}]}",
		"object.spec.ports.all(p, p.port != 80)",
	},
	{"", "configmaps", "apiVersion: v1\nkind: ConfigMap\ndata: {size: \"%[3]d\"}", "int(object.data.size) > 0"},
	{
		"networking.istio.io", "virtualservices",
		"apiVersion: networking.istio.io/v1\nkind: VirtualService\n" +
			"spec: {hosts: [a], http: [{timeout: 1%[3]ds, route: [{destination: {host: a}}]}]}",
		"object.spec.http.all(h, duration(h.timeout) > duration('10s'))",
	},
}

const expressionsEach = 4

const policyText = `---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: policy-%[1]d}
spec:
  matchConstraints: {resourceRules: [{apiGroups: [%[2]q], apiVersions: [v1], operations: [CREATE], resources: [%[3]s]}]}
  variables: [{name: team, expression: "object.metadata.?labels.?team.orValue('')"}]
  validations:
  - {expression: "!(variables.team in ['', 'retired-%[1]d'])", message: name a team}
  - {expression: %[4]q, messageExpression: "'team ' + string(variables.team) + ' breaks rule %[1]d'"}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: policy-%[1]d}
spec: {policyName: policy-%[1]d, validationActions: [Deny]}
`

// fleet deals policies and objects out over the subjects, and the objects over teams. Every policy reads the team.
func fleet(subjects []subject, policies, objects, teams int) []byte {
	var text strings.Builder
	for i := range policies {
		s := subjects[i%len(subjects)]
		fmt.Fprintf(&text, policyText, i, s.group, s.resource, s.rule)
	}
	for i := range objects {
		manifest := "---\nmetadata: {name: app-%[1]d, namespace: team-%[2]d, labels: {team: t%[4]d}}\n" +
			subjects[i%len(subjects)].manifest + "\n"
		fmt.Fprintf(&text, manifest, i, i%100, i/len(subjects)%10, i%teams)
	}
	return []byte(text.String())
}

// judge goes from text to verdicts, as the command does, and checks that a tenth of the objects is denied.
func judge(tb testing.TB, text []byte) {
	tb.Helper()
	objects, unreadable := resource.Parse("fleet.yaml", text, resource.Options{})
	cluster := New(objects, Options{})
	if problems := append(unreadable, cluster.Refusals()...); len(problems) > 0 {
		tb.Fatal(problems[0].Message)
	}
	var requests []Request
	for _, o := range slices.DeleteFunc(objects, IsRule) {
		requests = append(requests, Request{Object: o})
	}
	denied := slices.DeleteFunc(cluster.AdmitAll(requests), func(r Result) bool { return r.Allowed })
	if len(denied) != len(requests)/10 {
		tb.Fatalf("%d of %d were denied, not a tenth", len(denied), len(requests))
	}
}

// BenchmarkAdmit has 10,000 objects and 50 policies: ten policies for each of five kinds, or all for one.
// With 10,000 teams no two objects are alike, and no policy's answer is reused. In the last case, nor is any expression's.
func BenchmarkAdmit(b *testing.B) {
	defer debug.SetGCPercent(debug.SetGCPercent(400)) // as the command does
	for _, kinds := range []int{len(subjects), 1} {
		for _, teams := range []int{100, 10_000} {
			b.Run(fmt.Sprintf("kinds=%d/teams=%d", kinds, teams), func(b *testing.B) {
				text := fleet(subjects[:kinds], 50, 10_000, teams)
				for b.Loop() {
					judge(b, text)
				}
			})
		}
	}
	b.Run("nothing-repeats", func(b *testing.B) {
		text := unrepeated(fleet(subjects[:1], 50, 10_000, 10_000))
		for b.Loop() {
			judge(b, text)
		}
	})
}

// unrepeated gives each object an image of its own, and each policy its own wording of every expression.
func unrepeated(text []byte) []byte {
	n := 0
	return regexp.MustCompile(`registry\.example|expression: "`).ReplaceAllFunc(text, func(found []byte) []byte {
		if n++; found[0] == 'r' {
			return fmt.Appendf(nil, "%s/%d", found, n)
		}
		return fmt.Appendf(nil, `%s// %d\n`, found, n)
	})
}

// compilations is shown every expression that CEL's checker accepts.
type compilations struct{ atomic.Int64 }

func (*compilations) Name() string { return "compilations" }

func (c *compilations) Validate(*cel.Env, cel.ValidatorConfig, *ast.AST, *cel.Issues) { c.Add(1) }

func TestEachExpressionIsCompiledOnce(t *testing.T) {
	var count compilations
	usual := Environment
	counting, err := usual().Extend(environment.VersionedOptions{
		IntroducedVersion: version.MajorMinor(1, 0), EnvOptions: []cel.EnvOption{cel.ASTValidators(&count)},
	})
	if err != nil {
		t.Fatal(err)
	}
	Environment = func() *environment.EnvSet { return counting }
	t.Cleanup(func() { Environment = usual })

	const policies = 10
	judge(t, fleet(subjects, policies, 100, 100))
	if got := count.Load(); got != policies*expressionsEach {
		t.Errorf("%d expressions were compiled %d times", policies*expressionsEach, got)
	}
}
