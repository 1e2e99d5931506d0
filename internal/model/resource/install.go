package resource

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"telltale/internal/model/resource/tree"
)

// The kinds in which people keep the settings of Istio's installers. They have no Spec.
const (
	IstioOperator = "IstioOperator"
	// IstiodValues is the kind given to a values file of istiod's Helm chart, which is known by meshConfig or one of the istiodKeys.
	IstiodValues = "IstiodValues"
)

// EncryptedSuffix ends the kind of an object that is left out because SOPS has encrypted it, as in VirtualService.sops.
const EncryptedSuffix = ".sops"

// istiodKeys are those that the values of other charts do not have.
var istiodKeys = [][]string{
	{"sidecarInjectorWebhook"}, {"istiodRemote"}, {"pilot", "env"}, {"global", "caAddress"}, {"global", "pilotCertProvider"},
	{"global", "proxy", "autoInject"}, {"global", "proxy", "includeIPRanges"}, {"global", "proxy", "excludeIPRanges"},
	{"global", "proxy", "excludeInboundPorts"}, {"global", "proxy", "excludeOutboundPorts"},
}

func isIstiodValues(n *tree.Node) bool {
	has := func(keys []string) bool {
		// A key with a no-break space after it counts, so that the slip can be reported.
		parent, key := n.Get(keys[:len(keys)-1]...), keys[len(keys)-1]
		return parent.Get(key) != nil || parent.Get(key+"\u00a0") != nil || strings.HasPrefix(parent.Str(), key+":\u00a0")
	}
	return n.Get("apiVersion") == nil && n.Get("kind") == nil && (n.Get("meshConfig").Is(tree.Map) || slices.ContainsFunc(istiodKeys, has))
}

// nameInstallerInput makes an object of a document that is given to istioctl or helm, and so needs no name, or no kind either.
// It is named after its file. Any other document is left as it is.
func nameInstallerInput(n *tree.Node, file string) {
	text := func(key, text string) tree.Node { return tree.Node{Kind: tree.String, Key: key, Text: text} }
	if isIstiodValues(n) {
		n.Set(text("apiVersion", "telltale/v1"))
		n.Set(text("kind", IstiodValues))
	}
	if kind := n.Get("kind").Str(); kind != IstioOperator && kind != IstiodValues || n.Get("metadata", "name") != nil {
		return
	}
	if !n.Get("metadata").Is(tree.Map) {
		n.Set(tree.Node{Kind: tree.Map, Key: "metadata"})
	}
	stem, _, _ := strings.Cut(path.Base(file), ".")
	n.Get("metadata").Set(text("name", cmp.Or(stem, "unnamed")))
}
