package check

import (
	"cmp"
	"net/url"
	"strconv"
	"strings"

	"telltale/internal/base/finding"
	"telltale/internal/model/mesh"
)

// tokenKeys asks whether the control plane, which has no sidecar, can fetch each issuer's keys.
func tokenKeys(p *pass) {
	for _, rule := range issuersIn(p.o) {
		address, err := url.Parse(rule.GetJwksUri())
		if err != nil || rule.GetJwksUri() == "" || rule.GetJwks() != "" {
			continue
		}
		broken := func(format string, args ...any) *draft {
			return p.report(finding.KeysUnreachable, rule.at.At(".jwksUri"), format, args...).so("with no keys, every token of this issuer gets 401")
		}
		name, options := address.Hostname(), mesh.OptionsOf(p.c)
		port, _ := strconv.ParseUint(address.Port(), 10, 16) // none is 0
		host := searchPath(name, rootNamespace(p.c), options)[0]
		services := mesh.ServicesNamed(p.c, host)
		if strings.HasSuffix(address.Path, "/openid-configuration") {
			broken("this is the issuer's discovery document, not its key set").fix("use the jwks_uri that the document gives, or leave jwksUri out")
		} else if own := options.Qualify(name, p.o.Namespace); len(services) == 0 && own != name && len(mesh.ServicesNamed(p.c, own)) > 0 {
			broken("the control plane fetches the keys, and in its namespace %s is no service", name).fix("write %s", own)
		}
		for _, s := range services {
			call := mention{port: cmp.Or(uint32(port), schemePorts[address.Scheme])}
			if mode, strict := p.strictServer(call, s); strict {
				broken("the control plane fetches the keys without mutual TLS, which %s requires", s.Host).see(mode.Origin, "the server is STRICT").
					fix("make that port PERMISSIVE, or write the keys under jwks")
			} else if _, has := s.Port(call.port); !has && s.Kubernetes() && s.Addresses != nil {
				broken("%s has no port %d", s.Host, call.port).see(nameOf(s.Object), "the service").fix("use one of %s", some(portNumbers(s)))
			}
		}
	}
}
