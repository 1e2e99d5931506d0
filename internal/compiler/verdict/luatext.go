package verdict

import (
	"fmt"
	"regexp"
	"strings"
)

var (
	// luaLexeme is the opening of a long string or comment, a line comment, a quoted string, a break or a rare space.
	luaLexeme = regexp.MustCompile(`(?s)(?:--)?\[(=*)\[|--[^\r\n]*|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\bbreak\b|[\f\v]`)
	luaEscape = regexp.MustCompile(`(?s)\\.`)
)

// asLua51 rewrites what LuaJIT takes and the Lua 5.1 parser does not, keeping every line in its place.
// It also describes the first escape that only LuaJIT refuses, if there is one.
func asLua51(code string) (plain, badEscape string) {
	var out strings.Builder
	for rest := code; ; {
		at := luaLexeme.FindStringSubmatchIndex(rest)
		if at == nil {
			return out.String() + rest, badEscape
		}
		out.WriteString(rest[:at[0]])
		lexeme, end := rest[at[0]:at[1]], at[1]
		switch {
		case at[2] >= 0:
			_, after, _ := strings.Cut(rest[end:], "]"+rest[at[2]:at[3]]+"]")
			end = len(rest) - len(after)
			out.WriteString(rest[at[0]:end])
		case lexeme == "break":
			out.WriteString("do break end") // so that statements may follow it
		case lexeme[0] == '"' || lexeme[0] == '\'':
			if escape := unknownEscape(lexeme); escape != "" && badEscape == "" {
				badEscape = fmt.Sprintf("%s on its line %d is not an escape", escape, 1+strings.Count(out.String(), "\n"))
			}
			out.WriteString(lexeme)
		default:
			out.WriteByte(' ')
		}
		rest = rest[end:]
	}
}

func unknownEscape(quoted string) string {
	for _, escape := range luaEscape.FindAllString(quoted, -1) {
		if !strings.ContainsAny(escape[1:], "abfnrtuvxz0123456789\\\"'\r\n") {
			return escape
		}
	}
	return ""
}
