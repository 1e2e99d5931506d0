package facts

import (
	"cmp"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/base/memo"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// Address is an address in a container's environment or arguments, which shows that the workload calls it.
type Address struct {
	// From is the caller. If the call is not captured, it is a copy that has no proxy.
	From        *mesh.Workload
	Scheme      string
	Name        string // as it is written
	mesh.Answer        // what Name resolves to
	Port        uint32 // 0 if the address has none
	At          finding.Origin

	container string
	// authority is the Host header that a client would send, if the address is an HTTP URL.
	authority string
}

var (
	anyURL         = regexp.MustCompile(`\bhttps?://[a-z][a-z0-9.:$-]*`) // With a $, it is no address that can be read.
	addressPattern = regexp.MustCompile(`^(?:([a-z][a-z0-9+:]*)://(?:[^@/]*@)?)?([a-z][a-z0-9.-]*)(?::(\d{1,5}))?(?:[/?].*)?$`)
	hostNamed      = regexp.MustCompile(`(HOST|HOSTNAME|ADDR|ADDRESS|ENDPOINT)$`)
	notACall       = regexp.MustCompile(`IMAGE|PUBLIC|ORIGIN|REDIRECT|CALLBACK|ADVERTISE|LISTEN|BIND|ISSUER|AUDIENCE|ALLOWED|PROXY`)
	SchemePorts    = map[string]uint32{"http": 80, "https": 443}
)

// AddressesIn returns the addresses that a workload's containers are given.
func AddressesIn(c *memo.Ctx, w *mesh.Workload) []Address {
	return lists.Map(writtenAddresses(mesh.Object(c, w.Object)), func(a Address) Address {
		if a.From, a.Answer = w, mesh.Resolve(c, a.Name, w.Object.Namespace); !a.captured(c) {
			bare := *w
			bare.Proxy, a.From = "", &bare
		}
		return a
	})
}

// captured is false if the call goes past the caller's sidecar. With no iptables rules, the application is taken to dial the sidecar.
func (a Address) captured(c *memo.Ctx) bool {
	capture := mesh.CaptureOf(c, a.From)
	var to netip.Addr // An invalid address stands for one in the cluster.
	if a.Service != nil && len(a.Service.Addresses) > 0 {
		to, _ = netip.ParseAddr(strings.Split(a.Service.Addresses[0], "/")[0])
	} else if !a.InCluster {
		to = mesh.UnknownServer
	}
	return capture.Off() || !slices.Contains(capture.Bypassing, a.container) && capture.Outbound(to, a.Port)
}

// writtenAddresses reads a pod's environment. An address points at its container, since the value may hold a password.
func writtenAddresses(o *resource.Object) []Address {
	spec := mesh.PodSpec(o)
	if spec == nil {
		return nil
	}
	var all []Address
	for i, container := range spec.Containers {
		for _, value := range addressValues(container) {
			parts := addressPattern.FindStringSubmatch(value)
			if parts == nil || parts[2] == "localhost" {
				continue
			}
			port, _ := strconv.ParseUint(parts[3], 10, 16) // none is 0
			m := Address{Scheme: parts[1], Name: parts[2], container: container.Name, Port: cmp.Or(uint32(port), SchemePorts[parts[1]]),
				At: PodField(o, "spec").At(".containers[%d].name", i)}
			if m.Scheme == "http" {
				m.authority = Authority(parts[2], uint32(port))
			}
			all = append(all, m)
		}
	}
	return all
}

func addressValues(container corev1.Container) (values []string) {
	if container.Name == mesh.ProxyContainer {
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

// Authority is the Host header that a client sends to a host. A port of 0 is left out.
func Authority(host string, port uint32) string {
	if port == 0 {
		return host
	}
	return host + ":" + strconv.Itoa(int(port))
}

var podsByAddress = mesh.NewIndex("check.podsByAddress", func(o *resource.Object, options mesh.Options) []string {
	return slices.Concat(lists.Map(writtenAddresses(o), func(a Address) []string { return options.SearchPath(a.Name, o.Namespace) })...)
}, PodKinds...)

// AddressesOf returns the addresses, in any workload, that resolve to one of the hosts.
func AddressesOf(c *memo.Ctx, hosts ...string) []Address {
	var all []Address
	for _, host := range hosts {
		for _, ref := range podsByAddress.Refs(c, host) {
			if w := mesh.WorkloadOf(c, ref); w != nil {
				all = append(all, lists.Filter(AddressesIn(c, w), func(a Address) bool { return a.Host == host })...)
			}
		}
	}
	return all
}
