// Package validate says what Istio's validating webhook, or the API server's own
// validation, would refuse in one decoded object.
//
// It refuses nothing that they accept. What the CRD schemas refuse is package
// schema's job, and is not repeated; what is merely unwise is the checker's.
package validate

import (
	"fmt"

	"google.golang.org/protobuf/proto"
	extensions "istio.io/api/extensions/v1alpha1"
	networking "istio.io/api/networking/v1alpha3"
	security "istio.io/api/security/v1beta1"
	telemetry "istio.io/api/telemetry/v1alpha1"

	"telltale/internal/model/resource/tree"
)

// Problem is one reason to refuse an object.
type Problem struct {
	Field, Message, Fix string
	// Tolerated is set if only Istio refuses the object, and telltale serves it as meant.
	Tolerated bool
}

// Istio validates the spec of one of Istio's kinds.
func Istio(spec proto.Message, namespace string, annotations map[string]string) []Problem {
	return run("spec", func(f field) {
		switch spec := spec.(type) {
		case *networking.DestinationRule:
			destinationRule(f, spec, namespace)
		case *networking.EnvoyFilter:
			envoyFilter(f, spec)
		case *networking.Gateway:
			gateway(f, spec)
		case *networking.ServiceEntry:
			serviceEntry(f, spec, namespace)
		case *networking.Sidecar:
			sidecar(f, spec)
		case *networking.VirtualService:
			virtualService(f, spec, namespace)
		case *networking.WorkloadEntry:
			workloadEntry(f, spec)
		case *networking.WorkloadGroup:
			workloadGroup(f, spec)
		case *security.AuthorizationPolicy:
			authorizationPolicy(f, spec)
			dryRun(field{"metadata.annotations", f.problems}, spec, annotations)
		case *security.RequestAuthentication:
			requestAuthentication(f, spec)
		case *telemetry.Telemetry:
			telemetryPolicy(f, spec)
		case *extensions.WasmPlugin:
			targets(f, spec.GetTargetRef(), spec.GetTargetRefs())
		}
	})
}

// field is a place in the object, and where problems with it go.
type field struct {
	path     string
	problems *[]Problem
}

func run(path string, check func(field)) []Problem {
	var problems []Problem
	check(field{path, &problems})
	return problems
}

func (f field) at(name string) field { return field{f.path + "." + name, f.problems} }
func (f field) key(key string) field { return field{tree.Member(f.path, key), f.problems} }
func (f field) item(i int) field     { return field{tree.Index(f.path, i), f.problems} }
func (f field) name() string         { return tree.LastField(f.path) }

func (f field) refuse(message, fix string) {
	*f.problems = append(*f.problems, Problem{Field: f.path, Message: message, Fix: fix})
}

func (f field) warn(message, fix string) {
	*f.problems = append(*f.problems, Problem{Field: f.path, Message: message, Fix: fix, Tolerated: true})
}

// cannotBe refuses the field's value.
func cannotBe[T any](f field, value T, fix string) {
	if text, ok := any(value).(string); ok {
		f.refuse(fmt.Sprintf("%s cannot be %q", f.name(), text), fix)
	} else {
		f.refuse(fmt.Sprintf("%s cannot be %v", f.name(), value), fix)
	}
}

// need refuses the absence of a member.
func (f field) need(present bool, member, when string) {
	if !present {
		f.at(member).refuse(member+" is required"+when, "add "+member)
	}
}

// forbid refuses the presence of a member.
func (f field) forbid(present bool, member, when string) {
	if present {
		f.at(member).refuse(member+" cannot be set"+when, "remove it")
	}
}

// notEmpty refuses a message that is written with nothing in it.
func (f field) notEmpty(m proto.Message) {
	if m.ProtoReflect().IsValid() && proto.Size(m) == 0 {
		f.refuse(f.name()+" cannot be empty", "fill it in, or remove it")
	}
}

// each checks the items of the list that is f's member.
func each[T any](f field, member string, items []T, check func(field, T)) {
	for i, item := range items {
		check(f.at(member).item(i), item)
	}
}

// once remembers the values of a field across the items of a list.
type once[T comparable] map[T]bool

func (seen once[T]) check(f field, value T) {
	if seen[value] {
		f.refuse(fmt.Sprintf("%s %q is used twice", f.name(), fmt.Sprint(value)), "change or remove one of them")
	}
	seen[value] = true
}
