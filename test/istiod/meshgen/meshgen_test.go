package meshgen

import (
	"flag"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"telltale/internal/base/finding"
	"telltale/internal/compiler/compile/fields"
	"telltale/internal/model/resource"
)

var update = flag.Bool("update", false, "rewrite testdata/never-drawn.txt")

func TestOneSeedGivesOneMesh(t *testing.T) {
	first, again, other := Generate(1), Generate(1), Generate(2)
	if diff := cmp.Diff(first, again); diff != "" {
		t.Error(diff)
	}
	if Manifests(first.Objects) == Manifests(other.Objects) {
		t.Error("two seeds gave the same mesh")
	}
}

// The list of fields that are never drawn shows what the comparison with istiod leaves out.
func TestMeshesAreValidAndWide(t *testing.T) {
	const golden = "testdata/never-drawn.txt"
	drawn := map[protoreflect.FullName]bool{}
	for seed := range uint64(200) {
		objects, problems := resource.Parse("mesh.yaml", []byte(Manifests(Generate(seed).Objects)), resource.Options{})
		for _, o := range objects {
			problems = slices.Concat(problems, o.Findings, fields.Unsupported(o))
			if o.Ref == resource.MeshConfigRef {
				noteFields(resource.MeshConfig(o).ProtoReflect(), drawn)
			} else if spec, ok := o.Spec.(proto.Message); ok {
				noteFields(spec.ProtoReflect(), drawn)
			}
		}
		for _, problem := range problems {
			if problem.Severity == finding.Error || problem.Code == finding.UnsupportedField {
				t.Errorf("seed %d: %s: %s", seed, problem.Field, problem.Message)
			}
		}
	}
	var never strings.Builder
	for _, name := range slices.Sorted(maps.Keys(drawn)) {
		if !drawn[name] {
			never.WriteString(string(name) + "\n")
		}
	}
	if *update {
		must(0, os.WriteFile(golden, []byte(never.String()), 0o644))
	}
	if diff := cmp.Diff(string(must(os.ReadFile(golden))), never.String()); diff != "" {
		t.Errorf("the fields that are never drawn have changed; if that is meant, run with -update:\n%s", diff)
	}
}

// noteFields records of each field of Istio's messages whether it has been seen set.
func noteFields(message protoreflect.Message, drawn map[protoreflect.FullName]bool) {
	if !strings.HasPrefix(string(message.Descriptor().FullName()), "istio.") {
		return
	}
	for i := range message.Descriptor().Fields().Len() {
		field := message.Descriptor().Fields().Get(i)
		drawn[field.FullName()] = drawn[field.FullName()] || message.Has(field)
		switch value := message.Get(field); {
		case !message.Has(field) || field.Message() == nil:
		case field.IsMap():
			value.Map().Range(func(_ protoreflect.MapKey, entry protoreflect.Value) bool {
				if field.MapValue().Message() != nil {
					noteFields(entry.Message(), drawn)
				}
				return true
			})
		case field.IsList():
			for j := range value.List().Len() {
				noteFields(value.List().Get(j).Message(), drawn)
			}
		default:
			noteFields(value.Message(), drawn)
		}
	}
}
