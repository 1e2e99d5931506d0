package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"github.com/spf13/cobra"
	"google.golang.org/protobuf/encoding/protojson"

	"telltale/internal/analysis/render"
	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/compiler/engine"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

type renderCommand struct {
	input       *inputFlags
	output      *choice
	proxy, node string
	listeners   []string
	patches     bool
	envoy       *bool
}

func newRenderCommand() *cobra.Command {
	r := &renderCommand{}
	cmd := &cobra.Command{
		Use:   "render (--proxy NAME.NAMESPACE | --node FILE) PATH...",
		Short: "Print the Envoy config that one proxy would get",
		Long: `Print the Envoy config that one proxy would get, as compiled and patched.

The config is printed even where Envoy would refuse it; the reasons go to
standard error and the exit code is 1.`,
		Example: `  telltale render --proxy ingress.shop examples/shop
  telltale render --proxy ingress.shop --patches examples/shop`,
		RunE: r.run,
	}
	r.input, r.output, r.envoy = addInputFlags(cmd), outputFlag(cmd, "yaml"), envoyFlag(cmd)
	flags := cmd.Flags()
	flags.StringVar(&r.proxy, "proxy", "", "the pod, Deployment or WorkloadEntry whose proxy to render, as `NAME.NAMESPACE`")
	flags.StringVar(&r.node, "node", "", "`file` with the xDS Node as JSON, or - for standard input")
	flags.StringArrayVar(&r.listeners, "listener", nil, "ask for a listener by `name`, as proxyless gRPC does")
	flags.BoolVar(&r.patches, "patches", false, "show what each EnvoyFilter patch did, with a diff, in place of the config")
	cmd.MarkFlagsOneRequired("proxy", "node")
	cmd.MarkFlagsMutuallyExclusive("proxy", "node")
	return cmd
}

func (r *renderCommand) run(cmd *cobra.Command, paths []string) error {
	if r.node == "-" && slices.Contains(paths, "-") {
		return errors.New("the node and the manifests cannot both come from standard input")
	}
	e, clean, err := r.input.loadMesh(cmd, paths, r.proxy)
	if err != nil {
		return err
	}
	e.Read(func(c *memo.Ctx) { err = r.render(cmd, c) })
	if err == nil && !clean {
		return errProblem
	}
	return err
}

func (r *renderCommand) render(cmd *cobra.Command, c *memo.Ctx) error {
	proxy, err := r.findProxy(cmd, c)
	if err != nil {
		return err
	}
	config := engine.Compile(c, proxy, engine.Asked{Listeners: r.listeners})
	if r.patches {
		err = r.printPatches(cmd.OutOrStdout(), c, config)
	} else {
		err = r.printConfig(cmd.OutOrStdout(), config)
	}
	if err != nil {
		return err
	}
	rejections := config.Rejections()
	if *r.envoy {
		objections, err := secondOpinion(cmd.Context(), c, proxy)
		if err != nil {
			return err
		}
		rejections = append(rejections, objections...)
	}
	if len(rejections) == 0 {
		return nil
	}
	resource.Locate(rejections, func(ref finding.Ref) *resource.Object { return mesh.Object(c, ref) })
	if err := finding.WriteText(cmd.ErrOrStderr(), finding.Sorted(rejections)); err != nil {
		return err
	}
	return errProblem
}

func (r *renderCommand) findProxy(cmd *cobra.Command, c *memo.Ctx) (*mesh.Proxy, error) {
	if r.node == "" {
		proxy, err := r.input.proxyNamed(c, r.proxy)
		if err == nil && len(r.listeners) > 0 {
			asGRPC := *proxy
			asGRPC.Type, proxy = mesh.Proxyless, &asGRPC
		}
		return proxy, err
	}
	read := func() ([]byte, error) { return os.ReadFile(r.node) }
	if r.node == "-" {
		read = func() ([]byte, error) { return io.ReadAll(cmd.InOrStdin()) }
	}
	text, err := read()
	if err != nil {
		return nil, err
	}
	node := new(corev3.Node)
	if err := protojson.Unmarshal(text, node); err != nil {
		return nil, fmt.Errorf("--node %s: %w", r.node, err)
	}
	proxy, err := mesh.ParseNode(node, mesh.OptionsOf(c))
	if err == nil && cmd.Flags().Changed("proxy-build") {
		proxy.Build = mesh.OptionsOf(c).Build
	}
	return proxy, err
}

func (r *renderCommand) printConfig(w io.Writer, config *engine.Config) error {
	rendered, err := render.Snapshot(config.Snapshot)
	if err != nil {
		return err
	}
	if r.output.value == "json" {
		return printJSON(w, rendered)
	}
	return printYAML(w, rendered)
}

func (r *renderCommand) printPatches(w io.Writer, c *memo.Ctx, config *engine.Config) error {
	reports, err := render.Patches(c, config)
	whole := map[string][]render.Patch{"patches": reports}
	switch {
	case err != nil:
		return err
	case r.output.value == "json":
		return printJSON(w, whole)
	case r.output.value == "yaml":
		return printYAML(w, whole)
	}
	return render.WritePatches(w, reports)
}
