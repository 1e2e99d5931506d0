package cli

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"telltale/internal/control/ca"
	"telltale/internal/protocol/spiffe"
)

func tokenCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "token", Short: "Make join tokens for workloads outside Kubernetes", Args: cobra.NoArgs}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	cmd.AddCommand(tokenCreateCommand())
	return cmd
}

func tokenCreateCommand() *cobra.Command {
	var (
		stateDir, caDir string
		id              spiffe.Identity
		ttl             time.Duration
	)
	cmd := &cobra.Command{
		Use:   "create (--state-dir DIR | --ca-dir DIR)",
		Short: "Print a token with which an agent proves its identity",
		Long: "Print a token with which an agent gets its first certificate. After that the certificate is its proof.\n" +
			"The token also carries the mesh's root, so it is the only file that the agent needs. Treat it as a password.",
		Example: "  telltale token create --state-dir state -n shop --service-account cart > cart.token",
		Args:    cobra.NoArgs,
	}
	flags := cmd.Flags()
	flags.StringVar(&stateDir, "state-dir", "", "the state folder of serve")
	flags.StringVar(&caDir, "ca-dir", "", "the folder of your own CA, if serve was given one")
	flags.StringVarP(&id.Namespace, "namespace", "n", "default", "the workload's namespace")
	flags.StringVar(&id.ServiceAccount, "service-account", "default", "the workload's service account")
	flags.DurationVar(&ttl, "ttl", time.Hour, "how long the token can be used")
	cmd.MarkFlagsOneRequired("state-dir", "ca-dir")
	output := outputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if ttl <= 0 {
			return errors.New("--ttl must be more than 0")
		}
		store := ca.StateFolder(stateDir)
		if caDir != "" {
			store = ca.CACerts(caDir)
		}
		root, err := ca.Load(cmd.Context(), store)
		if errors.Is(err, ca.ErrNoRoot) {
			return fmt.Errorf("%w; run telltale serve with this --state-dir first", err)
		} else if err != nil {
			return err
		}
		expires := time.Now().Add(ttl).UTC()
		token, err := root.NewToken(id, expires)
		if err != nil {
			return err
		}
		if output.value == "json" {
			return printJSON(cmd.OutOrStdout(), struct {
				Token string `json:"token"`
				spiffe.Identity
				Expires time.Time `json:"expires"`
			}{token, id, expires})
		}
		_, err = fmt.Fprintln(cmd.OutOrStdout(), token)
		return err
	}
	return cmd
}
