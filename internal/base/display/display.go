// Package display prints users' text so that it stays text: it starts no line of its own and steers no terminal.
package display

import (
	"bytes"
	"encoding/json"
	"strconv"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v2"
)

// Line writes line breaks, control characters and invisible formatting as Go escapes, such as \n and \x1b.
func Line(text string) string {
	var out strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}

// Lines is Line for text whose line breaks are meant.
func Lines(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = Line(line)
	}
	return strings.Join(lines, "\n")
}

// YAML converts a JSON document to YAML with sorted keys.
//
// It decodes the document as JSON. A YAML parser, which other converters use, refuses
// characters that JSON allows in a string, such as U+0092, and folds others into spaces.
func YAML(document []byte) ([]byte, error) {
	decoder := json.NewDecoder(bytes.NewReader(document))
	decoder.UseNumber()
	var value any
	if err := decoder.Decode(&value); err != nil {
		return nil, err
	}
	return yaml.Marshal(value)
}
