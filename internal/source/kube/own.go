package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"telltale/internal/model/resource"
)

// FieldManager names telltale in the managedFields of what it writes.
const FieldManager = "telltale"

// OwnLabels mark the objects that telltale makes.
func OwnLabels() map[string]string {
	return map[string]string{"app.kubernetes.io/managed-by": "telltale"}
}

// Condition is an entry of an Istio object's status.conditions.
type Condition struct {
	Type               string `json:"type"`
	Status             string `json:"status"`
	Reason             string `json:"reason,omitempty"`
	Message            string `json:"message,omitempty"`
	ObservedGeneration int64  `json:"observedGeneration,omitempty"`
	LastTransitionTime string `json:"lastTransitionTime,omitempty"`
}

// conditions returns the entries as they were written, and the index of the one of that type, or -1.
func (l Live) conditions(conditionType string) (all []json.RawMessage, index int) {
	_ = json.Unmarshal(l.Conditions, &all) // what is no list has no entries
	return all, slices.IndexFunc(all, func(entry json.RawMessage) bool {
		var c struct{ Type string }
		return json.Unmarshal(entry, &c) == nil && c.Type == conditionType
	})
}

// Condition returns the object's condition of a type.
func (l Live) Condition(conditionType string) (c Condition, found bool) {
	all, i := l.conditions(conditionType)
	found = i >= 0 && json.Unmarshal(all[i], &c) == nil
	return c, found
}

// Of returns the API of an object's kind and namespace, at the version that it was read at.
func (c *Client) Of(o *resource.Object) dynamic.ResourceInterface {
	at := Resources(o.Kind)[0]
	at.Version = path.Base(o.APIVersion)
	return c.Dynamic.Resource(at).Namespace(o.Namespace)
}

// SetCondition keeps all other conditions. It fails with a conflict if the object has changed since live was read.
func (c *Client) SetCondition(ctx context.Context, live Live, condition Condition) error {
	entry, err := json.Marshal(condition)
	if err != nil {
		return err
	}
	all, i := live.conditions(condition.Type)
	if i < 0 {
		all = append(all, entry)
	} else {
		all[i] = entry
	}
	list, err := json.Marshal(all)
	if err != nil {
		return err
	}
	patch := fmt.Sprintf(`{"metadata":{"resourceVersion":%q},"status":{"conditions":%s}}`, live.ResourceVersion(), list)
	options := metav1.PatchOptions{FieldManager: FieldManager}
	_, err = c.Of(live.Object).Patch(ctx, live.Object.Name, types.MergePatchType, []byte(patch), options, "status")
	return err
}

// ResourceVersion is Version as the API takes it.
func (l Live) ResourceVersion() string { return strconv.FormatUint(l.Version, 10) }
