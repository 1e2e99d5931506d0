package mesh

import (
	"strings"

	"telltale/internal/base/hostname"
	"telltale/internal/base/memo"
)

// SearchPath returns the full names that a pod's resolver tries for a name, in order. namespace is the pod's.
func (o Options) SearchPath(name, namespace string) []string {
	if absolute, ok := strings.CutSuffix(name, "."); ok {
		return []string{absolute}
	}
	if hostname.InCluster(name, o.Domain) || hostname.IsIP(name) {
		return []string{name}
	}
	return []string{hostname.OfService(name, namespace, o.Domain), name + ".svc." + o.Domain, name + "." + o.Domain, name}
}

// Answer is what a pod's resolver finds for a name.
type Answer struct {
	// Host is the full name that was found. If none was, it is the one that was likely meant.
	Host string
	// Service is nil if no service has the name.
	Service *Service
	// Pod is set if the name is that of one pod of a headless Service.
	Pod string
	// InCluster is set if only the cluster's own DNS could answer for Host.
	InCluster bool
}

// Resolve looks a name up as a pod in a namespace would. It does not follow an ExternalName.
func Resolve(c *memo.Ctx, name, namespace string) Answer {
	options := OptionsOf(c)
	inCluster := func(host string) bool { return hostname.InCluster(host, options.Domain) }
	for _, host := range options.SearchPath(name, namespace) {
		if s := serviceInDNS(c, host); s != nil {
			return Answer{Host: host, Service: s, InCluster: inCluster(host)}
		}
		if pod, parent, _ := strings.Cut(host, "."); inCluster(parent) {
			if s := serviceInDNS(c, parent); s != nil && len(s.Addresses) == 0 && s.ExternalName == "" {
				return Answer{Host: host, Service: s, Pod: pod, InCluster: true}
			}
		}
	}
	host := options.Qualify(strings.TrimSuffix(name, "."), namespace)
	if strings.HasSuffix(host, ".svc") {
		host += "." + options.Domain
	}
	return Answer{Host: host, InCluster: inCluster(host)}
}

// serviceInDNS prefers a Kubernetes Service to a ServiceEntry of the same host.
func serviceInDNS(c *memo.Ctx, host string) *Service {
	var found *Service
	for _, s := range ServicesNamed(c, host) {
		if found == nil || s.Kubernetes() {
			found = s
		}
	}
	if _, namespace, ok := hostname.SplitService(host, OptionsOf(c).Domain); found == nil && ok { // An ExternalName Service is in no list.
		return ServiceOf(c, ServiceID{Host: host, Namespace: namespace})
	}
	return found
}
