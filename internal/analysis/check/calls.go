package check

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"

	networking "istio.io/api/networking/v1alpha3"
	corev1 "k8s.io/api/core/v1"

	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// mention is an address in a container's environment or arguments, which shows that the workload calls it.
type mention struct {
	from   *mesh.Workload
	scheme string
	host   string
	port   uint32 // 0 if it tells none
	at     finding.Origin
	// authority is the Host header that a client would send, if the address is an HTTP URL.
	authority string
}

var (
	anyURL      = regexp.MustCompile(`\bhttps?://[a-z][a-z0-9.:-]*`)
	address     = regexp.MustCompile(`^(?:([a-z][a-z0-9+:]*)://(?:[^@/]*@)?)?([a-z][a-z0-9.-]*)(?::(\d{1,5}))?(?:[/?].*)?$`)
	hostNamed   = regexp.MustCompile(`(HOST|HOSTNAME|ADDR|ADDRESS|ENDPOINT)$`)
	notACall    = regexp.MustCompile(`IMAGE|PUBLIC|ORIGIN|REDIRECT|CALLBACK|ADVERTISE|LISTEN|BIND|ISSUER|AUDIENCE|ALLOWED|PROXY`)
	schemePorts = map[string]uint32{"http": 80, "https": 443}
)

// mentionsIn reads the addresses in a pod's environment. It points at the container, since the value may hold a password.
func mentionsIn(o *resource.Object, options mesh.Options) []mention {
	spec := mesh.PodSpec(o)
	if spec == nil {
		return nil
	}
	var all []mention
	for i, container := range spec.Containers {
		for _, value := range addressesIn(container) {
			parts := address.FindStringSubmatch(value)
			if parts == nil || parts[2] == "localhost" {
				continue
			}
			port, _ := strconv.ParseUint(parts[3], 10, 16) // none is 0
			m := mention{scheme: parts[1], port: cmp.Or(uint32(port), schemePorts[parts[1]]), at: podField(o, "spec").At(".containers[%d].name", i)}
			if m.scheme == "http" {
				m.authority = authority(parts[2], uint32(port))
			}
			for _, m.host = range searchPath(parts[2], o.Namespace, options) {
				all = append(all, m)
			}
		}
	}
	return all
}

func addressesIn(container corev1.Container) (values []string) {
	if container.Name == "istio-proxy" {
		return nil
	}
	for _, variable := range container.Env {
		if !notACall.MatchString(variable.Name) && (strings.Contains(variable.Value, ":") || hostNamed.MatchString(variable.Name)) {
			values = append(values, variable.Value)
		}
	}
	for _, word := range slices.Concat(container.Command, container.Args) {
		if before, _, isURL := strings.Cut(word, "://"); isURL && !notACall.MatchString(strings.ToUpper(before)) {
			values = append(values, anyURL.FindAllString(word, -1)...)
		}
	}
	return values
}

func authority(host string, port uint32) string {
	if port == 0 {
		return host
	}
	return host + ":" + strconv.Itoa(int(port))
}

// podField is a field of a Pod, or of the template that stands for it.
func podField(o *resource.Object, field string) finding.Origin {
	if template := resource.Spec[*resource.PodTemplate](o); template != nil {
		return o.At("%s.%s", template.Field, field)
	}
	return o.At("%s", field)
}

// searchPath returns the full names that a pod's resolver may find for a name.
func searchPath(name, namespace string, options mesh.Options) []string {
	switch name = strings.TrimSuffix(name, "."); {
	case strings.HasSuffix(name, ".svc"):
		return []string{name + "." + options.Domain}
	case strings.Count(name, ".") == 1:
		return []string{name + ".svc." + options.Domain, name}
	}
	return []string{options.Qualify(name, namespace)}
}

var byMention = mesh.NewIndex("check.byMention", func(o *resource.Object, options mesh.Options) []string {
	return each(mentionsIn(o, options), func(m mention) string { return m.host })
}, podKinds...)

var podKinds = append([]string{resource.Pod}, resource.TemplateKinds...)

func mentionsOf(c *memo.Ctx, hosts ...string) []mention {
	var all []mention
	for _, host := range hosts {
		for _, o := range byMention.Objects(c, host) {
			for _, m := range mentionsIn(o, mesh.OptionsOf(c)) {
				if m.from = mesh.WorkloadOf(c, o.Ref); m.from != nil && m.host == host {
					all = append(all, m)
				}
			}
		}
	}
	return all
}

// call is traffic that the manifests show a workload to send to a service.
type call struct {
	from      caller
	port      uint32 // 0 if unknown
	subset    string
	at        finding.Origin
	authority string // empty if unknown
}

var (
	routesByDestination = mesh.NewIndex("check.routesByDestination", func(o *resource.Object, options mesh.Options) []string {
		spec := resource.Spec[*networking.VirtualService](o)
		written := &mesh.VirtualService{TLS: spec.GetTls(), TCP: spec.GetTcp()}
		written.HTTP = each(spec.GetHttp(), func(route *networking.HTTPRoute) mesh.HTTPRule { return mesh.HTTPRule{HTTPRoute: route} })
		var hosts []string
		for _, l := range legsOf(written) {
			hosts = append(hosts, each(l.hops, func(h hop) string { return options.Qualify(h.GetHost(), o.Namespace) })...)
		}
		return hosts
	}, resource.VirtualService)

	routesByDelegate = mesh.NewIndex("check.routesByDelegate", func(o *resource.Object, _ mesh.Options) []finding.Ref {
		var refs []finding.Ref
		for _, route := range resource.Spec[*networking.VirtualService](o).GetHttp() {
			if route.GetDelegate() != nil {
				refs = append(refs, mesh.DelegateRef(route.GetDelegate(), o.Namespace))
			}
		}
		return refs
	}, resource.VirtualService)

	routesByHost = mesh.NewIndex("check.routesByHost", func(o *resource.Object, options mesh.Options) []string {
		return each(resource.Spec[*networking.VirtualService](o).GetHosts(), func(host string) string { return hostKey(options.Qualify(host, o.Namespace)) })
	}, resource.VirtualService)
)

func resolved(c *memo.Ctx, refs []finding.Ref) []*mesh.VirtualService {
	all := each(refs, func(ref finding.Ref) *mesh.VirtualService { return mesh.VirtualServiceOf(c, ref) })
	return where(all, func(vs *mesh.VirtualService) bool { return vs != nil && len(vs.Hosts) > 0 })
}

// routesTo returns the VirtualServices that, with their delegates, have a host as a destination.
func routesTo(c *memo.Ctx, host string) []*mesh.VirtualService {
	refs := slices.Clone(routesByDestination.Refs(c, host))
	for _, ref := range refs {
		refs = append(refs, routesByDelegate.Refs(c, ref)...)
	}
	return resolved(c, refs)
}

// callsTo follows gateways, and the addresses in workloads' environments, through the routes to a host.
func callsTo(c *memo.Ctx, host string) []call {
	var calls []call
	for _, vs := range routesTo(c, host) {
		gateways, mentions := gatewayCallers(c, vs), mentionsOf(c, vs.Hosts...)
		for _, l := range legsOf(vs) {
			for _, h := range where(l.hops, func(h hop) bool { return h.GetHost() == host && !h.idle && !h.mirror }) {
				for _, from := range gateways {
					if from.takes(l) && !assumed(from.Workload) {
						calls = append(calls, call{from, h.GetPort().GetNumber(), h.GetSubset(), h.at, ""})
					}
				}
				for _, m := range mentions {
					if from := (caller{Workload: m.from}); loads(c, m.from, vs) && from.takes(l) {
						calls = append(calls, call{from, cmp.Or(h.GetPort().GetNumber(), m.port), h.GetSubset(), m.at, ""})
					}
				}
			}
		}
	}
	for _, m := range mentionsOf(c, host) {
		if !slices.ContainsFunc(resolved(c, routesByHost.Refs(c, host)), func(vs *mesh.VirtualService) bool { return loads(c, m.from, vs) }) {
			calls = append(calls, call{caller{Workload: m.from}, m.port, "", m.at, m.authority})
		}
	}
	return append(calls, checksTo(c, host)...)
}

var policiesByProvider = mesh.NewIndex("check.policiesByProvider", func(o *resource.Object, _ mesh.Options) []string {
	return []string{authorization(o).GetProvider().GetName()}
}, resource.AuthorizationPolicy)

// checksTo returns the calls that proxies make to a host as their external authorizer.
func checksTo(c *memo.Ctx, host string) (calls []call) {
	for _, declared := range mesh.Config(c).GetExtensionProviders() {
		if address := addressOf(declared); address != nil && providerHost(address) == host {
			for _, policy := range policiesByProvider.Objects(c, declared.GetName()) {
				for _, w := range governed(c, policy) {
					calls = append(calls, call{from: caller{Workload: w}, port: address.GetPort(), at: policy.At("spec.provider")})
				}
			}
		}
	}
	return calls
}

// arrival is a call as its server sees it.
type arrival struct {
	call
	target mesh.Target
	pool   mesh.Pool
}

// arrivals returns the known calls that reach a workload from others.
func arrivals(c *memo.Ctx, w *mesh.Workload) []arrival {
	var all []arrival
	for _, t := range targetsOf(c, w) {
		service := mesh.ServiceOf(c, t.Service)
		for _, in := range callsTo(c, t.Service.Host) {
			if in.from.Object.Namespace == w.Object.Namespace && in.from.Name == w.Name || in.port != t.Port.Number && (in.port != 0 || len(service.Ports) > 1) {
				continue
			}
			rule := mesh.RuleFor(c, in.from.client(c), t.Service)
			if w.Match(rule.Subset(in.subset).GetLabels()) {
				all = append(all, arrival{in, t, mesh.PoolOf(service, t.Port, rule, in.subset)})
			}
		}
	}
	return all
}
