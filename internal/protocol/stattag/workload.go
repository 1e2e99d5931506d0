// Package stattag is how a workload's name gets into its peer's metrics on stock Envoy, which has no metadata exchange.
//
// A client finds its server's name in the endpoint's metadata. A server finds its client's in the client's certificate.
// Envoy cannot take either apart, so it puts the name whole into one tag, from which the agent makes Istio's labels.
package stattag

import (
	"cmp"
	"regexp"
	"strings"
)

// Workload is what Istio's standard metrics say of either end. A field that is not known is empty.
type Workload struct {
	Name, Namespace   string
	Service, Revision string // the canonical ones
	Cluster           string
	App, Version      string // empty if they are the same as the canonical ones
}

// The labels that give a workload's canonical service and revision, strongest first.
var (
	serviceLabels  = []string{"service.istio.io/canonical-name", "app.kubernetes.io/name", "app"}
	revisionLabels = []string{"service.istio.io/canonical-revision", "app.kubernetes.io/version", "version"}
)

// DefaultCluster is what Istio calls the cluster that it runs in.
const DefaultCluster = "Kubernetes"

// Latest is the canonical revision of a workload that has none.
const Latest = "latest"

// Canonical returns a workload's canonical service and revision, given the value of each of its labels.
func Canonical(label func(key string) string, workload string) (service, revision string) {
	first := func(keys []string) (value string) {
		for _, key := range keys {
			value = cmp.Or(value, label(key))
		}
		return value
	}
	return cmp.Or(first(serviceLabels), workload), first(revisionLabels)
}

// Describe returns the workload that has these labels.
func Describe(name, namespace, cluster string, label func(key string) string) Workload {
	w := Workload{Name: name, Namespace: namespace, Cluster: cluster}
	if w.Service, w.Revision = Canonical(label, name); w.Revision == Latest {
		w.Revision = ""
	}
	if app := label("app"); app != w.Service {
		w.App = app
	}
	if version := label("version"); version != w.Revision {
		w.Version = version
	}
	return w
}

var unsafeCharacter = regexp.MustCompile(`[^\w.-]`)

// longestField is the longest name of a Kubernetes object.
const longestField = 253

// String begins with the five fields of an endpoint's metadata in Istio. It keeps only the characters of a Kubernetes label.
func (w Workload) String() string {
	fields := []string{w.Name, w.Namespace, w.Service, w.Revision, w.Cluster}
	if w.App != "" || w.Version != "" {
		fields = append(fields, w.App, w.Version)
	}
	for i, field := range fields {
		fields[i] = unsafeCharacter.ReplaceAllString(field[:min(len(field), longestField)], "_")
	}
	return strings.Join(fields, ";")
}

// ParseWorkload reads what String wrote. For any other text it returns the zero value.
func ParseWorkload(text string) Workload {
	switch f := strings.SplitN(text, ";", 8); len(f) {
	case 5:
		return Workload{f[0], f[1], f[2], f[3], f[4], "", ""}
	case 7:
		return Workload{f[0], f[1], f[2], f[3], f[4], f[5], f[6]}
	}
	return Workload{}
}
