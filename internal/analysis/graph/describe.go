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

// describeServer gives a Gateway server's protocol, port and hosts, and its TLS mode unless that is the usual SIMPLE.
func describeServer(server *networking.Server) string {
	port, tls := server.GetPort(), server.GetTls()
	t := terms{strings.ToUpper(port.GetProtocol()), fmt.Sprint(port.GetNumber())}
	if plainText := mesh.ParseProtocol(port.GetProtocol()).IsHTTP(); plainText && tls.GetHttpsRedirect() {
		t.add("", "(redirects to HTTPS)")
	} else if !plainText && tls != nil && tls.GetMode() != networking.ServerTLSSettings_SIMPLE {
		t.add("", "("+tls.GetMode().String()+")")
	}
	t.add("", firstFew(server.GetHosts()))
	return strings.Join(t, " ")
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
	rewrite := rule.GetRewrite()
	t.add("rewrites to", rewrite.GetAuthority()+rewrite.GetUri()+rewrite.GetUriRegexRewrite().GetRewrite())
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

// share is the label of a weighted route or a mirror. It is empty for a route that takes all of its rule's requests.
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

// title names a box in full.
func (n *Node) title() string {
	name := n.Namespace + "/" + n.Name
	switch n.Kind {
	case Gateway:
		return "Gateway " + name
	case VirtualService:
		return "VirtualService " + name
	case DefaultRoute:
		return "default route"
	case Service:
		return cmp.Or(n.Host, n.Name)
	case Subset:
		return "subset " + n.Name + " of " + n.Host
	case Workload:
		return name
	}
	return n.Name
}

// lines describe a policy apart from any workload.
func (p *Policy) lines() terms {
	t := terms{p.ID}
	t.add("", p.Summary)
	t.add("not enforced:", p.NotEnforced)
	if p.Reach != ReachSelector {
		t.add("for the whole", string(p.Reach))
	}
	return t
}
