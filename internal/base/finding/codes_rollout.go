package finding

// Codes for the holds of `serve`.
const (
	AwaitingTarget Code = "awaiting-target"
	GuardBroken    Code = "guard-broken"
	MeshConfigLost Code = "mesh-config-lost"
	RemovalHeld    Code = "removal-held"
	SubsetInUse    Code = "subset-in-use"
	TargetInUse    Code = "target-in-use"
	Unenforceable  Code = "unenforceable"
)

var rolloutCodes = []Entry{
	{
		Code: AwaitingTarget, Severity: Warning, Class: Risky,
		Summary: "An edit is held until what it refers to exists",
		Detail: "The previous version stays in force. When the grace period ends, the edit is applied " +
			"whether or not the target has arrived, and requests that need a missing one fail.",
	},
	{
		Code: GuardBroken, Severity: Error, Class: Risky,
		Summary: "An edit that lets in more is held while a guard beside it is broken",
		Detail:  "The broken guard may have been meant to make up for it. The edit is applied once that guard is in effect.",
	},
	{
		Code: MeshConfigLost, Severity: Error, Class: Risky,
		Summary: "The mesh config has vanished",
		Detail:  "Its last good version stays in force until it is replaced, since the defaults may let in more.",
	},
	{
		Code: RemovalHeld, Severity: Warning, Class: Risky,
		Summary: "A removal from the folder is held, in case it is an accident",
		Detail:  "The object stays in force until the grace period ends, or for as long as the folder has no objects at all.",
	},
	{
		Code: SubsetInUse, Severity: Warning, Class: Risky,
		Summary: "A removed subset is kept because a route still uses it",
		Detail: "The subset goes as soon as no route uses it. When the grace period ends it goes anyway, " +
			"and requests routed to it fail with 503.",
	},
	{
		Code: TargetInUse, Severity: Warning, Class: Risky,
		Summary: "A removed host, port, Gateway, delegate, Secret or provider is kept because another object refers to it",
		Detail:  "It goes as soon as nothing refers to it. When the grace period ends it goes anyway, and requests that need it fail.",
	},
	{
		Code: Unenforceable, Severity: Error, Class: Inert,
		Summary: "A policy or filter that serve is given would guard nothing",
		Detail:  "Its last good version, if there is one, stays in force.",
	},
}
