package tree

import (
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Text decodes a file by its byte order mark, and gives it \n line ends. With no mark the bytes
// are taken as they are, so that Parse can point at any that are not UTF-8.
func Text(data []byte) string {
	decoded, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), data) // it replaces what is not UTF-16, and never fails
	text := strings.ReplaceAll(strings.ReplaceAll(string(decoded), "\r\n", "\n"), "\r", "\n")
	// Files joined with cat have a mark at the start of each, and `copy a+b` on Windows ends the file with Ctrl-Z.
	text = strings.ReplaceAll(strings.TrimLeft(text, "\ufeff"), "\n\ufeff", "\n")
	return strings.TrimSuffix(text, "\x1a")
}
