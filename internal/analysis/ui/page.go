// Package ui is the web page that shows a graph: as one file, or live from a server.
//
// The page is the same in both, loads nothing from elsewhere and changes nothing.
// Users' text reaches it only as JSON, and its scripts put that text in text nodes only.
package ui

import (
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"sync"

	"telltale/internal/analysis/graph"
)

//go:embed assets
var assets embed.FS

// page is the HTML on each side of the graph, and the Content-Security-Policy that it carries.
type page struct{ before, after, policy string }

var (
	filePage = sync.OnceValue(func() page { return assemble("'none'") })
	livePage = sync.OnceValue(func() page { return assemble("'self'") })
)

// assemble puts the style and the scripts inline, where the policy admits them by hash and admits nothing else.
func assemble(connect string) (p page) {
	style, script := joined("*.css"), joined("*.js")
	p.policy = fmt.Sprintf("default-src 'none'; style-src %s; script-src %s; connect-src %s; img-src data:; "+
		"base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'", hash(style), hash(script), connect)
	html := strings.NewReplacer("{{.Policy}}", p.policy, "{{.Style}}", style, "{{.Script}}", script).Replace(joined("page.html"))
	p.before, p.after, _ = strings.Cut(html, "{{.Graph}}")
	return p
}

// joined returns the matching assets in order of name.
func joined(pattern string) string {
	var text strings.Builder
	names, _ := fs.Glob(assets, "assets/"+pattern) // embedded files cannot fail to be read
	for _, name := range names {
		content, _ := assets.ReadFile(name)
		text.Write(content)
	}
	// A browser turns CRLF into LF before it hashes a script, and a checkout on Windows may have CRLF.
	return strings.ReplaceAll(text.String(), "\r\n", "\n")
}

func hash(inline string) string {
	sum := sha256.Sum256([]byte(inline))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}

// WriteHTML writes the page as one file, with the graph in it.
func WriteHTML(w io.Writer, g *graph.Graph) error {
	data, err := json.Marshal(g) // it escapes <, so no name can end the script element
	if err != nil {
		return err
	}
	_, err = io.WriteString(w, filePage().before+string(data)+filePage().after)
	return err
}
