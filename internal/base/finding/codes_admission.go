package finding

// Codes for ValidatingAdmissionPolicies, their bindings, and the objects that they judge.
const (
	AdmissionAudited     Code = "admission-audited"
	AdmissionDenied      Code = "admission-denied"
	AdmissionWarned      Code = "admission-warned"
	BindingWithoutPolicy Code = "binding-without-policy"
	PolicyAlwaysErrors   Code = "policy-always-errors"
	PolicyErrorIgnored   Code = "policy-error-ignored"
	PolicyMatchesNothing Code = "policy-matches-nothing"
	PolicyParamsMissing  Code = "policy-params-missing"
	PolicyParamsUnused   Code = "policy-params-unused"
	PolicyTypeError      Code = "policy-type-error"
	PolicyWithoutBinding Code = "policy-without-binding"
)

var admissionCodes = []Entry{
	{
		Code: AdmissionDenied, Severity: Error, Class: Rejected,
		Summary: "An admission policy denies the object",
		Detail: "The API server would refuse to create it, and `serve --config-dir` keeps its last admitted version. " +
			"In `check` this is only info if the policy asks who the user is. `telltale admit --explain` shows each expression's result.",
	},
	{
		Code: AdmissionWarned, Severity: Warning, Class: Risky,
		Summary: "An admission policy warns of the object",
		Detail:  "The object is accepted. It will be refused once the binding's validationActions become Deny.",
	},
	{
		Code: AdmissionAudited, Severity: Info, Class: Risky,
		Summary: "An admission policy records the object in the audit log",
		Detail: "The object is accepted, and whoever applies it is told nothing. It will be refused once the binding's " +
			"validationActions become Deny.",
	},
	{
		Code: PolicyWithoutBinding, Severity: Warning, Class: Inert,
		Summary: "No binding names a ValidatingAdmissionPolicy",
		Detail:  "The API server stores the policy and never evaluates it.",
	},
	{
		Code: BindingWithoutPolicy, Severity: Error, Class: Inert,
		Summary: "A binding names a ValidatingAdmissionPolicy that does not exist",
		Detail: "The API server stores the binding and ignores it. A tool that adds a prefix to names may leave policyName as it was. " +
			"This is only a warning if the input has no policy at all.",
	},
	{
		Code: PolicyMatchesNothing, Severity: Error, Class: Inert,
		Summary: "A rule of an admission policy or binding can match no request",
		Detail: "The API server does not check that a rule's group, version and resource exist, that its scope fits them, " +
			"or that a binding's rules overlap its policy's. resourceNames are whole names, never patterns. " +
			"A group with no CRD in the input is given the benefit of the doubt.",
	},
	{
		Code: PolicyParamsMissing, Severity: Warning, Class: Inert,
		Summary: "A binding gives its policy no params",
		Detail: "With parameterNotFoundAction Allow, or failurePolicy Ignore, every request passes unchecked. Otherwise every request " +
			"is denied, even under a binding that only warns. This is only info if the params may well be kept elsewhere.",
	},
	{
		Code: PolicyParamsUnused, Severity: Warning, Class: Inert,
		Summary: "A binding has a paramRef, and its policy no paramKind",
		Detail:  "The API server ignores the paramRef.",
	},
	{
		Code: PolicyTypeError, Severity: Error, Class: Inert,
		Summary: "An expression reads a field that no matched kind has, or uses one as the wrong type",
		Detail: "Behind has() the test is always false, and elsewhere the expression fails on every request. The API server accepts it, " +
			"and checks types only for the first ten kinds of rules with no wildcard.",
	},
	{
		Code: PolicyAlwaysErrors, Severity: Warning, Class: Risky,
		Summary: "An expression fails on every request of some kind or operation that its policy matches",
		Detail: "It reads a field that one of the kinds lacks, or a variable that is null there: object on DELETE, oldObject on CREATE, " +
			"namespaceObject in a match condition. Those requests all fail the policy, or all pass it under failurePolicy Ignore.",
	},
	{
		Code: PolicyErrorIgnored, Severity: Warning, Class: Inert,
		Summary: "failurePolicy Ignore hides an error in an expression",
		Detail: "Reading a field that is absent is an error, so an object that leaves the field out is admitted unchecked, and nobody " +
			"is told.",
	},
}
