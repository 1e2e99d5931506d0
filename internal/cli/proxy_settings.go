package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"telltale/internal/base/display"
	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
	"telltale/internal/protocol/proxyconfig"
)

type placedValue struct {
	Value json.RawMessage `json:"value"`
	Layer string          `json:"layer"`
	// Both are nil for a built-in default.
	*finding.Origin
	*finding.Position
}

type placedSetting struct {
	Name string `json:"name"`
	placedValue
	Overrides []placedValue `json:"overrides"`
}

func proxySettingsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "proxy-settings --proxy NAME.NAMESPACE PATH...",
		Short: "Show the ProxyConfig that a proxy starts with, and where each value comes from",
		Long: "Show the ProxyConfig that a proxy starts with, and where each value comes from. From strongest to weakest:\n" +
			"a ProxyConfig that selects the workload, its proxy.istio.io/config annotation, the namespace's ProxyConfig,\n" +
			"the root namespace's, the mesh config's defaultConfig, and the built-in defaults.",
		Example: "  telltale proxy-settings --proxy ingress.shop examples/shop",
	}
	input, output := addInputFlags(cmd), outputFlag(cmd)
	name := cmd.Flags().String("proxy", "", "the pod, Deployment or WorkloadEntry, as `NAME.NAMESPACE`")
	cobra.CheckErr(cmd.MarkFlagRequired("proxy"))
	cmd.RunE = func(cmd *cobra.Command, paths []string) error {
		e, clean, err := input.loadMesh(cmd, paths, *name)
		if err != nil {
			return err
		}
		var settings []placedSetting
		var problems []string
		e.Read(func(c *memo.Ctx) {
			var p *mesh.Proxy
			if p, err = input.proxyNamed(c, *name); err == nil {
				settings, problems, err = settingsOf(c, p)
			}
		})
		if err != nil {
			return err
		}
		if err := printSettings(cmd, settings, output.value); err != nil {
			return err
		}
		for _, problem := range problems {
			cmd.PrintErrln(display.Line(problem))
		}
		if !clean || len(problems) > 0 {
			return errProblem
		}
		return nil
	}
	return cmd
}

func settingsOf(c *memo.Ctx, p *mesh.Proxy) (placed []placedSetting, problems []string, err error) {
	workload, metadata := mesh.Object(c, p.Workload), "metadata"
	if template := resource.Spec[*resource.PodTemplate](workload); template != nil {
		metadata = template.Field + ".metadata"
	}
	annotated := p.Workload.At("%s.annotations[%q]", metadata, proxyconfig.Annotation)
	key := mesh.ProxyConfigKey{Namespace: p.Namespace, Labels: p.Labels, Annotation: p.Annotations[proxyconfig.Annotation]}
	layers, err := mesh.ProxyConfigLayers(c, key, annotated)
	where := fmt.Sprintf("%s: the annotation %s", workload.Position(annotated.Field), proxyconfig.Annotation)
	if err != nil {
		problems = append(problems, fmt.Sprintf("%s is left out: %v", where, err))
	}
	for _, layer := range layers {
		for _, ignored := range layer.Ignored {
			problems = append(problems, fmt.Sprintf("%s sets %q, which is no setting", where, ignored))
		}
	}
	settings, err := proxyconfig.Explain(layers...)
	for _, setting := range settings {
		next := placedSetting{setting.Name, placeValue(c, setting.Source), []placedValue{}}
		for _, hidden := range setting.Overrides {
			next.Overrides = append(next.Overrides, placeValue(c, hidden))
		}
		placed = append(placed, next)
	}
	return placed, problems, err
}

func placeValue(c *memo.Ctx, source proxyconfig.Source) placedValue {
	placed := placedValue{Value: source.Value, Layer: source.Layer}
	if object := mesh.Object(c, source.Object); object != nil {
		position := object.Position(source.Field)
		placed.Origin, placed.Position = &source.Origin, &position
	}
	return placed
}

func (v placedValue) text() string {
	var word string
	var compact bytes.Buffer
	if json.Unmarshal(v.Value, &word) == nil && word != "" {
		return word
	}
	if json.Compact(&compact, v.Value) != nil {
		return string(v.Value)
	}
	return compact.String()
}

func printSettings(cmd *cobra.Command, settings []placedSetting, format string) error {
	if format == "json" {
		return printJSON(cmd.OutOrStdout(), struct {
			Settings []placedSetting `json:"settings"`
		}{settings})
	}
	rows := [][]string{{"SETTING", "VALUE", "FROM", "AT", "OVERRIDES"}}
	for _, setting := range settings {
		var at string
		if setting.Position != nil {
			at = setting.String()
		}
		var hidden []string
		for _, value := range setting.Overrides {
			hidden = append(hidden, value.text()+" ("+value.Layer+")")
		}
		rows = append(rows, []string{setting.Name, setting.text(), setting.Layer, at, strings.Join(hidden, ", ")})
	}
	return printRows(cmd.OutOrStdout(), rows)
}
