package auth

import (
	"cmp"
	"net/url"
	"strconv"
	"strings"

	"telltale/internal/analysis/check/facts"
	"telltale/internal/analysis/check/rule"
	"telltale/internal/analysis/check/words"
	"telltale/internal/base/finding"
	"telltale/internal/model/mesh"
)

func tokenKeys(p *rule.Pass) {
	for _, rule := range facts.IssuersIn(p.Object) {
		address, err := url.Parse(rule.GetJwksUri())
		if err != nil || rule.GetJwksUri() == "" || rule.GetJwks() != "" {
			continue
		}
		broken := func(format string, args ...any) *finding.Draft {
			return p.Report(finding.KeysUnreachable, rule.At.At(".jwksUri"), format, args...).
				Note("with no keys, every token of this issuer gets 401")
		}
		name, options := address.Hostname(), mesh.OptionsOf(p.Ctx)
		port, _ := strconv.ParseUint(address.Port(), 10, 16) // none is 0
		host := mesh.Resolve(p.Ctx, name, facts.RootNamespace(p.Ctx)).Host
		services := mesh.ServicesNamed(p.Ctx, host)
		if strings.HasSuffix(address.Path, "/openid-configuration") {
			broken("this is the issuer's discovery document, not its key set").
				Help("use the jwks_uri that the document gives, or leave jwksUri out")
		} else if own := options.Qualify(name, p.Namespace); len(services) == 0 && own != name && len(mesh.ServicesNamed(p.Ctx, own)) > 0 {
			broken("the control plane fetches the keys, and in its namespace %s is no service", name).Help("write %s", own)
		}
		for _, s := range services {
			number := cmp.Or(uint32(port), facts.SchemePorts[address.Scheme])
			if mode, strict := facts.StrictServer(p.Ctx, number, s); strict {
				broken("the control plane fetches the keys without mutual TLS, which %s requires", s.Host).
					See(mode.Origin, "the server is STRICT").
					Help("make that port PERMISSIVE, or write the keys under jwks")
			} else if _, has := s.Port(number); !has && s.Kubernetes() && s.Addresses != nil {
				broken("%s has no port %d", s.Host, number).See(s.Object.AtName(), "the service").
					Help("use one of %s", words.List(facts.PortNumbers(s)))
			}
		}
	}
}
