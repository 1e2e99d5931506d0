package cli

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"telltale/internal/control/debugapi"
)

func waitCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "wait",
		Short: "Wait until the current objects are in effect on every proxy",
		Long: "Wait until all that has been written is in effect, every proxy is connected and has accepted it,\n" +
			"and no connection is left under an older policy.\n" +
			"The exit code is 1 if something is wrong that cannot end by itself, or the time runs out.",
		Example: "  cp reviews.yaml mesh/ && telltale wait --timeout 1m",
		Args:    cobra.NoArgs,
	}
	client, output := remoteFlags(cmd), outputFlag(cmd)
	var options debugapi.WaitOptions
	cmd.Flags().DurationVar(&options.Timeout, "timeout", 30*time.Second, "how long to wait; if not given, time spent draining is added")
	cmd.Flags().IntVar(&options.Proxies, "proxies", 0, "also wait until at least this many proxies are connected")
	drain := cmd.Flags().Bool("drain", true, "also wait until connections that were opened under an older policy have ended")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		options.SkipDrain, options.OutlastDrain = !*drain, !cmd.Flags().Changed("timeout")
		c, err := client()
		if err != nil {
			return err
		}
		start := time.Now()
		result, err := c.Wait(cmd.Context(), options)
		if err != nil {
			return err
		}
		if output.value == "json" {
			err = printJSON(cmd.OutOrStdout(), result)
		} else {
			err = printWaitResult(cmd.OutOrStdout(), result, options.Proxies, max(options.Timeout, time.Since(start).Truncate(time.Second)))
		}
		if err == nil && !result.OK {
			return errProblem
		}
		return err
	}
	return cmd
}

func printWaitResult(w io.Writer, result debugapi.WaitResult, least int, waited time.Duration) error {
	var lines []string
	timedOut := false
	for _, outcome := range result.Servers {
		timedOut = timedOut || outcome.TimedOut
		for _, line := range problemLines(outcome.Problems) {
			if len(result.Servers) > 1 {
				line = outcome.Server + ": " + line
			}
			lines = append(lines, line)
		}
	}
	if timedOut {
		lines = append(lines, "timed out after "+waited.String())
	}
	switch {
	case result.OK && result.Synced == 1:
		lines = append(lines, "in effect on 1 proxy")
	case result.OK:
		lines = append(lines, fmt.Sprintf("in effect on %d proxies", result.Synced))
	case result.Synced < least:
		lines = append(lines, fmt.Sprintf("%d of the %d proxies waited for are in sync", result.Synced, least))
	}
	_, err := fmt.Fprintln(w, strings.Join(lines, "\n"))
	return err
}
