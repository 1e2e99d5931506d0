package health

import (
	"fmt"
	"net/url"

	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
	"telltale/internal/source/jwks"
)

// keyProblems reports each RequestAuthentication whose keys are not in effect, or cannot be refreshed.
func (m *Monitor) keyProblems() (problems []Problem) {
	type use struct {
		object   finding.Ref
		url      string
		inEffect bool
	}
	var uses []use
	m.Engine.Read(func(c *memo.Ctx) {
		for _, ref := range mesh.RefsOfKind(c, resource.RequestAuthentication) {
			if !mesh.Discovered(c, ref.Namespace) {
				continue
			}
			for _, need := range jwks.Needs(mesh.Object(c, ref)) {
				uses = append(uses, use{ref, need.URI, mesh.Object(c, finding.Ref{Kind: resource.KeySet, Name: need.URI}) != nil})
			}
		}
	})
	for _, u := range uses {
		p, failure := Problem{Kind: KindKeys, Object: u.object}, m.KeyFailure(u.url)
		switch {
		case u.inEffect && failure == nil:
			continue
		case u.inEffect:
			p.Severity, p.Message = Warning, fmt.Sprintf("cannot be refreshed, so the last good ones stay in force: %v", failure)
		case failure == nil:
			p.Severity, p.Message = Pending, "are being fetched, and until then every token is refused"
		default:
			p.Severity, p.Message = Error, fmt.Sprintf("have never been fetched, so every token is refused: %v", failure)
		}
		p.Message = fmt.Sprintf("%s: the JWT keys at %s %s", u.object, withoutPassword(u.url), p.Message)
		problems = append(problems, p)
	}
	return problems
}

func withoutPassword(address string) string {
	parsed, err := url.Parse(address)
	if err != nil {
		return "a URL that does not parse"
	}
	return parsed.Redacted()
}
