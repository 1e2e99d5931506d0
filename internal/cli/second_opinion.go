package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"

	"github.com/spf13/cobra"

	"telltale/internal/analysis/validate"
	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/model/mesh"
)

func envoyFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().Bool("envoy", false,
		"also ask a real Envoy ($TELLTALE_ENVOY, else on PATH) about the upstream build; this runs the config's Lua")
}

// secondOpinion is validate.Proxy with the Envoy that --envoy means.
func secondOpinion(ctx context.Context, c *memo.Ctx, proxy *mesh.Proxy) ([]finding.Finding, error) {
	path, err := exec.LookPath(cmp.Or(os.Getenv("TELLTALE_ENVOY"), "envoy"))
	if err != nil {
		return nil, fmt.Errorf("--envoy needs an Envoy on PATH or in $TELLTALE_ENVOY: %w", err)
	}
	return validate.Proxy(ctx, path, c, proxy)
}
