package schema

import (
	"cmp"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"telltale/internal/model/resource/tree"
)

type rule func(*checker, *tree.Node)

// rules holds the CRDs' CEL rules, by the message that each has there. A test fails if one is missing.
var rules = map[string]rule{
	"only one of targetRefs or selector can be set":                    exclusive("selector", "targetRef", "targetRefs"),
	"only one of targetRefs or workloadSelector can be set":            exclusive("workloadSelector", "targetRefs"),
	"only one of credentialNames or tlsCertificates can be set":        exclusive("credentialNames", "tlsCertificates"),
	"only one of credentialName or tlsCertificates can be set":         exclusive("credentialNames", "tlsCertificates"), // what its expression tests
	"only one of credentialName or credentialNames can be set":         exclusive("credentialName", "credentialNames"),
	"only one of WorkloadSelector or Endpoints can be set":             exclusive("workloadSelector", "endpoints"),
	"only one of jwks or jwksUri can be set":                           exclusive("jwksUri", "jwks_uri", "jwks"),
	"Cannot set serviceAccounts with namespaces or principals":         exclusive("principals notPrincipals namespaces notNamespaces", "serviceAccounts notServiceAccounts"),
	"wildcard not allowed in label key match":                          keys(noWildcard, "has a wildcard in its key", exactLabels),
	"wildcard not allowed in label value match":                        text(noWildcard, exactLabels),
	"wildcard is not supported in selector":                            text(noWildcard, exactLabels),
	"key must not be empty":                                            keys(func(key string) bool { return key != "" }, "has an empty key", "name the label"),
	"cross namespace referencing is not currently supported":           text(func(s string) bool { return s == "" }, "remove it, and put the policy in the namespace of its target"),
	"url must have schema one of [http, https, file, oci]":             text(moduleURL, "use an oci://, https://, http:// or file:// URL"),
	"url must have scheme http:// or https://":                         text(webURL, "use an https:// or http:// URL"),
	"must be a valid duration greater than 1ms":                        text(millisecondOrMore, "use 1ms or more, or remove the field"),
	"UDS must be an absolute path or abstract socket":                  text(absoluteSocket, "write unix:///path or unix://@name"),
	"UDS may not be a dir":                                             text(notSocketFolder, "name the socket, not its folder"),
	"port name must be valid":                                          keys(portName.MatchString, "is not a port name", "use up to 62 letters, digits and dashes"),
	"hostname cannot be wildcard":                                      text(func(s string) bool { return s != "*" }, "name a domain, as in *.example.com"),
	"scheme must be one of [HTTP, HTTPS]":                              text(func(s string) bool { return s == "" || s == "HTTP" || s == "HTTPS" }, "use HTTP or HTTPS"),
	"port number cannot be duplicated":                                 func(c *checker, n *tree.Node) { c.unique(n, "number") },
	"port must be between 1-65535":                                     portRange,
	"value may only be set when valueFrom is INLINE":                   notWith("value", "valueFrom", "HOST"),
	"value must not be set when operation is REMOVE":                   notWith("value", "operation", "REMOVE"),
	"value must be set when operation is UPSERT":                       upsertValue,
	"only support waypointMatch when context is WAYPOINT":              waypointMatch,
	"CIDR addresses are allowed only for NONE/STATIC resolution types": rangesNeedNoLookup,
	"NONE mode cannot set endpoints":                                   endpointsNeedResolution,
	"DNS_ROUND_ROBIN mode cannot have multiple endpoints":              oneRoundRobinEndpoint,
	"Address is required":                                              addressOrNetwork,
	"UDS may not include ports":                                        socketWithoutPorts,
	"portLevelMtls requires selector":                                  portsNeedSelector,
}

const exactLabels = "selectors match labels exactly; write the label in full"

var portName = regexp.MustCompile(`^[a-zA-Z0-9]([-a-zA-Z0-9]{0,60}[a-zA-Z0-9])?$`)

func text(valid func(string) bool, fix string) rule {
	return func(c *checker, n *tree.Node) {
		if n.Kind == tree.String && !valid(n.Text) {
			c.refuse(n, fmt.Sprintf("cannot be %q", n.Text), fix)
		}
	}
}

func keys(valid func(string) bool, message, fix string) rule {
	return func(c *checker, n *tree.Node) {
		for i := range n.Children {
			if n.Kind == tree.Map && !valid(n.Children[i].Key) {
				c.refuse(&n.Children[i], message, fix)
			}
		}
	}
}

func notWith(member, other, value string) rule {
	return func(c *checker, n *tree.Node) {
		if n.Get(member) != nil && n.Get(other).Str() == value {
			c.refuse(n.Get(member), "cannot be set when "+other+" is "+value, "remove it, or change "+other)
		}
	}
}

func noWildcard(s string) bool { return !strings.Contains(s, "*") }

func scheme(s string) (string, bool) {
	u, err := url.ParseRequestURI(s)
	if err != nil {
		return "", false
	}
	return u.Scheme, true
}

func moduleURL(s string) bool {
	name, ok := scheme(s)
	if !ok {
		name, ok = scheme("http://" + s)
	}
	return ok && slices.Contains([]string{"", "http", "https", "oci", "file"}, name)
}

func webURL(s string) bool {
	name, _ := scheme(s)
	return name == "http" || name == "https"
}

func millisecondOrMore(s string) bool {
	d, err := time.ParseDuration(s)
	return err == nil && d >= time.Millisecond
}

func absoluteSocket(s string) bool {
	path, socket := strings.CutPrefix(s, "unix://")
	return !socket || strings.HasPrefix(path, "/") || strings.HasPrefix(path, "@")
}

func notSocketFolder(s string) bool {
	return !strings.HasPrefix(s, "unix://") || !strings.HasSuffix(s, "/")
}

func portRange(c *checker, n *tree.Node) {
	const fix = "use a port from 1 to 65535"
	valid := func(s string) bool {
		port, err := strconv.ParseUint(s, 10, 16)
		return err == nil && port > 0
	}
	if n.Kind == tree.Number && !valid(n.Text) {
		c.refuse(n, "cannot be "+n.Text, fix)
	}
	keys(valid, "is not a port", fix)(c, n)
}

func upsertValue(c *checker, n *tree.Node) {
	if n.Get("operation").Str() == "UPSERT" && n.Get("value").Str() == "" {
		c.need(n, "value", "is required when operation is UPSERT")
	}
}

func waypointMatch(c *checker, n *tree.Node) {
	switch waypoint, wanted := n.Get("waypoint"), n.Get("context").Str() == "WAYPOINT"; {
	case wanted && waypoint == nil:
		c.need(n, "waypoint", "is required when context is WAYPOINT")
	case !wanted && waypoint != nil:
		c.refuse(waypoint, "can be set only when context is WAYPOINT", "set the context, or remove this match")
	}
}

func resolution(spec *tree.Node) string { return cmp.Or(spec.Get("resolution").Str(), "NONE") }

func rangesNeedNoLookup(c *checker, n *tree.Node) {
	addresses := n.Get("addresses")
	if addresses == nil || resolution(n) == "NONE" || resolution(n) == "STATIC" {
		return
	}
	for i := range addresses.Children {
		if strings.Contains(addresses.Children[i].Text, "/") {
			c.refuse(&addresses.Children[i], "cannot be a range with resolution "+resolution(n), "use a single address, or resolution NONE or STATIC")
		}
	}
}

func endpointsNeedResolution(c *checker, n *tree.Node) {
	if endpoints := n.Get("endpoints"); endpoints != nil && resolution(n) == "NONE" {
		c.refuse(endpoints, "cannot be set with resolution NONE, which is the default", "set resolution to STATIC or DNS")
	}
}

func oneRoundRobinEndpoint(c *checker, n *tree.Node) {
	if endpoints := n.Get("endpoints"); endpoints != nil && len(endpoints.Children) > 1 && resolution(n) == "DNS_ROUND_ROBIN" {
		c.refuse(&endpoints.Children[1], "is one too many for resolution DNS_ROUND_ROBIN", "keep one endpoint, or use resolution DNS")
	}
}

func addressOrNetwork(c *checker, n *tree.Node) {
	if n.Get("address") == nil && n.Get("network") == nil {
		c.need(n, "address", "is required unless network is set")
	}
}

func socketWithoutPorts(c *checker, n *tree.Node) {
	if ports := n.Get("ports"); ports != nil && strings.HasPrefix(n.Get("address").Str(), "unix://") {
		c.refuse(ports, "cannot be set for a Unix socket", "remove them")
	}
}

func portsNeedSelector(c *checker, n *tree.Node) {
	if ports, labels := n.Get("portLevelMtls"), n.Get("selector", "matchLabels"); ports != nil && (labels == nil || len(labels.Children) == 0) {
		c.refuse(ports, "can be set only in a policy with a selector", "add selector.matchLabels for the workload that has these ports")
	}
}
