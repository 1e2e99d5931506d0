package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httputil"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"telltale/internal/analysis/ui"
	"telltale/internal/cli/command"
	"telltale/internal/control/debugapi"
)

// addons are those that Istio's samples install, with the labels and ports that they have there.
var addons = []struct {
	name, selector string
	port           int32
}{
	{"grafana", "app.kubernetes.io/name=grafana", 3000},
	{"jaeger", "app=jaeger", 16686},
	{"kiali", "app.kubernetes.io/name=kiali", 20001},
	{"prometheus", "app.kubernetes.io/name=prometheus", 9090},
	{"skywalking", "app=skywalking-ui", 8080},
	{"zipkin", "app=zipkin", 9411},
}

func dashboardCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "dashboard",
		Aliases: []string{"dash", "d"},
		Short:   "Open the control plane's page, an Envoy's admin pages, or an addon",
		Long: "Open the control plane's page: its graph, proxies and problems. A subcommand opens another page.\n" +
			"A page in a cluster is served on loopback, through the API server, until you interrupt the command.",
		Example: "  telltale dashboard\n  telltale dashboard envoy deployment/cart -n shop\n  telltale dashboard grafana --browser=false",
		Args:    cobra.NoArgs,
	}
	client, viewer := remoteFlags(cmd), addViewerFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := clusterUnlessServer(cmd); err != nil {
			return err
		}
		c, err := client()
		if err != nil {
			return err
		}
		if _, err := c.Status(cmd.Context()); err != nil {
			return err
		}
		if c.Tunnel() != nil {
			return viewer.forward(cmd, c.Tunnel(), ui.Path)
		}
		base := strings.TrimSuffix(c.Servers[0], "/")
		if !strings.Contains(base, "://") {
			base = "http://" + base
		}
		return viewer.show(cmd, base+ui.Path)
	}
	envoy := podDashboard("envoy ([TYPE/]NAME[.NAMESPACE] | --selector LABELS)", "a proxy's admin pages", "default", "", envoyAdminPort)
	envoy.Aliases, envoy.Args = []string{"proxy"}, cobra.MaximumNArgs(1)
	refuseFlags(envoy, "give the port as --ui-port", "proxy-admin-port")
	cmd.AddCommand(envoy,
		equivalent("controlz", "`telltale dashboard` opens the control plane's page, and serve's --log-level sets its logging"),
		equivalent("istiod-debug", "`telltale dashboard` opens the control plane's page, and `telltale dump` prints its state"))
	for _, addon := range addons {
		cmd.AddCommand(podDashboard(addon.name, addon.name, "istio-system", addon.selector, addon.port))
	}
	return cmd
}

func podDashboard(use, what, namespace, selector string, port int32) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: "Open " + what, Args: cobra.NoArgs}
	pods, viewer := addPodFlags(cmd, namespace, selector), addViewerFlags(cmd)
	cmd.Flags().Int32Var(&port, "ui-port", port, "the pod's port")
	if selector != "" {
		cmd.Flags().StringVarP(&pods.namespace, "istioNamespace", "i", namespace, "--namespace")
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		tunnels, err := pods.tunnels(cmd, args, port)
		if err != nil {
			return err
		}
		if len(tunnels) > 1 {
			cmd.PrintErrf("note: of %d pods, this is %s\n", len(tunnels), tunnels[0].pod)
		}
		return viewer.forward(cmd, tunnels[0].transport, "/")
	}
	return cmd
}

// viewer shows a page to the user.
type viewer struct {
	address string
	port    int
	browser bool
}

func addViewerFlags(cmd *cobra.Command) *viewer {
	v, flags := &viewer{}, cmd.Flags()
	flags.StringVar(&v.address, "address", "localhost", "the loopback address to listen on")
	flags.IntVarP(&v.port, "port", "p", 0, "the port to listen on (default any that is free)")
	flags.BoolVar(&v.browser, "browser", true, "open the page in a browser")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if !debugapi.IsLoopback(v.address) {
			return errors.New("--address must be on loopback, since the page asks for no password; kubectl port-forward can share one")
		}
		return nil
	}
	return v
}

// forward serves what a tunnel leads to, until a signal. The guard keeps other sites' pages from using it.
func (v *viewer) forward(cmd *cobra.Command, tunnel *http.Transport, path string) error {
	ctx, stop := command.UntilSignal(cmd)
	defer stop()
	listener, err := net.Listen("tcp", net.JoinHostPort(v.address, strconv.Itoa(v.port)))
	if err != nil {
		return err
	}
	relay := &httputil.ReverseProxy{
		Transport: tunnel,
		Rewrite:   func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "http", "localhost" },
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			http.Error(w, "the pod cannot be reached: "+err.Error(), http.StatusBadGateway)
		},
	}
	server := &http.Server{Handler: debugapi.Guard(func() string { return "" }, relay), ReadHeaderTimeout: 10 * time.Second}
	context.AfterFunc(ctx, func() { _ = server.Close() }) // Serve reports how it ended
	if err := v.show(cmd, "http://"+listener.Addr().String()+path); err != nil {
		return errors.Join(err, listener.Close())
	}
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func (v *viewer) show(cmd *cobra.Command, url string) error {
	if _, err := fmt.Fprintln(cmd.OutOrStdout(), url); err != nil || !v.browser {
		return err
	}
	opener := cmp.Or(map[string]string{"darwin": "open", "windows": "explorer"}[runtime.GOOS], "xdg-open")
	if err := exec.Command(opener, url).Start(); err != nil {
		cmd.PrintErrln("note: no browser could be started; open the address yourself")
	}
	return nil
}
