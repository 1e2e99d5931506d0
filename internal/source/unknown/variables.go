package unknown

import (
	"regexp"
	"strings"

	"github.com/fluxcd/pkg/envsubst"
)

// SetIt is the fix for a variable that has no value.
const SetIt = "give its value with --var NAME=VALUE, or under variables in .telltale.yaml"

// Withheld is the name of the variable that stands for a value whose absence has had its own note.
const Withheld = "missing_value"

// braced matches ${NAME}, with any of the shell's operators. A second $ before it is an escape.
var braced = regexp.MustCompile(`\$?\$\{([A-Za-z_][\w.-]*?)(?:[:=,^#%/](?:\$\{[^{}\n]*\}|[^{}\n])*)?\}`)

// bracketed also matches $(NAME).
var bracketed = regexp.MustCompile(braced.String() + `|\$\(([A-Za-z_][\w.-]*)\)`)

// anyForm also matches $NAME, <some name>, ${some name} and __NAME__. Those may be meant as they are written, unless that
// makes an object invalid.
var anyForm = regexp.MustCompile(bracketed.String() +
	`|\$([A-Z][A-Z0-9_]+)\b|<+_*([A-Za-z][\w. -]*?)_*>+|\$\{([A-Za-z][\w. -]*)\}|\b__([A-Z]\w*?)__\b`)

// bracketedOrWhole also matches a value that is nothing but $NAME.
var bracketedOrWhole = regexp.MustCompile(bracketed.String() + `|^\$[A-Z][A-Z0-9_]+$`)

// HasVariable reports whether a text has a variable in any form.
func HasVariable(text string) bool { return anyForm.MatchString(text) }

// nameIn returns the name of the variable in a match of any of those.
func nameIn(expression string) string {
	return strings.Join(anyForm.FindStringSubmatch(expression)[1:], "")
}

// Substitute replaces each ${NAME} that has a value, and leaves all else as it is.
func Substitute(text string, values map[string]string) string {
	if len(values) == 0 {
		return text
	}
	return braced.ReplaceAllStringFunc(text, func(expression string) string {
		if _, set := values[nameIn(expression)]; !set {
			return expression
		}
		return evaluate(expression, values)
	})
}

// SubstituteAsFlux also applies defaults and escapes. Where Flux would put nothing for a variable that is not set, the
// variable stays.
func SubstituteAsFlux(text string, values map[string]string) string {
	return braced.ReplaceAllStringFunc(text, func(expression string) string { return evaluate(expression, values) })
}

func evaluate(expression string, values map[string]string) string {
	result, err := envsubst.Eval(expression, func(name string) (string, bool) {
		value, set := values[name]
		return value, set
	})
	if err != nil {
		return expression
	}
	return result
}

// inFlow matches a line from the start of a list or mapping in flow style.
var inFlow = regexp.MustCompile(`(?m)(^|[\s:-])[\[{].*$`)

// Parenthesize writes each ${NAME} between [ ] or { } as $(NAME) or as its default, since YAML allows no brace there.
func Parenthesize(text string) string {
	return inFlow.ReplaceAllStringFunc(text, func(line string) string {
		return braced.ReplaceAllStringFunc(SubstituteAsFlux(line, nil), func(expression string) string { return "$(" + nameIn(expression) + ")" })
	})
}
