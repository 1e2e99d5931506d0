package lint

import (
	"fmt"
	"slices"
	"strings"

	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/types"
	v1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiresource "k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"telltale/internal/admission"
	"telltale/internal/admission/apis"
	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/model/resource"
)

// This file asks whether the names in a policy exist: kinds, operations, values, namespaces, resources and keys of params.

func (r *reading) noteComparison(v value, text string, isPrefix bool) {
	if r.isGeneral() && v.path != nil && !slices.Contains(v.fallbacks, text) {
		r.comparisons = append(r.comparisons, comparison{v.path, text, isPrefix, r.in})
	}
}

// doubt is why a name cannot be meant as written. The zero value is none.
type doubt struct {
	message, fix string
	// unsure is set if the name may exist outside the input.
	unsure bool
}

func (s *subject) names() {
	for _, c := range s.general.comparisons {
		if c.in.Role != admission.Message {
			s.reportDoubt(s.policy.At(c.in.Role, c.in.Index), s.doubt(c))
		}
	}
	s.paramKeys()
}

func (l *linter) reportDoubt(at finding.Origin, d doubt) {
	if d.message == "" {
		return
	}
	isSaid := func(f finding.Finding) bool { return f.Origin == at && f.Message == d.message }
	if f := finding.New(finding.PolicyUnknownName, at, d.message, d.fix); !slices.ContainsFunc(l.findings, isSaid) {
		if d.unsure {
			f.Severity, f.Notes = finding.Info, []string{"not certain: what is missing may be defined outside this input"}
		}
		l.findings = append(l.findings, f)
	}
}

var (
	kindPaths        = []string{"object.kind", "oldObject.kind", "request.kind.kind", "request.requestKind.kind"}
	resourcePaths    = []string{"request.resource.resource", "request.requestResource.resource"}
	subresourcePaths = []string{"request.subResource", "request.requestSubResource"}
	namespacePaths   = []string{
		"request.namespace", "object.metadata.namespace", "oldObject.metadata.namespace", "namespaceObject.metadata.name",
	}
	groupPaths = []string{"request.kind.group", "request.resource.group", "request.requestKind.group", "request.requestResource.group"}
	operations = []string{"CREATE", "UPDATE", "DELETE", "CONNECT"}
)

func (s *subject) doubt(c comparison) doubt {
	at := c.String()
	switch {
	case at == "request.userInfo.username":
		return s.user(c)
	case at == "request.userInfo.groups[]":
		return s.group(c)
	case c.isPrefix && strings.HasSuffix(c.text, "*") && c.text != "*":
		return doubt{message: fmt.Sprintf("startsWith() takes no pattern, so %q stands for that very text", c.text), fix: "remove the *"}
	case c.isPrefix || c.text == "":
		return doubt{}
	case at == "request.operation":
		return notAmong(at, c.text, operations)
	case c.path[len(c.path)-1] == "kind" && c.path[0] != "params" && s.kindInOtherCase(c) != "":
		return doubt{message: fmt.Sprintf("there is no kind %q, so this test always comes out the same", c.text),
			fix: fmt.Sprintf("did you mean %q?", s.kindInOtherCase(c))}
	case slices.Contains(kindPaths, at):
		return s.notServed("kind", c.text, func(r *apis.Resource) []string { return []string{r.Kind} })
	case slices.Contains(resourcePaths, at):
		return s.notServed("resource", c.text, func(r *apis.Resource) []string { return []string{r.Resource} })
	case slices.Contains(subresourcePaths, at):
		return s.notServed("subresource", c.text, func(r *apis.Resource) []string { return r.Subresources })
	case slices.Contains(groupPaths, at) && closed(c.text):
		return s.notServed("API group", c.text, func(r *apis.Resource) []string { return []string{r.Group} })
	case slices.Contains(namespacePaths, at):
		return s.namespace(c.text)
	case strings.Contains(c.text, "*") && c.path[0] != "params" && c.takesNoStar():
		return doubt{message: fmt.Sprintf("a comparison takes no pattern, so nothing equals %q", c.text),
			fix: "use startsWith(), endsWith() or matches()"}
	}
	return s.value(c)
}

// kindInOtherCase is for the kind of an object, an owner, a role or its subject. It returns "" if the text is no such slip.
func (s *subject) kindInOtherCase(c comparison) string {
	isReference := slices.ContainsFunc(c.path, func(key string) bool {
		return key == "ownerReferences" || key == "roleRef" || key == "subjects"
	})
	kinds := append(lists.Map(s.Catalog.All(), func(r *apis.Resource) string { return r.Kind }), rbacv1.UserKind, rbacv1.GroupKind)
	i := slices.IndexFunc(kinds, func(kind string) bool { return strings.EqualFold(kind, c.text) })
	if i < 0 || slices.Contains(kinds, c.text) || !isReference && !slices.Contains(kindPaths, c.String()) {
		return ""
	}
	return kinds[i]
}

// takesNoStar reports whether the server refuses a * in the field, or no registry could serve it.
func (p path) takesNoStar() bool {
	return p[len(p)-1] == "image" || len(p) > 2 && p[len(p)-2] == "labels" || strings.HasSuffix(p.String(), "ontainers[].name")
}

func notAmong(what, text string, values []string) doubt {
	if slices.Contains(values, text) {
		return doubt{}
	}
	return doubt{message: fmt.Sprintf("%s is never %q", what, text), fix: suggest(text, values, "it is one of "+strings.Join(values, ", "))}
}

// notServed passes over all that is served, whether or not the rules match it, and over a kind that a CRD elsewhere may define.
func (s *subject) notServed(what, text string, namesOf func(*apis.Resource) []string) doubt {
	served := slices.Concat(lists.Map(slices.Concat(s.Catalog.All(), s.known), namesOf)...)
	matched := slices.Concat(lists.Map(s.situations, func(in situation) []string {
		return slices.Concat(namesOf(in.body), namesOf(in.resource))
	})...)
	fix := resource.DidYouMean(text, lists.Filter(matched, func(name string) bool { return name != "" }))
	if s.open || slices.Contains(served, text) || fix == "" && what == "kind" && strings.ToLower(text) != text {
		return doubt{}
	}
	return doubt{message: fmt.Sprintf("there is no %s %q, so this test always comes out the same", what, text),
		fix: suggest(text, matched, "`kubectl api-resources` lists the kinds and resources")}
}

// isUnmatched reports whether a comparison is with a kind, a group, a resource or an operation that no matched request has.
func (s *subject) isUnmatched(c comparison) bool {
	at := c.String()
	if at == "request.operation" {
		return !slices.Contains(s.operations(), c.text)
	}
	isSort := slices.Contains(slices.Concat(kindPaths, groupPaths, resourcePaths, subresourcePaths), at)
	return isSort && !s.open && !slices.ContainsFunc(s.situations, func(in situation) bool {
		return slices.Contains([]string{in.body.Kind, in.resource.Group, in.resource.Resource, in.subresource}, c.text)
	})
}

func (s *subject) shapeOfPath(p path) *apis.Shape {
	if r := s.ParamResource(s.policy); p[0] == "params" && r != nil {
		return shapeAt(s.shapeOf(r), p)
	} else if p[0] == "object" || p[0] == "oldObject" {
		return shapeAt(s.objectShape, p)
	}
	return nil
}

// value is for a field that has only some values, or only one way to write each.
func (s *subject) value(c comparison) doubt {
	switch shape := s.shapeOfPath(c.path); {
	case shape == nil:
	case shape.Values != nil:
		return notAmong(c.path[max(slices.Index(c.path, "spec"), 0):].String(), c.text, shape.Values)
	case shape.Quantity:
		if amount, err := apiresource.ParseQuantity(c.text); err == nil && amount.String() != c.text {
			return doubt{message: fmt.Sprintf("the server writes %s as %q, so the two strings are never equal", c.text, amount.String()),
				fix: "compare the amounts, with quantity()"}
		}
	}
	return doubt{}
}

// noteOrdering reports amounts that are ordered as text, where "2Gi" is less than "512Mi".
func (r *reading) noteOrdering(a, b value) {
	isAmount := func(v value) bool {
		return v.path != nil && r.shapeOfPath(v.path) != nil && r.shapeOfPath(v.path).Quantity
	}
	_, numberA := a.number()
	_, numberB := b.number()
	if r.isGeneral() && !numberA && !numberB && (isAmount(a) || isAmount(b)) { // with a number, it is a type error
		r.reportIn(finding.PolicyUnlikeTypes, r.in, `an amount is compared as text, in which "2Gi" is less than "512Mi"`,
			"compare the amounts, as in quantity(a).isLessThan(quantity(b))")
	}
}

// noteSearch reports a string that is sought among objects. The checker cannot tell once lists of two types have been joined.
func (r *reading) noteSearch(member, of value) {
	is := func(p path, sort apis.Type) bool {
		return p != nil && r.shapeOfPath(p) != nil && r.shapeOfPath(p).Type == sort
	}
	if _, isText := member.text(); r.isGeneral() && (isText || is(member.path, apis.String)) && is(of.path.to(item), apis.Object) {
		issue := compared("in", "string", "list(map)")
		r.reportIn(finding.PolicyUnlikeTypes, r.in, issue.message, issue.fix)
	}
}

var systemNamespaces = []string{metav1.NamespaceDefault, metav1.NamespaceSystem, metav1.NamespacePublic, corev1.NamespaceNodeLease}

func (l *linter) namespace(name string) doubt {
	if slices.Contains(systemNamespaces, name) {
		return doubt{}
	}
	message, known := fmt.Sprintf("there is no namespace %q", name), l.namespaces()
	switch {
	case slices.Contains(known, name):
		return doubt{}
	case len(validation.IsDNS1123Label(name)) > 0:
		return doubt{message: fmt.Sprintf("no namespace can be called %q", name),
			fix: suggest(name, known, "list whole names, or use startsWith()")}
	case strings.HasPrefix(name, "kube") && resource.DidYouMean(name, systemNamespaces) != "" && len(name) > len("kube-sys"):
		return doubt{message: message, fix: resource.DidYouMean(name, systemNamespaces)}
	case l.options.Complete || resource.DidYouMean(name, known) != "":
		return doubt{message, suggest(name, known, "correct the name, or remove it"), !l.options.Complete}
	}
	return doubt{}
}

// selectedNamespaces checks the names in a selector on the label that holds each namespace's own.
func (l *linter) selectedNamespaces(at finding.Origin, match *v1.MatchResources) {
	at, selector := at.At(".namespaceSelector"), match.NamespaceSelector
	if name, found := selector.MatchLabels[corev1.LabelMetadataName]; found {
		l.reportDoubt(at.At(".matchLabels").Key(corev1.LabelMetadataName), l.namespace(name))
	}
	for i, requirement := range selector.MatchExpressions {
		for j, name := range requirement.Values {
			if requirement.Key == corev1.LabelMetadataName {
				l.reportDoubt(at.At(".matchExpressions[%d].values[%d]", i, j), l.namespace(name))
			}
		}
	}
}

// noteAuthorizerCheck looks at authorizer.group('g').resource('r'). RBAC lets people make up resources, so only a slip is reported.
func (r *reading) noteAuthorizerCheck(call ast.CallExpr) {
	of := call.Target().AsCall()
	if !r.isGeneral() || of.FunctionName() != "group" || len(of.Args()) != 1 || len(call.Args()) != 1 {
		return
	}
	group, groupKnown := of.Args()[0].AsLiteral().(types.String)
	name, nameKnown := call.Args()[0].AsLiteral().(types.String)
	if !groupKnown || !nameKnown || !closed(string(group)) {
		return
	}
	asked := rule{RuleWithOperations: v1.RuleWithOperations{Rule: v1.Rule{APIGroups: []string{string(group)}}}}
	if len(r.named(asked, string(name))) > 0 {
		return
	}
	if _, _, fix := r.noSuchResource(asked, string(name)); fix != "" && fix != listResources {
		message := fmt.Sprintf("there is no resource %q in the group %q, so only a wildcard in a role grants it", name, group)
		r.reportDoubt(r.policy.At(r.in.Role, r.in.Index), doubt{message: message, fix: fix})
	}
}

// paramKeys looks for each key of a ConfigMap that the policy reads in those that its bindings may give it.
func (s *subject) paramKeys() {
	if r := s.ParamResource(s.policy); r == nil || r.GVK() != corev1.SchemeGroupVersion.WithKind(resource.ConfigMap) {
		return
	}
	var keys []string
	for _, b := range s.BindingsOf(s.policy) {
		for _, o := range s.ObjectsOf(schema.GroupKind{Kind: resource.ConfigMap}) {
			if given := resource.Spec[*corev1.ConfigMap](o); given != nil && b.RefersTo(o) {
				keys = append(keys, lists.SortedKeys(given.Data)...)
			}
		}
	}
	for _, m := range s.general.mentions {
		if len(keys) == 0 || len(m.path) != 3 || m.path[:2].String() != "params.data" || slices.Contains(keys, m.path[2]) {
			continue
		}
		key := m.path[2]
		isRead := func(known string) bool {
			return slices.ContainsFunc(s.general.mentions, func(other read) bool { return other.String() == "params.data."+known })
		}
		near := resource.DidYouMean(key, slices.DeleteFunc(slices.Clone(keys), isRead))
		if near != "" || !slices.Contains(s.general.testedKeys, key) {
			s.reportDoubt(s.policy.At(m.in.Role, m.in.Index), doubt{
				message: fmt.Sprintf("no ConfigMap that the bindings refer to has the key %q", key), fix: suggest(key, keys, "add it to their data"),
			})
		}
	}
}
