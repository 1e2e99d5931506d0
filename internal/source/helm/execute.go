package helm

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"text/template"
	"time"

	"github.com/Masterminds/sprig/v3"
	"helm.sh/helm/v4/pkg/chart/common"
	commonutil "helm.sh/helm/v4/pkg/chart/common/util"
	"helm.sh/helm/v4/pkg/engine"

	"telltale/internal/model/resource"
	"telltale/internal/source/unknown"
)

// The limits on what a chart may ask for. A template cannot be interrupted, so one that takes too long is left running.
const (
	longestRender   = 30 * time.Second
	mostRepetitions = 1 << 20
)

var errTooMany = fmt.Errorf("it asks for more than %d repetitions", mostRepetitions)

// execute runs Helm's engine once over the templates as they are now.
func (r *rendering) execute(calls *functions) (map[string]string, error) {
	const skipSchema = true
	options := common.ReleaseOptions{Name: r.release.Name, Namespace: r.release.Namespace, Revision: 1, IsInstall: true}
	values, err := commonutil.ToRenderValuesWithSchemaValidation(r.chart, r.given, options, capabilities(), skipSchema)
	if err != nil {
		return nil, err
	}
	var output map[string]string
	done := make(chan error, 1)
	go func() {
		var err error
		output, err = engine.Engine{CustomTemplateFuncs: calls.table()}.Render(r.chart, values)
		done <- err
	}()
	select {
	case err := <-done:
		return output, err
	case <-time.After(longestRender):
		return nil, errors.New("it takes longer than " + longestRender.String())
	}
}

// capabilities are those of a cluster that has Istio's kinds, since many charts leave their mesh config out otherwise.
func capabilities() *common.Capabilities {
	all := common.DefaultCapabilities.Copy()
	all.APIVersions = slices.Clone(all.APIVersions)
	for _, kind := range resource.IstioKinds() {
		group, versions := resource.Served(kind)
		for _, version := range versions {
			all.APIVersions = append(all.APIVersions, group+"/"+version, group+"/"+version+"/"+kind)
		}
	}
	return all
}

// functions take the place of some of Helm's, for one run of the engine.
type functions struct {
	missing, failures []string // the messages of `required` and of `fail`
}

func (f *functions) table() template.FuncMap {
	table := Repeatable()
	table["required"] = func(message string, value any) any {
		if value != nil && value != "" {
			return value
		}
		f.missing = append(f.missing, message)
		return "${" + unknown.Withheld + "}"
	}
	table["fail"] = func(message string) string {
		f.failures = append(f.failures, message)
		return ""
	}
	return table
}

// Repeatable returns replacements for those of Sprig's functions that give another result each time, which would show
// as a change in every diff, and for those that can be asked to fill the memory.
func Repeatable() template.FuncMap {
	repeat := func(count int, text string) (string, error) {
		if count > mostRepetitions {
			return "", errTooMany
		}
		return strings.Repeat(text, max(count, 0)), nil
	}
	untilStep := func(start, stop, step int) ([]int, error) {
		if step != 0 && (stop-start)/step > mostRepetitions {
			return nil, errTooMany
		}
		return sprig.TxtFuncMap()["untilStep"].(func(int, int, int) []int)(start, stop, step), nil
	}
	letters := func(count int) (string, error) { return repeat(count, "a") }
	return template.FuncMap{
		"randAlpha": letters, "randAlphaNum": letters, "randAscii": letters,
		"randNumeric": func(count int) (string, error) { return repeat(count, "1") },
		"randInt":     func(least, _ int) int { return least },
		"uuidv4":      func() string { return "00000000-0000-4000-8000-000000000000" },
		"now":         func() time.Time { return time.Unix(0, 0).UTC() },
		"repeat":      repeat,
		"untilStep":   untilStep,
		"until": func(count int) ([]int, error) {
			if count < 0 {
				return untilStep(0, count, -1)
			}
			return untilStep(0, count, 1)
		},
	}
}
