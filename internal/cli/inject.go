package cli

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"telltale/internal/base/display"
	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/compiler/engine"
	"telltale/internal/model/inject"
	"telltale/internal/model/resource"
	"telltale/internal/source/load"
)

// installFlags describe an installation, to its own replicas and to telltale inject alike.
type installFlags struct {
	inject          inject.Options
	systemNamespace string
	resources       string
}

func (f *installFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVarP(&f.inject.Revision, "revision", "r", "telltale",
		"the installation's name: its istio.io/rev, its Service, and the audience of its tokens")
	flags.StringVar(&f.systemNamespace, "system-namespace", "telltale-system", "the namespace that the control plane is installed in")
	flags.StringVar(&f.inject.Image, "proxy-image", "", "the image with the agent and Envoy, for injected pods")
	flags.StringVar(&f.inject.Address, "discovery-address", "",
		"where injected pods reach the TLS port (default REVISION.NAMESPACE.svc:15012)")
	flags.BoolVar(&f.inject.Native, "native-sidecars", true, "inject the proxy as an init container that keeps running")
	flags.BoolVar(&f.inject.CNI, "cni", false, "leave the capture of injected pods to the CNI plugin, so that they need no privilege")
	flags.StringVar(&f.resources, "proxy-resources", "",
		"the proxy's requests and limits, as a container's `YAML`, where its pod sets none (default Istio's)")
}

func (f *installFlags) resolve() (inject.Options, error) {
	options := f.inject
	options.Namespace = f.systemNamespace
	options.Address = cmp.Or(options.Address, options.Revision+"."+f.systemNamespace+".svc:15012")
	if len(validation.IsDNS1123Label(options.Revision))+len(validation.IsDNS1123Label(f.systemNamespace)) > 0 {
		return options, errors.New("--revision and --system-namespace must be lower-case letters, digits and dashes")
	}
	if err := inject.CheckImage(options.Image); err != nil {
		return options, fmt.Errorf("--proxy-image: %w", err)
	}
	if f.resources == "" {
		return options, nil
	}
	var err error
	if options.Resources, err = inject.ParseResources(f.resources); err != nil {
		return options, fmt.Errorf("--proxy-resources: %w", err)
	}
	return options, nil
}

func injectCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "inject --proxy-image IMAGE PATH...",
		Short: "Print manifests with a proxy added to each workload",
		Long: "Print manifests with a proxy added to each workload that does not opt out, as the webhook would add it.\n" +
			"Other objects are printed too, so the output can be applied in place of the input. Injecting twice changes nothing.",
		Example: "  telltale inject --proxy-image registry.example/telltale-proxy:0.1.0 app.yaml | kubectl apply -f -",
		Args:    cobra.MinimumNArgs(1),
	}
	var install installFlags
	install.add(cmd)
	cobra.CheckErr(cmd.MarkFlagRequired("proxy-image"))
	input, output := addMeshFlags(cmd), outputFlag(cmd, "yaml")
	cmd.RunE = func(cmd *cobra.Command, paths []string) error {
		options, err := install.resolve()
		if err != nil {
			return err
		}
		documents, err := input.injected(cmd, paths, options)
		if err != nil {
			return err
		}
		return printManifests(cmd.OutOrStdout(), documents, output.value)
	}
	return cmd
}

// injected returns every object in the paths, with a proxy added to each workload.
func (in *inputFlags) injected(cmd *cobra.Command, paths []string, options inject.Options) (documents []json.RawMessage, err error) {
	reading, err := in.loadOptions(cmd)
	if err != nil {
		return nil, err
	}
	local, err := load.Verbatim(paths, reading)
	if err != nil {
		return nil, err
	}
	if clean, err := printFaults(cmd, local); !clean || err != nil {
		return nil, cmp.Or(err, errProblem) // to print the rest would drop an object from a pipe
	}
	all, err := load.Complete(local.Upserts, reading)
	if err != nil {
		return nil, err
	}
	engine.Load(all, in.options()).Read(func(c *memo.Ctx) { documents, err = injectAll(cmd, c, local.Upserts, options) })
	return documents, err
}

func injectAll(
	cmd *cobra.Command, c *memo.Ctx, objects []*resource.Object, options inject.Options,
) (documents []json.RawMessage, failed error) {
	for _, o := range objects {
		document, result, err := inject.Manifest(c, o, options)
		say := func(level finding.Severity, text string) {
			cmd.PrintErrln(display.Line(fmt.Sprintf("%s: %s: %s: %s", o.Position(""), level, o.Ref, text)))
		}
		if err == nil {
			document, err = asWritten(document, o)
		}
		if err != nil {
			say(finding.Error, err.Error())
			failed = errProblem
		}
		if result.Skipped != "" {
			say(finding.Info, "not injected, since "+result.Skipped)
		}
		for _, warning := range result.Warnings {
			say(finding.Warning, warning)
		}
		documents = append(documents, document)
	}
	return documents, failed
}

// asWritten takes out a namespace that the loader filled in, which would override kubectl's.
func asWritten(document json.RawMessage, o *resource.Object) (json.RawMessage, error) {
	if o.NamesNamespace() {
		return document, nil
	}
	var object, metadata map[string]json.RawMessage
	err := errors.Join(json.Unmarshal(document, &object), json.Unmarshal(object["metadata"], &metadata))
	if err != nil {
		return nil, err
	}
	delete(metadata, "namespace")
	if object["metadata"], err = json.Marshal(metadata); err != nil {
		return nil, err
	}
	return json.Marshal(object)
}

func printManifests(w io.Writer, documents []json.RawMessage, format string) (err error) {
	if format == "json" {
		return printJSON(w, struct {
			APIVersion string            `json:"apiVersion"`
			Kind       string            `json:"kind"`
			Items      []json.RawMessage `json:"items"`
		}{"v1", "List", documents})
	}
	texts := make([][]byte, len(documents))
	for i, document := range documents {
		if texts[i], err = display.YAML(document); err != nil {
			return err
		}
	}
	_, err = w.Write(bytes.Join(texts, []byte("---\n")))
	return err
}
