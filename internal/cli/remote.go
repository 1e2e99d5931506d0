package cli

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/spf13/cobra"

	"telltale/internal/base/finding"
	"telltale/internal/control/debugapi"
)

// remoteFlags adds the flags of a command that asks a running control plane, and returns the way to its client.
func remoteFlags(cmd *cobra.Command) func() (debugapi.Client, error) {
	servers := cmd.Flags().StringSlice("server", []string{debugapi.DefaultAddr}, "the --http-addr of serve; on Kubernetes any one replica's, and else list each")
	tokenFile := cmd.Flags().String("debug-token-file", "", "a file with serve's token, which is needed off loopback")
	return func() (debugapi.Client, error) {
		if len(*servers) == 0 || slices.Contains(*servers, "") {
			return debugapi.Client{}, errors.New("--server must be HOST:PORT or a URL")
		}
		token, err := readDebugToken(*tokenFile)
		if err != nil {
			return debugapi.Client{}, err
		}
		return debugapi.Client{Servers: *servers, Token: token}.WithReplicas(cmd.Context())
	}
}

// splitProxyName reads NAME.NAMESPACE. A name may hold dots and a namespace may not.
func splitProxyName(arg, namespace string) (string, string) {
	arg = strings.TrimPrefix(arg, "pod/")
	if i := strings.LastIndex(arg, "."); i >= 0 {
		return arg[:i], arg[i+1:]
	}
	return arg, namespace
}

// oneLine keeps text that came from a proxy from driving the terminal.
func oneLine(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}

func printRows(w io.Writer, rows [][]string) error {
	var table strings.Builder
	aligned := tabwriter.NewWriter(&table, 0, 8, 3, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = oneLine(cell)
		}
		if _, err := fmt.Fprintln(aligned, strings.Join(cells, "\t")); err != nil {
			return err
		}
	}
	if err := aligned.Flush(); err != nil {
		return err
	}
	for line := range strings.Lines(table.String()) {
		if _, err := fmt.Fprintln(w, strings.TrimRight(line, " \n")); err != nil {
			return err
		}
	}
	return nil
}

var statusTypes = []string{"CDS", "LDS", "EDS", "RDS", "ECDS", "SDS"}

// troubles describes all that is wrong, each cause once however many proxies it hits.
func troubles(status debugapi.Status) (lines []string) {
	if !status.Ready {
		lines = append(lines, "the control plane is not ready, and answers no proxy")
	}
	if len(status.Unreachable) > 0 {
		lines = append(lines, "the API server cannot be watched, so edits do not arrive: "+someOf(status.Unreachable))
	}
	if status.CAExpiry.Passed() {
		lines = append(lines, status.CAExpiry.String())
	}
	for _, f := range status.Unreadable {
		lines = append(lines, findingLine(f))
	}
	for _, hold := range status.Holds {
		until := "until it is put right"
		if !hold.Until.IsZero() {
			until = "for up to " + max(0, time.Until(hold.Until)).Round(time.Second).String() + " more"
		}
		lines = append(lines, fmt.Sprintf("%s is held (%s) %s; in effect: %s", hold.Object, hold.Reason, until, hold.Effect))
		for _, f := range hold.Findings {
			lines = append(lines, "  "+findingLine(f))
		}
	}
	lines = append(lines, proxyTroubles(status.Proxies)...)
	for i, line := range lines {
		lines[i] = oneLine(line)
	}
	return lines
}

// cautions are worth saying, and no reason to fail a deploy.
func cautions(status debugapi.Status) (lines []string) {
	if status.Unsaved != "" {
		lines = append(lines, "warning: last good versions cannot be saved, so a restart would forget recent edits: "+oneLine(status.Unsaved))
	}
	if expiry := status.CAExpiry; expiry != nil && !expiry.Expired {
		lines = append(lines, "warning: "+expiry.String())
	}
	return lines
}

func findingLine(f finding.Finding) string {
	if f.File == "" {
		return fmt.Sprintf("%s [%s]", f.Message, f.Code)
	}
	return fmt.Sprintf("%s: %s [%s]", f.Position, f.Message, f.Code)
}

func proxyTroubles(proxies []debugapi.Proxy) (lines []string) {
	var order []string
	hit, causes := map[string][]string{}, map[string][]debugapi.Cause{}
	note := func(p debugapi.Proxy, what string, from []debugapi.Cause) {
		if hit[what] == nil {
			order, causes[what] = append(order, what), from
		}
		hit[what] = append(hit[what], p.String())
	}
	for _, p := range proxies {
		if p.Error != "" {
			note(p, "config cannot be compiled: "+p.Error, nil)
		}
		for _, t := range statusTypes {
			for _, f := range p.Types[t].Faults {
				verb := "rejected"
				if f.Withheld {
					verb = "withheld"
				}
				note(p, fmt.Sprintf("%s %s: %s", strings.TrimSpace(t+" "+strings.Join(f.Resources, ", ")), verb, f.Reason), f.Causes)
			}
		}
	}
	for _, what := range order {
		lines = append(lines, someOf(hit[what])+": "+what)
		for _, cause := range causes[what] {
			lines = append(lines, "  from "+cause.String())
		}
	}
	return lines
}

func someOf(names []string) string {
	const shown = 3
	if len(names) <= shown {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
}
