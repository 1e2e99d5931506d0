package kube

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// These functions list, which every reader may, and leave a failed request for the read that follows to report.

// CheckMeshConfigMap fails if a ConfigMap that was asked for by name has no mesh config: the defaults must not stand in for it.
func (c *Client) CheckMeshConfigMap(ctx context.Context, named finding.Ref) error {
	if named.Name != "" && c.lacksMeshConfig(ctx, named) {
		return fmt.Errorf(`--mesh-configmap: there is no %s with the key "mesh"`, named)
	}
	return nil
}

func (c *Client) lacksMeshConfig(ctx context.Context, ref finding.Ref) bool {
	found, err := c.CoreV1().ConfigMaps(ref.Namespace).List(ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + ref.Name})
	return err == nil && !slices.ContainsFunc(found.Items, holdsMeshConfig)
}

func holdsMeshConfig(m corev1.ConfigMap) bool {
	_, has := m.Data["mesh"]
	return has
}

// MeshConfigMaps lists the mesh configs: that of istiod's default revision, those of the chart, and then those of Istio's other revisions.
func (c *Client) MeshConfigMaps(ctx context.Context) (all []finding.Ref) {
	for _, options := range []metav1.ListOptions{
		{FieldSelector: "metadata.namespace=" + resource.MeshConfigRef.Namespace + ",metadata.name=" + resource.MeshConfigRef.Name},
		{LabelSelector: "app.kubernetes.io/name=telltale"},
		{LabelSelector: mesh.RevisionLabel},
	} {
		found, err := c.CoreV1().ConfigMaps("").List(ctx, options)
		if err != nil {
			return nil
		}
		for _, m := range lists.Filter(found.Items, holdsMeshConfig) {
			all = append(all, finding.Ref{Kind: resource.ConfigMap, Namespace: m.Namespace, Name: m.Name})
		}
	}
	return lists.Unique(all)
}
