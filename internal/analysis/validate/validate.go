// Package validate asks a real Envoy for a second opinion, through envoy --mode validate.
//
// Envoy builds the config with its production code and stops at the first
// error. It opens the files that the config names and runs the top level of
// every Lua script, so only trusted config may be given to it.
package validate

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	"google.golang.org/protobuf/proto"

	"telltale/internal/envoy/compiled"
)

// Refusal is Envoy's first objection.
type Refusal struct {
	Message  string             // Envoy's own words
	Resource *compiled.Resource // the one at fault
}

// Run returns nil if the Envoy at envoyPath accepts the snapshot, which must be of the upstream build.
func Run(ctx context.Context, envoyPath string, s compiled.Snapshot) (*Refusal, error) {
	dir, err := os.MkdirTemp("", "telltale-validate")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }() // nothing is lost if this fails
	parts := staticParts(s)
	e := envoy{envoyPath, filepath.Join(dir, "bootstrap.pb")}
	message, err := e.validate(ctx, parts)
	if message == "" || err != nil {
		return nil, err
	}
	// Few of Envoy's messages name the resource, so find the shortest run of parts that it refuses.
	accepted, refused := -1, len(parts)
	for refused-accepted > 1 {
		middle := (accepted + refused) / 2
		switch m, err := e.validate(ctx, parts[:middle]); {
		case err != nil:
			return nil, err
		case m == "":
			accepted = middle
		default:
			refused, message = middle, m
		}
	}
	if refused == 0 {
		return nil, fmt.Errorf("%s refuses even an empty config: %s", envoyPath, message)
	}
	return &Refusal{message, parts[refused-1].source}, nil
}

type envoy struct{ path, bootstrapFile string }

// validate returns Envoy's objection, or nothing.
func (e envoy) validate(ctx context.Context, parts []part) (string, error) {
	// Binary, so that an unknown type fails where it would over xDS, and not in the JSON parser.
	encoded, err := proto.Marshal(bootstrap(parts))
	if err != nil {
		return "", err
	}
	if err := os.WriteFile(e.bootstrapFile, encoded, 0o600); err != nil {
		return "", err
	}
	out, err := exec.CommandContext(ctx, e.path, "--mode", "validate", "-c", e.bootstrapFile,
		"--allow-unknown-static-fields", "-l", "critical", "--log-format", "%v").CombinedOutput()
	if ctx.Err() != nil {
		return "", ctx.Err()
	}
	// With a shared stats scope, Envoy 1.40 gives its answer and then crashes as it shuts down.
	answer, _, _ := bytes.Cut(out, []byte("Caught Segmentation fault"))
	match := objection.FindSubmatch(answer)
	switch {
	case bytes.Contains(answer, []byte(e.bootstrapFile+"' OK")):
		return "", nil
	case err == nil:
		return "", fmt.Errorf("%s does not answer as Envoy does: %q", e.path, lastLine(out))
	case match == nil:
		return "", fmt.Errorf("run %s: %w: %s", e.path, err, lastLine(out))
	}
	return strings.TrimSpace(configDump.ReplaceAllString(string(match[1]), "$1")), nil
}

var (
	objection = regexp.MustCompile(`(?s)error initializing configuration '.*?bootstrap\.pb': (.+)`)
	// Envoy puts the whole message before a broken constraint, and that may hold secrets.
	configDump = regexp.MustCompile(`(?s)^.*: (Proto constraint validation failed)`)
)

func lastLine(out []byte) []byte {
	out = bytes.TrimSpace(out)
	return out[bytes.LastIndexByte(out, '\n')+1:]
}
