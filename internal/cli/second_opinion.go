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
	"telltale/internal/compiler/engine"
	"telltale/internal/model/mesh"
)

func envoyFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().Bool("envoy", false,
		"also ask a real Envoy ($TELLTALE_ENVOY, else on PATH) about the upstream build; this runs the config's Lua")
}

// secondOpinion returns a real Envoy's first objection to a proxy's config for the upstream build, without a position.
func secondOpinion(ctx context.Context, c *memo.Ctx, proxy *mesh.Proxy) ([]finding.Finding, error) {
	path, err := exec.LookPath(cmp.Or(os.Getenv("TELLTALE_ENVOY"), "envoy"))
	if err != nil {
		return nil, fmt.Errorf("--envoy needs an Envoy on PATH or in $TELLTALE_ENVOY: %w", err)
	}
	stock := *proxy
	stock.Build = mesh.Upstream
	config := engine.Compile(c, &stock, engine.Asked{})
	refusal, err := validate.Run(ctx, path, config.Snapshot)
	if err != nil || refusal == nil {
		return nil, err
	}
	f := finding.New(finding.EnvoyRejected, config.Suspect(refusal.Resource), "Envoy says: "+refusal.Message,
		"correct what Envoy names; `telltale render --patches` shows what each patch changed")
	if r := refusal.Resource; r != nil {
		f.Notes = []string{fmt.Sprintf("in %s %s of %s.%s", r.Type, r.Name, proxy.Name, proxy.Namespace)}
	}
	return []finding.Finding{f}, nil
}
