package cli

import (
	"slices"

	"github.com/spf13/cobra"

	"telltale/internal/analysis/check"
	"telltale/internal/analysis/survey"
	"telltale/internal/analysis/trace"
	"telltale/internal/source/load"
)

func traceCommand() *cobra.Command {
	var request trace.Request
	cmd := &cobra.Command{
		Use:   "trace --from NAME.NAMESPACE URL PATH...",
		Short: "Show where a request would go, and which line decides each step",
		Long: `Walk a request through the Envoy config that the manifests compile to.

The URL's scheme is http, https, h2c, grpc, tls or tcp. With a gateway as --from,
the request is one that arrives at that gateway. A step marked ? rests on an
assumption, which it names. Errors that check finds on the path are listed last.
The exit code is 1 if any share of the requests fails.`,
		Example: `  telltale trace --from ingress.shop http://shop.example:18080/ examples/shop
  telltale trace --from scraper.shop http://catalog.shop.internal:19080/ examples/shop
  telltale trace --from outside -X POST --claims '{"iss": "https://login.example", "sub": "alice"}' https://shop.example/cart k8s/`,
		Args: cobra.MinimumNArgs(1),
	}
	input, output, flags := addInputFlags(cmd), outputFlag(cmd), cmd.Flags()
	flags.StringVar(&request.From, "from", "", "the calling pod, Deployment or WorkloadEntry as `NAME.NAMESPACE`, or outside")
	flags.StringVarP(&request.Method, "request", "X", "", "HTTP `method` (default GET)")
	flags.StringArrayVarP(&request.Headers, "header", "H", nil, "a header, as `'name: value'`")
	flags.StringVar(&request.Claims, "claims", "",
		"claims of a well-signed token, as `JSON`; it is a bearer token unless a header or the URL has "+trace.TokenPlace)
	flags.StringVar(&request.Address, "address", "", "`IP` to connect to, in place of what the host resolves to")
	flags.StringVar(&request.SourceIP, "source-ip", "", "`IP` of a caller outside the mesh")
	flags.StringVar(&request.ClientCert, "client-cert", "", "subject alternative `name` in the certificate of a caller that speaks TLS itself")
	cobra.CheckErr(cmd.MarkFlagRequired("from"))
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		t, clean, err := input.loadOne(cmd, args[1:], load.Workload(request.From))
		if err != nil {
			return err
		}
		options := survey.Options{Check: check.Options{Mesh: input.options(), Complete: input.isComplete()}}
		if options.Suppress, err = survey.Suppressions(nil, input.settings); err != nil {
			return err
		}
		request.URL, request.From = args[0], trace.Qualified(request.From, input.namespace)
		result, err := survey.Trace(t, request, options)
		if err != nil {
			return err
		}
		if output.value == "json" {
			err = printJSON(cmd.OutOrStdout(), result)
		} else {
			err = trace.WriteText(cmd.OutOrStdout(), result)
		}
		if err == nil && (!clean || result.Unjudged() || slices.ContainsFunc(result.Outcomes, trace.Outcome.Failed)) {
			return errProblem
		}
		return err
	}
	return cmd
}
