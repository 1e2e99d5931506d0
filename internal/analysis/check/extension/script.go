package extension

import (
	"regexp"
	"slices"
	"strings"

	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/analysis/check/rule"
	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/compiler/patch"
	"telltale/internal/envoy/compiled"
)

func inertScript(p *rule.Pass, this *patch.Patch, script jsonValue) {
	const jwtFilter = "envoy.filters.http.jwt_authn"
	code, op := script.GetStringValue(), this.Spec.GetPatch().GetOperation()
	beforeJWT := op == networking.EnvoyFilter_Patch_INSERT_BEFORE && (anchorOf(this.Spec) == "" || anchorOf(this.Spec) == jwtFilter)
	early := op == networking.EnvoyFilter_Patch_INSERT_FIRST || beforeJWT
	if early && strings.Contains(code, jwtFilter) && !strings.Contains(code, "envoy_on_response") {
		p.Report(finding.PatchOrder, this.Origin.At(".patch.operation"),
			"the script reads the claims that %s leaves, and runs before it", jwtFilter).
			Help("use INSERT_BEFORE with the subFilter envoy.filters.http.router")
	}
	if respondsTwice(code) {
		p.Report(finding.FilterConfigInert, script.at, "respond works only in envoy_on_request").
			Note("the script stops there with an error, and the response goes on unchanged").
			Help("change the response's headers and body in place")
	}
	if strings.Contains(code, "function") && !luaEntry.MatchString(code) && !strings.Contains(code, "require") {
		p.Report(finding.FilterConfigInert, script.at, "the script defines neither envoy_on_request nor envoy_on_response").
			Note("Envoy loads it and never calls it").Help("give the entry point one of those two names, and do not make it local")
	}
}

var luaEntry = regexp.MustCompile(`(?m)(^|[;)]|end)\s*function\s+envoy_on_(request|response)\b|envoy_on_(request|response)\s*=`)

var (
	luaFunction = regexp.MustCompile(`function\s+envoy_on_response\s*\(\s*(\w+)\s*\)`)
	luaNext     = regexp.MustCompile(`\bfunction\b`)
)

// respondsTwice reports whether a script calls respond on a response, which Envoy allows only on a request.
func respondsTwice(code string) bool {
	found := luaFunction.FindStringSubmatchIndex(code)
	return found != nil && strings.Contains(luaNext.Split(code[found[1]:], 2)[0], code[found[2]:found[3]]+":respond(")
}

var (
	luaReads  = regexp.MustCompile(`:get\(\s*["']([\w-]+)["']`)
	luaWrites = regexp.MustCompile(`:(?:add|replace)\(\s*["']([\w-]+)["']`)
)

// requestScript returns the Lua of a patch, if it handles only requests. Responses pass the filters in reverse.
func requestScript(p *patch.Patch) string {
	for _, value := range valuesOf(p) {
		if code := value.GetStringValue(); value.is(".inlinecode", ".inlinestring") && !strings.Contains(code, "envoy_on_response") {
			return code
		}
	}
	return ""
}

func headersIn(code string, use *regexp.Regexp) []string {
	return lists.Map(use.FindAllStringSubmatch(code, -1), func(match []string) string { return strings.ToLower(match[1]) })
}

func scriptOrder(p *proxyPass, fate patch.Fate) {
	reader := requestScript(fate.Patch)
	for _, header := range headersIn(reader, luaReads) {
		for _, other := range p.config.Plan.Patches {
			writer := requestScript(other)
			if other == fate.Patch || !slices.Contains(headersIn(writer, luaWrites), header) ||
				slices.Contains(headersIn(writer, luaReads), header) {
				continue
			}
			early, together := runsBefore(touched[*listenerv3.Listener](p, fate, compiled.Listener), reader, writer)
			sameOperation := other.Spec.GetPatch().GetOperation() == fate.Patch.Spec.GetPatch().GetOperation()
			racing := unordered(other, fate.Patch) && sameOperation && anchorOf(other.Spec) == anchorOf(fate.Patch.Spec)
			if early || together && racing {
				p.Report(finding.PatchOrder, fate.Patch.Origin.At(".patch.operation"),
					"the script reads the header %s, and nothing puts it after the script that writes it", header).
					See(other.Origin, "this writes it").Help("insert it after that filter by name, with a higher priority")
			}
		}
	}
}

// runsBefore compares the places of two scripts in the first chain that has both.
func runsBefore(listeners []*listenerv3.Listener, a, b string) (before, together bool) {
	for _, listener := range listeners {
		for _, chain := range listener.GetFilterChains() {
			for _, filter := range chain.GetFilters() {
				config := string(filter.GetTypedConfig().GetValue()) // a list is marshalled in order
				if i, j := strings.Index(config, a), strings.Index(config, b); i >= 0 && j >= 0 {
					return i < j, true
				}
			}
		}
	}
	return false, false
}
