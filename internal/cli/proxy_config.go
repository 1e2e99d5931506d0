package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"telltale/internal/control/debugapi"
	"telltale/internal/envoy/configdump"
	"telltale/internal/protocol/tap"
)

type (
	dumpFilter = configdump.Filter
	dumpTable  = configdump.Table
)

// dumpView is one subcommand of proxy-config.
type dumpView struct {
	names   []string // the name, then istioctl's aliases
	short   string
	page    tap.Page
	filters []string // the flags that apply
	table   func(*configdump.Dump, dumpFilter) (*dumpTable, error)
}

var dumpViews = []dumpView{
	{[]string{"bootstrap", "b"}, "who the proxy is, or with -o json its bootstrap", tap.ConfigDump, nil,
		func(d *configdump.Dump, _ dumpFilter) (*dumpTable, error) { return d.Bootstrap() }},
	{[]string{"clusters", "cluster", "c"}, "its clusters", tap.ConfigDump,
		[]string{"fqdn", "direction", "subset", "port"}, (*configdump.Dump).Clusters},
	{[]string{"listeners", "listener", "l"}, "its listeners and their filter chains", tap.ConfigDump,
		[]string{"address", "type", "port", "verbose"}, (*configdump.Dump).Listeners},
	{[]string{"routes", "route", "r"}, "its route tables", tap.ConfigDump,
		[]string{"name", "verbose"}, (*configdump.Dump).Routes},
	{[]string{"endpoints", "endpoint", "ep"}, "its endpoints and their health", tap.Clusters,
		[]string{"address", "port", "cluster", "status"}, (*configdump.Dump).Endpoints},
	{[]string{"ecds", "ec"}, "its filter configs from ECDS", tap.ConfigDump, nil,
		func(d *configdump.Dump, _ dumpFilter) (*dumpTable, error) { return d.Extensions() }},
	{[]string{"secret", "secrets", "s"}, "its certificates, without their keys", tap.ConfigDump, nil,
		func(d *configdump.Dump, _ dumpFilter) (*dumpTable, error) { return d.Secrets(time.Now()) }},
}

func proxyConfigCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "proxy-config",
		Aliases: []string{"pc"},
		Short:   "Show the config that a running Envoy holds",
		Long: "Show the config that a running Envoy holds, from its own config dump.\n" +
			"The control plane fetches the dump through the proxy's agent; --file reads a saved one.",
		Example: "  telltale proxy-config routes cart.shop --name 80\n  telltale pc c -f dump.json --fqdn reviews",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	all := dumpView{names: []string{"all", "a"}, short: "all of these, or with -o json its whole dump", page: tap.ConfigDump}
	for _, view := range dumpViews {
		cmd.AddCommand(view.command())
		all.filters = append(all.filters, view.filters...)
	}
	cmd.AddCommand(all.command(), proxyLogCommand(),
		equivalent("rootca-compare", "`telltale proxy-config secret` shows the root of each proxy"))
	return cmd
}

func (v dumpView) command() *cobra.Command {
	cmd := &cobra.Command{
		Use: v.names[0] + " (NAME[.NAMESPACE] | --file FILE)", Aliases: v.names[1:], Short: "Show " + v.short, Args: cobra.MaximumNArgs(1),
	}
	client, output, filter := remoteFlags(cmd), outputFlag(cmd, "yaml", "short"), filterFlags(cmd, v.filters)
	namespace := cmd.Flags().StringP("namespace", "n", "default", "the proxy's namespace")
	file := cmd.Flags().StringP("file", "f", "", "a saved /config_dump, or - for standard input")
	whole, partial := false, slices.Contains([]string{"clusters", "routes", "endpoints"}, v.names[0])
	if partial {
		cmd.Flags().BoolVar(&whole, "all", false, "all that the control plane gives the proxy, also what Envoy has not loaded yet")
		cmd.MarkFlagsMutuallyExclusive("all", "file")
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if whole {
			v.page = debugapi.WholeConfig
		}
		var page, loaded []byte
		source := *file
		switch {
		case (len(args) == 1) == (*file != ""):
			return errors.New("name a proxy, or a saved dump with --file, but not both")
		case *file != "":
			page, err = readFileOrStdin(cmd, *file)
		default:
			source = args[0]
			page, loaded, err = fetchAdminPage(cmd, client, args[0], *namespace, v.page, (partial || v.table == nil) && !whole)
		}
		if err != nil {
			return err
		}
		dump, err := configdump.Parse(page)
		if err == nil {
			err = v.print(cmd.OutOrStdout(), dump, filter(), output.value)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", source, err)
		}
		return noteLoaded(cmd.ErrOrStderr(), loaded)
	}
	return cmd
}

func readFileOrStdin(cmd *cobra.Command, file string) ([]byte, error) {
	if file == "-" {
		return io.ReadAll(cmd.InOrStdin())
	}
	return os.ReadFile(file)
}

// fetchAdminPage also returns the page tap.OnDemand, if that is asked for and can be had.
func fetchAdminPage(
	cmd *cobra.Command, client func() (debugapi.Client, error), proxy, namespace string, page tap.Page, withLoaded bool,
) (body, loaded []byte, err error) {
	c, err := client()
	if err != nil {
		return nil, nil, err
	}
	name, namespace := splitProxyName(proxy, namespace)
	if body, err = c.AdminPage(cmd.Context(), name, namespace, string(page)); err == nil && withLoaded {
		loaded, _ = c.AdminPage(cmd.Context(), name, namespace, string(tap.OnDemand)) // an older control plane has no such page
	}
	return body, loaded, err
}

func filterFlags(cmd *cobra.Command, names []string) func() dumpFilter {
	var f dumpFilter
	verbose, flags := true, cmd.Flags()
	texts := map[string]struct {
		value *string
		usage string
	}{
		"address":   {&f.Address, "only this address"},
		"type":      {&f.Type, "only listeners of this type: HTTP, TCP or HTTP+TCP"},
		"name":      {&f.Name, "only the route table of this name"},
		"fqdn":      {&f.FQDN, "only clusters whose host contains this"},
		"direction": {&f.Direction, "only inbound or outbound clusters"},
		"subset":    {&f.Subset, "only clusters whose subset contains this"},
		"cluster":   {&f.Cluster, "only the endpoints of this cluster"},
		"status":    {&f.Status, "only endpoints of this status, such as healthy"},
	}
	for _, name := range names {
		switch {
		case flags.Lookup(name) != nil:
		case name == "port":
			flags.IntVar(&f.Port, name, 0, "only this port")
		case name == "verbose":
			flags.BoolVar(&verbose, name, true, "a row for each filter chain or route")
		default:
			flags.StringVar(texts[name].value, name, "", texts[name].usage)
		}
	}
	return func() dumpFilter {
		f.Brief = !verbose
		return f
	}
}

func (v dumpView) print(w io.Writer, dump *configdump.Dump, filter dumpFilter, format string) error {
	structured := format == "json" || format == "yaml"
	if v.table == nil && structured {
		return printStructured(w, dump.JSON, format)
	}
	if v.table == nil {
		return printAllViews(w, dump, filter)
	}
	table, err := v.table(dump, filter)
	switch {
	case err != nil:
		return err
	case structured && v.names[0] == "bootstrap":
		return printStructured(w, table.Items[0], format)
	case structured:
		return printStructured(w, table.Items, format)
	}
	return printRows(w, append([][]string{table.Header}, table.Rows...))
}

func printStructured[T any](w io.Writer, value T, format string) error {
	if format == "yaml" {
		return printYAML(w, value)
	}
	return printJSON(w, value)
}

func printAllViews(w io.Writer, dump *configdump.Dump, filter dumpFilter) error {
	gap := ""
	for _, view := range dumpViews {
		table, err := view.table(dump, filter)
		if errors.Is(err, configdump.ErrNoEndpoints) || err == nil && len(table.Rows) == 0 {
			continue
		}
		if err == nil {
			_, err = fmt.Fprint(w, gap)
		}
		if err == nil {
			err = printRows(w, append([][]string{table.Header}, table.Rows...))
		}
		if err != nil {
			return err
		}
		gap = "\n"
	}
	return nil
}
