package finding

// A Variant tells apart the findings of one code, for a program that treats them differently. It is never shown.
// A message is for people and may be reworded, so no program reads one.
type Variant uint8

// The variants. Most findings have none, which is zero.
const (
	// OnlyOnStockEnvoy is a setting that works on Istio's build.
	OnlyOnStockEnvoy Variant = iota + 1
	// NeedsAlphaGatewayAPI is what istiod serves only with PILOT_ENABLE_ALPHA_GATEWAY_API.
	NeedsAlphaGatewayAPI
	// MergeOfOtherType is a patch that merges one type of config into another.
	MergeOfOtherType
)
