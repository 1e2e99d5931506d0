package telemetry

import (
	"cmp"
	"slices"
	"strings"

	metadatav3 "github.com/envoyproxy/go-control-plane/envoy/type/metadata/v3"
	tracingv3 "github.com/envoyproxy/go-control-plane/envoy/type/tracing/v3"
	meshconfig "istio.io/api/mesh/v1alpha1"

	"telltale/internal/base/memo"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
	"telltale/internal/protocol/proxyconfig"
)

// reporter is what spans say of where they were made, apart from the workload's names.
type reporter struct{ meshID, clusterID string }

func reporterOf(p *mesh.Proxy) reporter {
	return reporter{meshID: cmp.Or(p.Metadata["MESH_ID"], "unknown"), clusterID: cmp.Or(p.ClusterID, "unknown")}
}

// NamesOf returns the names for which a proxy's Tracing has placeholders.
func NamesOf(c *memo.Ctx, p *mesh.Proxy) compiled.WorkloadNames {
	if mesh.OptionsOf(c).AnonymousSpans {
		p = &mesh.Proxy{Class: mesh.Class{Namespace: "any"}}
	}
	name := p.Labels.Get("service.istio.io/canonical-name")
	return compiled.WorkloadNames{
		Service:           cmp.Or(p.Cluster, serviceName(p, name)),
		CanonicalName:     cmp.Or(name, "unknown"),
		CanonicalRevision: cmp.Or(p.Labels.Get("service.istio.io/canonical-revision"), "latest"),
		Namespace:         cmp.Or(p.Namespace, "default"),
	}
}

// serviceName is what an agent would give as the node's cluster.
func serviceName(p *mesh.Proxy, canonicalName string) string {
	const unnamed = proxyconfig.DefaultServiceCluster
	switch p.Config.GetTracingServiceName() {
	case meshconfig.ProxyConfig_CANONICAL_NAME_ONLY:
		return cmp.Or(canonicalName, unnamed)
	case meshconfig.ProxyConfig_CANONICAL_NAME_AND_NAMESPACE:
		return cmp.Or(canonicalName, unnamed) + "." + p.Namespace
	}
	return cmp.Or(p.Labels.Get("app"), unnamed) + "." + p.Namespace
}

// setTags takes the custom tags from Telemetry or, if that has none, from the proxy's settings.
func (t *Tracing) setTags(choice traceChoice, settings *meshconfig.Tracing, r reporter) {
	var tags []*tracingv3.CustomTag
	enabled := choice.GetEnableIstioTags()
	if choice.provider == "" {
		enabled = settings.GetEnableIstioTags()
	}
	if enabled == nil || enabled.GetValue() {
		tags = istioTags(r)
	}
	for name, tag := range choice.GetCustomTags() {
		switch {
		case tag.GetLiteral() != nil:
			tags = append(tags, literalTag(name, tag.GetLiteral().GetValue()))
		case tag.GetEnvironment() != nil:
			tags = append(tags, environmentTag(name, tag.GetEnvironment()))
		case tag.GetHeader() != nil:
			tags = append(tags, headerTag(name, tag.GetHeader()))
		case tag.GetFormatter() != nil:
			tags = append(tags, &tracingv3.CustomTag{Tag: name, Type: &tracingv3.CustomTag_Value{Value: tag.GetFormatter().GetValue()}})
		}
	}
	if len(choice.GetCustomTags()) == 0 {
		tags = append(tags, settingsTags(settings)...)
	}
	slices.SortStableFunc(tags, func(a, b *tracingv3.CustomTag) int { return strings.Compare(a.GetTag(), b.GetTag()) })
	t.Config.Value.CustomTags = tags
	for i, tag := range tags {
		if choice.GetCustomTags()[tag.GetTag()] != nil {
			t.Config.Marks.Add(compiled.Index("custom_tags", i), choice.tagsFrom)
		}
	}
}

func settingsTags(settings *meshconfig.Tracing) []*tracingv3.CustomTag {
	var tags []*tracingv3.CustomTag
	for name, tag := range settings.GetCustomTags() {
		switch {
		case tag.GetLiteral() != nil:
			tags = append(tags, literalTag(name, tag.GetLiteral().GetValue()))
		case tag.GetEnvironment() != nil:
			tags = append(tags, environmentTag(name, tag.GetEnvironment()))
		case tag.GetHeader() != nil:
			tags = append(tags, headerTag(name, tag.GetHeader()))
		}
	}
	return tags
}

func istioTags(r reporter) []*tracingv3.CustomTag {
	return append(slices.Clone(dryRunTags),
		literalTag("istio.canonical_revision", compiled.Placeholders.CanonicalRevision),
		literalTag("istio.canonical_service", compiled.Placeholders.CanonicalName),
		literalTag("istio.cluster_id", r.clusterID),
		literalTag("istio.mesh_id", r.meshID),
		literalTag("istio.namespace", compiled.Placeholders.Namespace),
	)
}

// dryRunTags show what dry-run authorization policies would have done.
var dryRunTags = []*tracingv3.CustomTag{
	dryRunTag("allow", "name", "effective_policy_id"), dryRunTag("allow", "result", "engine_result"),
	dryRunTag("deny", "name", "effective_policy_id"), dryRunTag("deny", "result", "engine_result"),
}

func dryRunTag(action, tag, field string) *tracingv3.CustomTag {
	key := &metadatav3.MetadataKey_PathSegment_Key{Key: "istio_dry_run_" + action + "_shadow_" + field}
	return &tracingv3.CustomTag{
		Tag: "istio.authorization.dry_run." + action + "_policy." + tag,
		Type: &tracingv3.CustomTag_Metadata_{Metadata: &tracingv3.CustomTag_Metadata{
			Kind: &metadatav3.MetadataKind{Kind: &metadatav3.MetadataKind_Request_{Request: &metadatav3.MetadataKind_Request{}}},
			MetadataKey: &metadatav3.MetadataKey{Key: "envoy.filters.http.rbac",
				Path: []*metadatav3.MetadataKey_PathSegment{{Segment: key}}},
		}},
	}
}

// tagSource is a header or a variable, in either of the two APIs that have custom tags.
type tagSource interface {
	GetName() string
	GetDefaultValue() string
}

func literalTag(name, value string) *tracingv3.CustomTag {
	return &tracingv3.CustomTag{Tag: name, Type: &tracingv3.CustomTag_Literal_{Literal: &tracingv3.CustomTag_Literal{Value: value}}}
}

func environmentTag(name string, from tagSource) *tracingv3.CustomTag {
	variable := &tracingv3.CustomTag_Environment{Name: from.GetName(), DefaultValue: from.GetDefaultValue()}
	return &tracingv3.CustomTag{Tag: name, Type: &tracingv3.CustomTag_Environment_{Environment: variable}}
}

func headerTag(name string, from tagSource) *tracingv3.CustomTag {
	header := &tracingv3.CustomTag_Header{Name: from.GetName(), DefaultValue: from.GetDefaultValue()}
	return &tracingv3.CustomTag{Tag: name, Type: &tracingv3.CustomTag_RequestHeader{RequestHeader: header}}
}
