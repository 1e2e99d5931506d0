package finding

// Codes for the grace periods of `serve`.
const (
	AwaitingTarget Code = "awaiting-target"
	SubsetInUse    Code = "subset-in-use"
)

var rolloutCodes = []Entry{
	{
		Code: AwaitingTarget, Severity: Warning, Class: Risky,
		Summary: "A VirtualService edit is held until the host or subset that it names exists",
		Detail: "The previous version stays in force. When the grace period ends, the edit is applied " +
			"whether or not the target has arrived, and requests routed to a missing one fail with 503.",
	},
	{
		Code: SubsetInUse, Severity: Warning, Class: Risky,
		Summary: "A removed subset is kept because a route still uses it",
		Detail: "The subset goes as soon as no route uses it. When the grace period ends it goes anyway, " +
			"and requests routed to it fail with 503.",
	},
}
