package chart

import (
	"slices"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/yaml"
)

// The release may be in istio-system, beside Istio's CA.
func TestOnlyItsOwnSecretsMayBeChanged(t *testing.T) {
	rendered := render(t, chart, "{}")
	for document := range strings.SplitSeq(rendered, "\n---\n") {
		var role struct{ Rules []rbacv1.PolicyRule }
		if err := yaml.Unmarshal([]byte(document), &role); err != nil {
			t.Fatal(err)
		}
		for _, rule := range role.Rules {
			changes := slices.ContainsFunc(rule.Verbs, func(v string) bool { return v == "patch" || v == "update" || v == "delete" })
			if changes && slices.Contains(rule.Resources, "secrets") && len(rule.ResourceNames) == 0 {
				t.Errorf("it may %v any Secret", rule.Verbs)
			}
		}
	}
	for _, shard := range []string{"0", "f", "00", "ff"} {
		if !strings.Contains(rendered, `"telltale-last-good-`+shard+`"`) {
			t.Errorf("it may not write the shard %s", shard)
		}
	}
}

func TestIstiodsPlaceIsTakenOnlyWhenAsked(t *testing.T) {
	const asked = "{replaceIstiod: istio-system/istiod, existingCASecret: istio-system/cacerts}"
	plain, replacing := render(t, chart, "{}"), render(t, chart, asked)
	for _, part := range []string{
		"--replace-istiod=istio-system/istiod", "istio-ca-root-cert", "name: \"istiod\"\n  namespace: \"istio-system\"", "type: ExternalName",
		"--istio-gateway-class=true", // or Istio's gateways would connect, and be given no listener
	} {
		if strings.Contains(plain, part) || !strings.Contains(replacing, part) {
			t.Errorf("%q should be there with replaceIstiod, and only then", part)
		}
	}
	if output := render(t, chart, "replaceIstiod: istio-system/istiod"); !strings.Contains(output, "needs istiod's CA") {
		t.Errorf("with a CA of its own: %.300s", output)
	}
}
