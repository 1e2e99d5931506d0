package debugapi

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"telltale/internal/control/health"
	"telltale/internal/envoy/redact"
	"telltale/internal/model/resource"
)

// DumpVersion is that of Dump's format.
const DumpVersion = resource.DumpVersion

// Dump is a Kubernetes List of the objects in effect, so every offline command can read it.
type Dump struct {
	APIVersion string            `json:"apiVersion"`
	Kind       string            `json:"kind"`
	Telltale   DumpState         `json:"telltale"`
	Items      []json.RawMessage `json:"items"`
}

// DumpState is what a Dump holds beside objects.
type DumpState struct {
	Version int       `json:"version"`
	Time    time.Time `json:"time"`
	health.Status
}

func (s Routes) serveDump(w http.ResponseWriter, r *http.Request) {
	dump := Dump{APIVersion: "v1", Kind: "List", Items: []json.RawMessage{}, Telltale: DumpState{
		Version: DumpVersion, Time: time.Now().UTC(), Status: s.Health.Status(r.Context()),
	}}
	for _, o := range s.Objects() {
		otherConfigMap := o.Kind == resource.ConfigMap && o.Ref != resource.MeshConfigRef
		madeByServer := o.Kind == resource.KeySet || o.Kind == resource.TrustDomainHistory
		if o.Spec == nil || madeByServer || otherConfigMap {
			continue
		}
		item, err := manifest(o)
		if err != nil {
			http.Error(w, fmt.Sprintf("%s: %v", o.Ref, err), http.StatusInternalServerError)
			return
		}
		dump.Items = append(dump.Items, item)
	}
	WriteJSON(w, dump)
}

// manifest returns the object without what may be secret in it.
func manifest(o *resource.Object) (json.RawMessage, error) {
	document := o.JSON
	if document == nil {
		var err error
		if document, err = json.Marshal(o.Spec); err != nil {
			return nil, err
		}
	}
	tree, err := redact.Decode(document)
	if err != nil {
		return nil, err
	}
	fields, _ := tree.(map[string]any)
	if fields == nil {
		return nil, errors.New("it is not an object")
	}
	fields["apiVersion"], fields["kind"] = o.APIVersion, o.Kind
	if metadata, ok := fields["metadata"].(map[string]any); ok {
		delete(metadata, "managedFields")
		if annotations, ok := metadata["annotations"].(map[string]any); ok {
			delete(annotations, "kubectl.kubernetes.io/last-applied-configuration")
		}
	}
	if o.Kind == resource.Secret {
		blankSecret(fields)
	}
	dropProcessSettings(fields)
	return json.Marshal(redact.Tree(fields))
}

// blankSecret keeps the keys, so that a replay still finds what refers to the Secret.
func blankSecret(secret map[string]any) {
	for _, field := range []string{"data", "stringData"} {
		values, _ := secret[field].(map[string]any)
		for key := range values {
			values[key] = []byte(redact.Mark)
		}
	}
	if metadata, ok := secret["metadata"].(map[string]any); ok {
		delete(metadata, "annotations")
	}
}

// dropProcessSettings removes what containers and Wasm modules are started with, where passwords are often found.
func dropProcessSettings(value any) {
	switch v := value.(type) {
	case map[string]any:
		if _, isContainer := v["image"].(string); isContainer && v["name"] != "istio-proxy" {
			for _, field := range []string{"env", "command", "args", "lifecycle"} {
				delete(v, field)
			}
		}
		if vm, ok := v["vmConfig"].(map[string]any); ok {
			delete(vm, "env")
		}
		for _, inner := range v {
			dropProcessSettings(inner)
		}
	case []any:
		for _, inner := range v {
			dropProcessSettings(inner)
		}
	}
}
