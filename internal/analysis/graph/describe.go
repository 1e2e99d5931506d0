package graph

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/model/mesh"
)

const everything = "any request"

// terms are the conditions of one match, all of which must hold.
type terms []string

func (t *terms) add(name, value string) {
	if value != "" {
		*t = append(*t, strings.TrimSpace(name+" "+value))
	}
}

func (t *terms) addEach(prefix string, matches map[string]*networking.StringMatch) {
	for _, key := range slices.Sorted(maps.Keys(matches)) {
		t.add(prefix+key+":", cmp.Or(describeString(matches[key]), "*"))
	}
}

func (t *terms) addSource(m mesh.SourceMatch) {
	if port := m.GetPort(); port != 0 {
		t.add("port", fmt.Sprint(port))
	}
	t.add("from", m.GetSourceNamespace())
	t.add("from", pairs(m.GetSourceLabels()))
	t.add("via", firstFew(m.GetGateways()))
}

func describeString(m *networking.StringMatch) string {
	switch {
	case m.GetPrefix() != "":
		return m.GetPrefix() + "*"
	case m.GetRegex() != "":
		return "~" + m.GetRegex()
	}
	return m.GetExact()
}

func describeHTTP(matches []*networking.HTTPMatchRequest) string {
	var alternatives []string
	for _, m := range matches {
		var t terms
		t.add("", describeString(m.GetMethod()))
		t.add("", describeString(m.GetUri()))
		t.add("scheme", describeString(m.GetScheme()))
		t.add("host", describeString(m.GetAuthority()))
		t.addEach("?", m.GetQueryParams())
		t.addEach("", m.GetHeaders())
		t.addEach("not ", m.GetWithoutHeaders())
		t.addSource(m)
		alternatives = append(alternatives, cmp.Or(strings.Join(t, ", "), everything))
	}
	return cmp.Or(strings.Join(alternatives, " or "), everything)
}

type l4Match interface {
	mesh.SourceMatch
	GetDestinationSubnets() []string
}

func describeL4[M l4Match](protocol string, matches []M) string {
	var alternatives []string
	for _, m := range matches {
		var t terms
		if tls, ok := l4Match(m).(*networking.TLSMatchAttributes); ok {
			t.add("", firstFew(tls.GetSniHosts()))
		}
		t.add("to", firstFew(m.GetDestinationSubnets()))
		t.addSource(m)
		alternatives = append(alternatives, strings.Join(t, ", "))
	}
	return strings.TrimSpace(protocol + " " + strings.Join(alternatives, " or "))
}

func describeAction(rule *networking.HTTPRoute) terms {
	var t terms
	if to := rule.GetRedirect(); to != nil {
		t.add("redirects to", cmp.Or(to.GetAuthority()+to.GetUri(), to.GetScheme(), "another port"))
	}
	if answer := rule.GetDirectResponse(); answer != nil {
		t.add("answers", fmt.Sprint(answer.GetStatus()))
	}
	t.add("rewrites to", rule.GetRewrite().GetAuthority()+rule.GetRewrite().GetUri()+rule.GetRewrite().GetUriRegexRewrite().GetRewrite())
	if rule.GetFault() != nil {
		t.add("", "injects faults")
	}
	if timeout := rule.GetTimeout(); timeout != nil {
		t.add("timeout", timeout.AsDuration().String())
	}
	if retries := rule.GetRetries(); retries != nil {
		t.add("retries", fmt.Sprint(retries.GetAttempts()))
	}
	return t
}

// share is the text on a route. One that takes everything needs none.
func (e *Edge) share() string {
	var t terms
	if e.Mirror {
		t.add("", "mirror")
	}
	if e.Percent != nil && *e.Percent != 100 {
		t.add("", strconv.FormatFloat(*e.Percent, 'g', 3, 64)+"%")
	}
	return strings.Join(t, " ")
}
