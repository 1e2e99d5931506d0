package keyset

import (
	"fmt"
	"regexp"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/types/known/structpb"
)

const maxDepth = 100

var (
	// Strings come first, so that nothing inside one is taken for syntax. Then: a bare name, and a comma at either end of a list.
	looseToken  = regexp.MustCompile(`(?s)"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[A-Za-z_]\w*\s*:|[\[{]\s*,|,\s*[\]}]`)
	looseEscape = regexp.MustCompile(`(?s)\\.|["\x00-\x1f]`)
)

// parseJSON reads JSON as loosely as Envoy does: with single quotes, bare names, trailing commas and raw line breaks.
func parseJSON(text string) (map[string]*structpb.Value, error) {
	var document structpb.Struct
	strict := looseToken.ReplaceAllStringFunc(text, strictToken)
	err := protojson.UnmarshalOptions{RecursionLimit: maxDepth}.Unmarshal([]byte(strict), &document)
	return document.GetFields(), err
}

func strictToken(token string) string {
	switch token[0] {
	case '"', '\'':
		return `"` + looseEscape.ReplaceAllStringFunc(token[1:len(token)-1], strictEscape) + `"`
	case ',':
		return token[1:]
	case '[', '{':
		return token // a comma with nothing before it stays an error
	}
	return `"` + strings.TrimSpace(strings.TrimSuffix(token, ":")) + `":`
}

func strictEscape(text string) string {
	switch {
	case text == `\'`:
		return "'"
	case len(text) == 1:
		return fmt.Sprintf(`\u%04x`, text[0])
	}
	return text
}
