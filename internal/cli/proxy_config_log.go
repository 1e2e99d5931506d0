package cli

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/spf13/cobra"

	"telltale/internal/base/display"
	"telltale/internal/base/lists"
	"telltale/internal/control/debugapi"
)

// envoyAdminPort is where an injected pod's Envoy has its admin pages, on loopback.
const envoyAdminPort = 15000

// podFlags name pods of a cluster, which are reached through its API server.
type podFlags struct {
	cluster             clusterFlags
	namespace, selector string
}

func addPodFlags(cmd *cobra.Command, namespace, selector string) *podFlags {
	f, flags := &podFlags{}, cmd.Flags()
	f.cluster.addConnection(cmd)
	flags.BoolP("use-kube", "k", true, "accepted; the cluster is the one that kubectl would use")
	flags.StringVarP(&f.namespace, "namespace", "n", namespace, "the namespace of the pods")
	flags.StringVarP(&f.selector, "selector", "l", selector, "take the pods with these `labels`")
	return f
}

// podTunnel leads to a port of the pod called NAME.NAMESPACE.
type podTunnel struct {
	pod       string
	transport *http.Transport
}

// tunnels returns one for each running pod that the argument, if there is one, or else the selector names.
func (f *podFlags) tunnels(cmd *cobra.Command, args []string, port int32) (tunnels []podTunnel, err error) {
	if (len(args) == 1) == (f.selector != "") {
		return nil, errors.New("name a pod, or give --selector, but not both")
	}
	client, err := f.cluster.connect()
	if err != nil {
		return nil, err
	}
	name, namespace := splitProxyName(strings.Join(args, ""), f.namespace)
	pods, err := debugapi.RunningPods(cmd.Context(), client, namespace, name, f.selector)
	for _, pod := range pods {
		tunnels = append(tunnels, podTunnel{pod.Name + "." + pod.Namespace, debugapi.PodTunnel(client, pod, port)})
	}
	return tunnels, err
}

func proxyLogCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "log ([TYPE/]NAME[.NAMESPACE] | --selector LABELS | --admin-addr HOST:PORT)",
		Aliases: []string{"o"},
		Short:   "Show or change its log levels",
		Long: "Show or change the log levels of a running Envoy, until it restarts. A pod is reached through the API server.\n" +
			"At debug and trace, Envoy logs the headers of requests, with any credentials in them.",
		Example: "  telltale pc log deployment/cart -n shop --level rbac:debug,jwt:debug\n" +
			"  telltale pc log --admin-addr 127.0.0.1:15000 --reset",
		Args: cobra.MaximumNArgs(1),
	}
	pods, output, flags := addPodFlags(cmd, "default", ""), outputFlag(cmd, "yaml", "short"), cmd.Flags()
	address := flags.String("admin-addr", "", "the admin port of an Envoy that is no pod's, as `HOST:PORT`")
	written := flags.String("level", "", "a `LEVEL` for all loggers, or a list of LOGGER:LEVEL")
	reset := flags.BoolP("reset", "r", false, "go back to the levels that Envoy started with")
	port := flags.Int32("proxy-admin-port", envoyAdminPort, "the port of a pod's admin pages")
	flags.StringP("istioNamespace", "i", "", "accepted; the control plane is not asked")
	cmd.MarkFlagsMutuallyExclusive("level", "reset")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		var levels []debugapi.LogLevel
		if flags.Changed("level") {
			if levels, err = debugapi.ParseLogLevels(*written); err != nil {
				return fmt.Errorf("--level: %w", err)
			}
		}
		admins := map[string]debugapi.Admin{}
		if *address != "" && (len(args) > 0 || pods.selector != "") {
			return errors.New("name pods, or give --admin-addr, but not both")
		} else if *address != "" {
			admins[*address] = debugapi.Admin{Addr: *address, Transport: &http.Transport{}}
		} else {
			tunnels, err := pods.tunnels(cmd, args, *port)
			if err != nil {
				return err
			}
			for _, t := range tunnels {
				admins[t.pod] = debugapi.Admin{Addr: "localhost", Transport: t.transport}
			}
		}
		var failures []error
		now := map[string]map[string]string{}
		for _, name := range lists.SortedKeys(admins) { // one that fails must not keep the others at debug
			if current, err := changeLogLevels(cmd, admins[name], levels, *reset); err != nil {
				failures = append(failures, fmt.Errorf("%s: %w", name, err))
			} else {
				now[name] = current
			}
		}
		return errors.Join(append(failures, printLogLevels(cmd.OutOrStdout(), now, output.value))...)
	}
	return cmd
}

func changeLogLevels(cmd *cobra.Command, admin debugapi.Admin, levels []debugapi.LogLevel, reset bool) (now map[string]string, err error) {
	if reset {
		levels, err = admin.StartingLogLevels(cmd.Context())
	}
	if err == nil && len(levels) > 0 {
		err = admin.SetLogLevels(cmd.Context(), levels)
	}
	if err != nil {
		return nil, err
	}
	return admin.LogLevels(cmd.Context())
}

func printLogLevels(w io.Writer, levels map[string]map[string]string, format string) error {
	if format == "json" || format == "yaml" {
		return printStructured(w, levels, format)
	}
	var text strings.Builder
	for _, proxy := range lists.SortedKeys(levels) {
		text.WriteString(proxy + ":\nactive loggers:\n")
		for _, logger := range lists.SortedKeys(levels[proxy]) {
			text.WriteString("  " + display.Line(logger) + ": " + levels[proxy][logger] + "\n")
		}
	}
	_, err := io.WriteString(w, text.String())
	return err
}
