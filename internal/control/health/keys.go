package health

import (
	"fmt"
	"net/url"

	"telltale/internal/base/memo"
	"telltale/internal/source/jwks"
)

// keyProblems reports each RequestAuthentication whose keys are not in effect, or cannot be refreshed.
func (m *Monitor) keyProblems() (problems []Problem) {
	var uses []jwks.Use
	m.Engine.Read(func(c *memo.Ctx) { uses = jwks.Uses(c) })
	for _, u := range uses {
		p, failure := Problem{Kind: KindKeys, Object: u.Object}, m.Feed.Keys.Failure(u.URI)
		switch {
		case u.InEffect && failure == nil:
			continue
		case u.InEffect:
			p.Severity, p.Message = Warning, fmt.Sprintf("cannot be refreshed, so the last good ones stay in force: %v", failure)
		case failure == nil:
			p.Severity, p.Message = Pending, "are being fetched, and until then every token is refused"
		default:
			p.Severity, p.Message = Error, fmt.Sprintf("have never been fetched, so every token is refused: %v", failure)
		}
		p.Message = fmt.Sprintf("%s: the JWT keys at %s %s", u.Object, withoutPassword(u.URI), p.Message)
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
