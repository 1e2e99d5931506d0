package verdict

import (
	"errors"
	"regexp/syntax"
	"strings"

	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// MaxRegexProgram is the limit in the agent's bootstrap. Envoy's own default is 100.
const MaxRegexProgram = 32768

func (w *walk) regex(pattern string, ownLimit *wrapperspb.UInt32Value) {
	// RE2 reads bytes, and has \C for any of them.
	latin1 := make([]rune, len(pattern))
	for i := range len(pattern) {
		latin1[i] = rune(pattern[i])
	}
	parsed, err := syntax.Parse(string(latin1), syntax.Perl)
	if bad, ok := errors.AsType[*syntax.Error](err); ok {
		f := w.reject("regex", "%q is not a valid RE2 expression: %s: %s", pattern, bad.Code, bad.Expr).
			fix("RE2 has no lookahead, lookbehind or backreferences; escape special characters with a backslash")
		f.unsure = bad.Expr == `\C` || bad.Code == syntax.ErrNestingDepth || bad.Code == syntax.ErrLarge ||
			len(string(latin1)) != len(pattern) || strings.HasPrefix(strings.ToLower(bad.Expr), `\p`)
		return
	}
	limit := MaxRegexProgram
	if ownLimit != nil {
		limit = min(limit, int(ownLimit.GetValue()))
	}
	// Go's compiler is not RE2's, which drops a literal after ^ and merges alternatives. So only a size far from the limit is certain.
	const overhead, widestClass = 3, 12
	least, most := overhead, overhead+1+positions(parsed)*widestClass
	if !strings.ContainsAny(pattern, "^|") && !strings.Contains(pattern, `\A`) {
		least += positions(parsed) / 2
	}
	if most > limit {
		w.reject("regex", "the expression compiles to between %d and %d instructions, and the limit is %d", least, most, limit).
			fix("repeat less or split it, and do not set max_program_size").unsure = least <= limit
	}
}

func regexCase(w *walk, m *matcherv3.StringMatcher) {
	if m.GetIgnoreCase() && m.GetSafeRegex() != nil {
		w.reject("ignore_case", "ignore_case cannot be used with safe_regex").with("safe_regex").fix("start the expression with (?i)")
	}
}

// positions counts the characters and classes of an expression, with each repetition written out.
func positions(re *syntax.Regexp) int {
	n := 0
	for _, sub := range re.Sub {
		n += positions(sub)
	}
	switch re.Op {
	case syntax.OpLiteral:
		return len(re.Rune)
	case syntax.OpCharClass, syntax.OpAnyChar, syntax.OpAnyCharNotNL:
		return 1
	case syntax.OpRepeat:
		return n * max(re.Min, re.Max)
	}
	return n
}
