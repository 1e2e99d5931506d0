package precheck

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"

	"telltale/internal/base/finding"
	"telltale/internal/model/implied"
)

// This file tells an edited injection template from Istio's own, by its digest.

// stockReleases has, for each minor release of Istio, its last patch that is known, and the templates that first came in it.
// Those are injection-template.yaml, gateway-injection-template.yaml and kube-gateway.yaml among the files of istiod's chart,
// at the tag of every patch. A digest is what this prints: tr -d '[:space:]' < FILE | sha256sum | cut -c -10
var stockReleases = []stockRelease{
	{20, 8, "5bdf005378 03e2d81ea8 24517b5b5a 47046c9722 75c7482b54 856548d1eb 03b60e8c88 a1f57c212e"},
	{21, 6, "dab7c65315 a7ffdcce47 a65171892c"},
	{22, 8, "5b0d81b0a2 c020f3ae2f 18f95892d9 35255ef4ee ab129ff46e"},
	{23, 6, "731bade1ff e5bdb451d3 2ab8968f59 6e4d46a6e7 104d952415"},
	{24, 6, "dc2e97bb8a 1cb832d867"},
	{25, 5, "e6defb7b42 20d0dcae64"},
	{26, 8, "4746ec0067 02cc6a20c8 436b195fd8 93e4e79e7d 9bd9687c07 6d81317f74 57326d5ab6"},
	{27, 9, "4121c9f28b 7ed973ead3 3054c1fcdc d8c6e42898 3fce262476"},
	{28, 10, "6be94aa899 f9691535c0 ad2fe09b74 9079d62cac 7bbfb287da"},
	{29, 6, "b73125d7e8 e454e9c8de 027de4f308 4cb4a6a07e 0101db4572"},
	{30, 3, "3ad4c5cde4"},
}

type stockRelease struct {
	minor, lastPatch int
	digests          string
}

// digestOf leaves out white space, which tools that render and store a template change.
func digestOf(template string) string {
	sum := sha256.Sum256([]byte(strings.Join(strings.Fields(template), "")))
	return hex.EncodeToString(sum[:5])
}

// isStock reports whether a template is as some release of Istio has it.
func isStock(template string) bool {
	digest := digestOf(template)
	return slices.ContainsFunc(stockReleases, func(r stockRelease) bool { return slices.Contains(strings.Fields(r.digests), digest) })
}

// isKnownRelease is false of a later release, and of a vendor's, such as 1.29.6-acme.1. Either may have other templates.
func isKnownRelease(version string) bool {
	for _, r := range stockReleases {
		for patch := range r.lastPatch + 1 {
			if version == fmt.Sprintf("1.%d.%d", r.minor, patch) {
				return true
			}
		}
	}
	return false
}

// replacedTemplates are those of Istio's whose work telltale does in its own way. Any other is reported where it is used.
var replacedTemplates = map[string]advice{"sidecar": noTemplates, "gateway": noTemplates, "kube-gateway": useParameters}

func (in *input) editedTemplates(istiod implied.Istiod) {
	for _, t := range istiod.Templates {
		a, replaced := replacedTemplates[t.Name]
		switch {
		case !replaced || isStock(t.Value):
		case isKnownRelease(t.Release):
			in.reportInstallation(t.Origin, a, "the template %s is not as Istio %s has it, and telltale does not use it", t.Name, t.Release)
		default:
			in.countEverywhere(in.report(finding.UnknownInput, t.Origin,
				"cannot tell whether the template %s was edited, since the templates of this release of Istio are not known", t.Name).
				Help("compare it with what `helm template` gives for your release; telltale would not add what an edit adds").As(finding.Info))
		}
	}
	for _, at := range istiod.Overlays {
		in.reportInstallation(at, warns("give --use-kube, or what `istioctl manifest generate` prints, to judge the result"),
			"this overlay rewrites the injector's config and templates, which telltale does not use")
	}
}
