package validate

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	security "istio.io/api/security/v1beta1"
	istiotype "istio.io/api/type/v1beta1"
)

var targetKinds = []string{
	"/Service", "core/Service", "networking.istio.io/ServiceEntry", "gateway.networking.k8s.io/Gateway",
	"gateway.networking.k8s.io/GatewayClass",
}

func targets(f field, one *istiotype.PolicyTargetReference, many []*istiotype.PolicyTargetReference) {
	target := func(f field, ref *istiotype.PolicyTargetReference) {
		if ref != nil && !slices.Contains(targetKinds, ref.Group+"/"+ref.Kind) {
			f.at("kind").refuse(fmt.Sprintf("a policy cannot attach to kind %q of group %q", ref.Kind, ref.Group),
				"use one of "+strings.Join(targetKinds[1:], ", ")+"; or a selector")
		}
	}
	target(f.at("targetRef"), one)
	each(f, "targetRefs", many, target)
}

func authorizationPolicy(f field, policy *security.AuthorizationPolicy) {
	targets(f, policy.TargetRef, policy.TargetRefs)
	custom := policy.Action == security.AuthorizationPolicy_CUSTOM
	f.forbid(!custom && policy.GetProvider() != nil, "provider", " unless action is CUSTOM")
	f.need(!custom || policy.GetProvider().GetName() != "", "provider.name", " when action is CUSTOM")
	if len(policy.Rules) == 0 && (custom || policy.Action == security.AuthorizationPolicy_DENY) {
		f.at("action").refuse("a "+policy.Action.String()+" policy with no rules matches no request", "to match every request, write rules: [{}]")
	}
	each(f, "rules", policy.Rules, func(f field, rule *security.Rule) {
		each(f, "from", rule.From, func(f field, from *security.Rule_From) {
			f.need(from.Source != nil, "source", "")
			attributeLists(f.at("source"), from.Source, custom)
		})
		each(f, "to", rule.To, func(f field, to *security.Rule_To) {
			f.need(to.Operation != nil, "operation", "")
			attributeLists(f.at("operation"), to.Operation, custom)
		})
		each(f, "when", rule.When, func(f field, when *security.Condition) { condition(f, when, custom) })
	})
}

func dryRun(f field, policy *security.AuthorizationPolicy, annotations map[string]string) {
	const key = "istio.io/dry-run"
	value, found := annotations[key]
	if !found {
		return
	}
	if _, err := strconv.ParseBool(value); err != nil {
		f.key(key).refuse(fmt.Sprintf("%s cannot be %q", key, value), `write "true" or "false"`)
	} else if action := policy.Action; action != security.AuthorizationPolicy_ALLOW && action != security.AuthorizationPolicy_DENY {
		f.key(key).refuse(fmt.Sprintf("only ALLOW and DENY have a dry run, and the action is %s", action), "remove the annotation")
	}
}

// attribute is something about a request that a rule can test.
type attribute struct {
	value    func(field, string) // checks a value, if not just any will do
	identity bool                // known only after authentication, so not to a CUSTOM policy
}

// attributes go by the key of a condition, or the name of a list in a source or operation without its "not".
var attributes = map[string]attribute{
	"principals": {identity: true}, "source.principal": {identity: true},
	"namespaces": {identity: true}, "source.namespace": {identity: true},
	"serviceaccounts": {serviceAccount, true}, "source.serviceAccount": {serviceAccount, true},
	"requestprincipals": {identity: true}, "request.auth.principal": {identity: true},
	"request.auth.audiences": {identity: true}, "request.auth.presenter": {identity: true}, "request.auth.claims[]": {identity: true},
	"ipblocks": {value: ipOrRange}, "source.ip": {value: ipOrRange},
	"remoteipblocks": {value: ipOrRange}, "remote.ip": {value: ipOrRange}, "destination.ip": {value: ipOrRange},
	"ports": {value: portText}, "destination.port": {value: portText},
	"paths":             {value: pathTemplate},
	"request.headers[]": {}, "connection.sni": {}, "experimental.envoy.filters.[]": {},
}

func (a attribute) check(f field, value string) {
	if value == "" {
		f.refuse(f.name()+" cannot be empty", "fill it in, or remove it")
	} else if a.value != nil {
		a.value(f, value)
	}
}

const beforeAuthentication = " cannot be used when action is CUSTOM, which runs before the caller is identified"

// attributeLists checks a Source or an Operation, whose fields are all lists of strings.
func attributeLists(f field, m proto.Message, custom bool) {
	f.notEmpty(m)
	m.ProtoReflect().Range(func(list protoreflect.FieldDescriptor, values protoreflect.Value) bool {
		f, a := f.at(list.JSONName()), attributes[strings.TrimPrefix(strings.ToLower(list.JSONName()), "not")]
		if custom && a.identity {
			f.refuse(list.JSONName()+beforeAuthentication, "move it to an ALLOW or DENY policy")
		}
		for i := 0; list.IsList() && i < values.List().Len(); i++ {
			a.check(f.item(i), values.List().Get(i).String())
		}
		return true
	})
}

var indexedKey = regexp.MustCompile(`^(request\.headers|request\.auth\.claims|experimental\.envoy\.filters\.)[^\[]*\[.+\]$`)

func condition(f field, when *security.Condition, custom bool) {
	a, known := attributes[indexedKey.ReplaceAllString(when.Key, "$1[]")]
	switch {
	case !known || !strings.Contains(when.Key, ".") || strings.HasSuffix(when.Key, "[]"):
		cannotBe(f.at("key"), when.Key,
			"use request.headers[NAME], request.auth.claims[NAME], request.auth.principal, .audiences or .presenter, "+
				"source.ip, .namespace, .principal or .serviceAccount, remote.ip, destination.ip or .port, or connection.sni")
	case custom && a.identity:
		f.at("key").refuse(when.Key+beforeAuthentication, "move it to an ALLOW or DENY policy")
	}
	f.need(len(when.Values)+len(when.NotValues) > 0, "values", ", or notValues")
	each(f, "values", when.Values, a.check)
	each(f, "notValues", when.NotValues, a.check)
}

func portText(f field, text string) {
	if _, err := strconv.ParseUint(text, 10, 16); err != nil {
		cannotBe(f, text, `write one port number, as in "8080"`)
	}
}

func serviceAccount(f field, name string) {
	if parts := strings.Split(name, "/"); len(parts) > 2 || slices.Contains(parts, "") || strings.Contains(name, "*") {
		cannotBe(f, name, "write NAMESPACE/NAME or NAME, with no wildcard")
	}
}

func pathTemplate(f field, path string) {
	template := strings.Contains(path, "{*}") || strings.Contains(path, "{**}")
	open := false // after {**}
	for segment := range strings.SplitSeq(strings.Trim(path, "/"), "/") {
		switch operator := segment == "{*}" || segment == "{**}"; {
		case operator && open:
			cannotBe(f, path, "{**} must be the last operator")
		case operator:
			open = segment == "{**}"
		case strings.ContainsAny(segment, "{}"):
			cannotBe(f, path, "braces can only be {*} or {**}, as a whole segment")
		case template && (segment == "" || !onlyOf(segment, "-._~%!$&'()+,;:@=")):
			cannotBe(f, path, "beside {*} or {**}, the other segments must be plain text, with no * or ?")
		}
	}
}
