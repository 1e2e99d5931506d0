package finding

// Codes for the objects from which an installer or a controller makes others.
const (
	CanaryConflict     Code = "canary-conflict"
	EncryptedObject    Code = "encrypted-object"
	MeshConfigUnused   Code = "mesh-config-unused"
	PrimaryNotSelected Code = "primary-not-selected"
	RolloutReference   Code = "rollout-reference"
)

var impliedCodes = []Entry{
	{
		Code: CanaryConflict, Severity: Warning, Class: Inert,
		Summary: "Flagger overwrites a VirtualService",
		Detail:  "It keeps a Canary's routes in the VirtualService that has the name of the Canary's Service.",
	},
	{
		Code: EncryptedObject, Severity: Info, Class: Risky,
		Summary: "An object is encrypted, and is left out",
		Detail:  "Of what SOPS has encrypted, only Secrets and ConfigMaps are read: their keys are known, and their values are not.",
	},
	{
		Code: MeshConfigUnused, Severity: Info, Class: Risky,
		Summary: "The input has several mesh configs, and this one is not used",
		Detail:  "All workloads are judged by one: that of the revision which most of them ask for.",
	},
	{
		Code: PrimaryNotSelected, Severity: Warning, Class: Risky,
		Summary: "A policy misses the copy of a workload that Flagger makes",
		Detail:  "The copy has -primary added to its app or name label, and takes all requests between rollouts.",
	},
	{
		Code: RolloutReference, Severity: Error, Class: Rejected,
		Summary: "An Argo Rollout or a Flagger Canary names something that does not exist",
		Detail:  "The API server accepts it, but its controller does not, and no new version is rolled out.",
	},
}
