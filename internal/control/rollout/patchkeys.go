package rollout

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/compiler/engine"
	"telltale/internal/envoy/envoytype"
	"telltale/internal/model/resource"
)

// misspeltKeys finds the unknown keys that an edit in a folder puts in a patch's value while it takes out known ones.
// An unknown key never reaches a proxy, and the known one may be what made the filter refuse anything.
func (p *plan) misspeltKeys(good, next *resource.Object) []finding.Finding {
	if !p.options.Folder || good == nil || next == nil || sameContent(good, next) || next.Annotations[engine.SendAnyway] == "true" {
		return nil
	}
	knownBefore, unknownBefore := patchKeys(good)
	known, unknown := patchKeys(next)
	if lists.Subset(knownBefore, known) {
		return nil
	}
	return slices.DeleteFunc(unknown, func(f finding.Finding) bool {
		return slices.ContainsFunc(unknownBefore, func(old finding.Finding) bool { return old.Message == f.Message })
	})
}

// patchKeys returns the fields that an EnvoyFilter's values set, and a finding for each key that is no field.
func patchKeys(o *resource.Object) (known []string, unknown []finding.Finding) {
	for i, patch := range resource.Spec[*networking.EnvoyFilter](o).GetConfigPatches() {
		value, _ := envoytype.DecodePatch(patch.GetApplyTo(), patch.GetPatch().GetValue()) // an unreadable value makes the object invalid
		known = slices.AppendSeq(known, maps.Keys(value.Fields))
		for _, key := range value.Unknown {
			unknown = append(unknown, finding.New(finding.Unenforceable, o.At("spec.configPatches[%d].patch.value%s", i, key.Field),
				fmt.Sprintf("%s has no field %q, so the patch would be applied without it", key.Message, key.Name),
				cmp.Or(resource.DidYouMean(key.Name, key.Known), "remove it")))
		}
	}
	return known, unknown
}
