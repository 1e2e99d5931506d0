package registration

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/base/finding"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
	"telltale/internal/protocol/spiffe"
)

// GroupAnnotation marks an entry as registered, and names its group.
const GroupAnnotation = "istio.io/autoRegistrationGroup"

// Claim is what a workload says of itself, with the identity that it proved.
type Claim struct {
	spiffe.Identity
	Group    string
	Address  string
	Network  string
	Locality string // region/zone/subzone
	Labels   map[string]string
}

// GroupRef names the group, which is always in the workload's own namespace.
func (c Claim) GroupRef() finding.Ref {
	return finding.Ref{Kind: resource.WorkloadGroup, Namespace: c.Namespace, Name: c.Group}
}

func (c Claim) entryRef() finding.Ref {
	name := c.Group + "-" + strings.Trim(strings.ReplaceAll(c.Address, ":", "-"), "-")
	if c.Network != "" {
		name += "-" + strings.ToLower(c.Network)
	}
	return finding.Ref{Kind: resource.WorkloadEntry, Namespace: c.Namespace, Name: name}
}

// Labels returns a member's labels: its own, under those of the group.
func Labels(own map[string]string, group *networking.WorkloadGroup) map[string]string {
	labels := map[string]string{}
	for _, layer := range []map[string]string{own, group.GetTemplate().GetLabels(), group.GetMetadata().GetLabels()} {
		maps.Copy(labels, layer)
	}
	return labels
}

// entryFor returns the WorkloadEntry that a group makes of a claim, or why it makes none.
func entryFor(claim Claim, object *resource.Object, healthy bool) (*resource.Object, error) {
	group := resource.Spec[*networking.WorkloadGroup](object)
	if group.GetTemplate() == nil || object.Invalid {
		return nil, fmt.Errorf("there is no valid %s", claim.GroupRef())
	}
	spec := proto.CloneOf(group.GetTemplate())
	if spec.ServiceAccount = cmp.Or(spec.GetServiceAccount(), "default"); spec.GetServiceAccount() != claim.ServiceAccount {
		return nil, fmt.Errorf("%s is for the service account %q, but the workload proved %s", claim.GroupRef(), spec.GetServiceAccount(),
			claim.Identity)
	}
	spec.Address, spec.Labels = claim.Address, Labels(claim.Labels, group)
	spec.Network, spec.Locality = cmp.Or(claim.Network, spec.GetNetwork()), cmp.Or(claim.Locality, spec.GetLocality())
	annotations := map[string]string{}
	maps.Copy(annotations, group.GetMetadata().GetAnnotations())
	annotations[GroupAnnotation], annotations[mesh.HealthChecked] = claim.Group, "true"

	text, err := marshalEntry(claim.entryRef(), annotations, spec, healthy)
	if err != nil {
		return nil, err
	}
	return parseEntry(text)
}

func marshalEntry(ref finding.Ref, annotations map[string]string, spec *networking.WorkloadEntry, healthy bool) ([]byte, error) {
	specJSON, err := protojson.Marshal(spec)
	if err != nil {
		return nil, err
	}
	status := "False"
	if healthy {
		status = "True"
	}
	return json.Marshal(map[string]any{
		"apiVersion": "networking.istio.io/v1", "kind": ref.Kind,
		"metadata": map[string]any{"name": ref.Name, "namespace": ref.Namespace, "annotations": annotations},
		"spec":     json.RawMessage(specJSON),
		"status":   map[string]any{"conditions": []map[string]string{{"type": "Healthy", "status": status}}},
	})
}

func parseEntry(text []byte) (*resource.Object, error) {
	entry, err := resource.FromJSON(text, resource.Options{})
	if err != nil {
		return nil, err
	}
	if entry.Kind != resource.WorkloadEntry {
		return nil, fmt.Errorf("%s is not a WorkloadEntry", entry.Ref)
	}
	if !entry.Invalid {
		return entry, nil
	}
	reasons := []string{entry.String() + " would be invalid"}
	for _, f := range entry.Findings {
		reasons = append(reasons, f.Message)
	}
	return nil, errors.New(strings.Join(reasons, ": "))
}
