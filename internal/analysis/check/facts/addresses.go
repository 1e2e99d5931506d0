package facts

import (
	"cmp"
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
	From   *mesh.Workload
	Scheme string
	Host   string
	Port   uint32 // 0 if it tells none
	At     finding.Origin
	// authority is the Host header that a client would send, if the address is an HTTP URL.
	authority string
}

var (
	anyURL         = regexp.MustCompile(`\bhttps?://[a-z][a-z0-9.:-]*`)
	addressPattern = regexp.MustCompile(`^(?:([a-z][a-z0-9+:]*)://(?:[^@/]*@)?)?([a-z][a-z0-9.-]*)(?::(\d{1,5}))?(?:[/?].*)?$`)
	hostNamed      = regexp.MustCompile(`(HOST|HOSTNAME|ADDR|ADDRESS|ENDPOINT)$`)
	notACall       = regexp.MustCompile(`IMAGE|PUBLIC|ORIGIN|REDIRECT|CALLBACK|ADVERTISE|LISTEN|BIND|ISSUER|AUDIENCE|ALLOWED|PROXY`)
	SchemePorts    = map[string]uint32{"http": 80, "https": 443}
)

// AddressesIn reads the addresses in a pod's environment. It points at the container, since the value may hold a password.
func AddressesIn(o *resource.Object, options mesh.Options) []Address {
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
			m := Address{Scheme: parts[1], Port: cmp.Or(uint32(port), SchemePorts[parts[1]]),
				At: PodField(o, "spec").At(".containers[%d].name", i)}
			if m.Scheme == "http" {
				m.authority = Authority(parts[2], uint32(port))
			}
			for _, m.Host = range SearchPath(parts[2], o.Namespace, options) {
				all = append(all, m)
			}
		}
	}
	return all
}

func addressValues(container corev1.Container) (values []string) {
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

// Authority is the Host header that a client sends to a host. A port of 0 is left out.
func Authority(host string, port uint32) string {
	if port == 0 {
		return host
	}
	return host + ":" + strconv.Itoa(int(port))
}

var podsByAddress = mesh.NewIndex("check.byMention", func(o *resource.Object, options mesh.Options) []string {
	return lists.Map(AddressesIn(o, options), func(m Address) string { return m.Host })
}, PodKinds...)

// AddressesOf returns the addresses, in any workload, that name one of the hosts.
func AddressesOf(c *memo.Ctx, hosts ...string) []Address {
	var all []Address
	for _, host := range hosts {
		for _, o := range podsByAddress.Objects(c, host) {
			for _, m := range AddressesIn(o, mesh.OptionsOf(c)) {
				if m.From = mesh.WorkloadOf(c, o.Ref); m.From != nil && m.Host == host {
					all = append(all, m)
				}
			}
		}
	}
	return all
}
