// Command gen writes the schemas of Istio's CRD manifest, from the istio.io/api
// module (Istio Authors, Apache-2.0), to crds.json in the current folder.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	crdv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/yaml"
)

func main() {
	schemas, err := generate()
	if err == nil {
		err = os.WriteFile("crds.json", schemas, 0o644)
	}
	if err != nil {
		log.Fatal(err)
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
		var crd crdv1.CustomResourceDefinition
		if err := yaml.Unmarshal([]byte(document), &crd); err != nil {
			return nil, err
		}
		if len(crd.Spec.Versions) == 0 || crd.Spec.Names.Kind == "TrafficExtension" {
			continue
		}
		root := crd.Spec.Versions[0].Schema.OpenAPIV3Schema
		delete(root.Properties, "status")
		encoded, err := json.Marshal(trim(root))
		if err != nil {
			return nil, err
		}
		lines = append(lines, fmt.Sprintf("%q: %s", crd.Spec.Names.Kind, encoded))
	}
	slices.Sort(lines)
	return []byte("{\n" + strings.Join(lines, ",\n") + "\n}\n"), nil
}

// trim drops the descriptions, and what the decoder checks by itself.
func trim(s *crdv1.JSONSchemaProps) *crdv1.JSONSchemaProps {
	s.Description, s.Format, s.Nullable, s.Enum, s.OneOf, s.AllOf = "", "", false, nil, nil, nil
	for name, property := range s.Properties {
		s.Properties[name] = *trim(&property)
	}
	if s.Items != nil {
		trim(s.Items.Schema)
	}
	if s.AdditionalProperties != nil {
		trim(s.AdditionalProperties.Schema)
	}
	return s
}
