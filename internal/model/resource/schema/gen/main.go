// Command gen writes the constraints of Istio's CRD manifest, from the istio.io/api
// module (Istio Authors, Apache-2.0), to constraints.json in the current folder.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"telltale/internal/model/resource/schema"
)

func main() {
	constraints, err := generate()
	if err == nil {
		err = os.WriteFile("constraints.json", constraints, 0o644)
	}
	if err != nil {
		log.Fatal(err)
	}
}

type definition struct {
	Spec struct {
		Names    struct{ Kind string }
		Versions []struct {
			Schema struct{ OpenAPIV3Schema *schema.Schema }
		}
	}
}

// generate puts each kind on a line of its own. All versions of a kind have one schema.
func generate() ([]byte, error) {
	dir, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "istio.io/api").Output()
	if err != nil {
		return nil, fmt.Errorf("finding istio.io/api: %w", err)
	}
	manifest, err := os.ReadFile(filepath.Join(strings.TrimSpace(string(dir)), "kubernetes", "customresourcedefinitions.gen.yaml"))
	if err != nil {
		return nil, err
	}
	var lines []string
	for document := range strings.SplitSeq(string(manifest), "\n---\n") {
		var crd definition
		if err := yaml.Unmarshal([]byte(document), &crd); err != nil {
			return nil, err
		}
		if len(crd.Spec.Versions) == 0 || crd.Spec.Names.Kind == "TrafficExtension" {
			continue
		}
		root := crd.Spec.Versions[0].Schema.OpenAPIV3Schema
		delete(root.Properties, "status")
		encoded, err := json.Marshal(prune(root))
		if err != nil {
			return nil, err
		}
		lines = append(lines, fmt.Sprintf("%q: %s", crd.Spec.Names.Kind, encoded))
	}
	slices.Sort(lines)
	return []byte("{\n" + strings.Join(lines, ",\n") + "\n}\n"), nil
}

// prune drops the parts that constrain nothing.
func prune(s *schema.Schema) *schema.Schema {
	if s == nil {
		return nil
	}
	s.Items, s.Values = prune(s.Items), prune(s.Values)
	maps.DeleteFunc(s.Properties, func(_ string, property *schema.Schema) bool { return prune(property) == nil })
	if len(s.Properties) == 0 {
		s.Properties = nil
	}
	if reflect.ValueOf(*s).IsZero() {
		return nil
	}
	return s
}
