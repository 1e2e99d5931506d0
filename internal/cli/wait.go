package cli

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"telltale/internal/control/debugapi"
)

type waitResult struct {
	OK      bool               `json:"ok"`
	Synced  int                `json:"synced"`
	Servers []debugapi.Outcome `json:"servers"`
}

func waitCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "wait",
		Short: "Wait until the current objects are in effect on every connected proxy",
		Long: "Wait until all that has been written is in effect and every connected proxy has accepted it.\n" +
			"The exit code is 1 if an edit is held for good, a grace period ends with its target missing,\n" +
			"a proxy rejects its config, or the time runs out.",
		Example: "  cp reviews.yaml mesh/ && telltale wait --timeout 1m",
		Args:    cobra.NoArgs,
	}
	client, output := remoteFlags(cmd), outputFlag(cmd)
	timeout := cmd.Flags().Duration("timeout", 30*time.Second, "how long to wait")
	least := cmd.Flags().Int("proxies", 0, "also wait until at least this many proxies are connected")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		c, err := client()
		if err != nil {
			return err
		}
		result, err := waitForProxies(cmd, c, time.Now().Add(*timeout), *least)
		if err != nil {
			return err
		}
		if output.value == "json" {
			err = printJSON(cmd.OutOrStdout(), result)
		} else {
			err = printWaitResult(cmd.OutOrStdout(), result, *timeout, *least)
		}
		if err == nil && !result.OK {
			return errProblem
		}
		return err
	}
	return cmd
}

func waitForProxies(cmd *cobra.Command, c debugapi.Client, deadline time.Time, least int) (waitResult, error) {
	const pause = 100 * time.Millisecond
	for {
		outcomes, err := c.Wait(cmd.Context(), max(time.Until(deadline), time.Millisecond))
		result := waitResult{OK: true, Servers: outcomes}
		for _, outcome := range outcomes {
			result.OK, result.Synced = result.OK && outcome.OK, result.Synced+outcome.Synced
		}
		if err != nil || !result.OK || result.Synced >= least {
			return result, err
		}
		if time.Until(deadline) < 2*pause {
			result.OK = false
			return result, nil
		}
		time.Sleep(pause)
	}
}

func printWaitResult(w io.Writer, result waitResult, timeout time.Duration, least int) error {
	var lines []string
	for _, outcome := range result.Servers {
		for _, line := range slices.Concat(cautions(outcome.Status), troubles(outcome.Status), lapses(outcome), laggards(outcome, timeout)) {
			if len(result.Servers) > 1 {
				line = outcome.Server + ": " + line
			}
			lines = append(lines, line)
		}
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

func lapses(outcome debugapi.Outcome) (lines []string) {
	for _, f := range outcome.Lapsed {
		lines = append(lines, oneLine(f.Object.String())+": the grace period ran out, so requests on this route fail", "  "+oneLine(findingLine(f)))
	}
	return lines
}

func laggards(outcome debugapi.Outcome, timeout time.Duration) (lines []string) {
	if !outcome.TimedOut {
		return nil
	}
	if outcome.Unread != "" {
		lines = append(lines, "the latest edits have not been read: "+oneLine(outcome.Unread))
	}
	const shown = 20
	unsettled := slices.DeleteFunc(slices.Clone(outcome.Proxies), func(p debugapi.Proxy) bool { return p.Settled })
	for _, p := range unsettled[:min(len(unsettled), shown)] {
		stale := slices.DeleteFunc(slices.Clone(statusTypes), func(t string) bool { return p.Types[t].State != "STALE" })
		if len(stale) == 0 {
			lines = append(lines, oneLine(p.String())+": is still warming up or dropping old clusters")
		} else {
			lines = append(lines, oneLine(p.String())+": has not accepted "+strings.Join(stale, ", "))
		}
	}
	if len(unsettled) > shown {
		lines = append(lines, fmt.Sprintf("and %d more proxies", len(unsettled)-shown))
	}
	return append(lines, "timed out after "+timeout.String())
}
