package cli

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"unicode"

	"github.com/spf13/cobra"

	"telltale/internal/control/debugapi"
	"telltale/internal/control/health"
)

// remoteFlags adds the flags of a command that asks a running control plane, and returns the way to its client.
func remoteFlags(cmd *cobra.Command) func() (debugapi.Client, error) {
	flags := cmd.Flags()
	servers := flags.StringSlice("server", []string{debugapi.DefaultAddr}, "the --http-addr of serve, or of each of several")
	tokenFile := flags.String("debug-token-file", "", "a file with serve's token, which is needed off loopback")
	var cluster clusterFlags
	var install debugapi.Install
	cluster.addConnection(cmd)
	flags.BoolVarP(&cluster.usual, "use-kube", "k", false, "ask the control plane in the cluster that kubectl would use")
	flags.StringVarP(&install.Revision, "revision", "r", "", "which control plane, if the cluster has several")
	flags.StringVar(&install.Namespace, "system-namespace", "", "the namespace of the cluster's control plane (default any)")
	refuseFlags(cmd, "the control plane is found in any namespace, and --system-namespace chooses among several",
		"istioNamespace,i", "istio-namespace")
	return func() (debugapi.Client, error) {
		switch {
		case cluster.given() && (flags.Changed("server") || *tokenFile != ""):
			return debugapi.Client{}, errors.New("give a cluster, or --server and --debug-token-file, but not both")
		case cluster.given():
			client, err := cluster.connect()
			if err != nil {
				return debugapi.Client{}, err
			}
			return debugapi.InCluster(cmd.Context(), client, install)
		case install != (debugapi.Install{}):
			return debugapi.Client{}, errors.New("--revision and --system-namespace need --use-kube, --kubeconfig or --context")
		case len(*servers) == 0 || slices.Contains(*servers, ""):
			return debugapi.Client{}, errors.New("--server must be HOST:PORT or a URL")
		}
		token, err := readDebugToken(*tokenFile)
		return debugapi.Client{Servers: *servers, Token: token}, err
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

// problemLines returns the problems as text for a terminal.
func problemLines(problems []health.Problem) (lines []string) {
	for _, p := range problems {
		for _, line := range p.Lines() {
			lines = append(lines, oneLine(line))
		}
	}
	return lines
}
