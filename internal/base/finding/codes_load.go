package finding

// Codes for a file or an object on its own.
const (
	BuildFailed        Code = "build-failed"
	UnknownInput       Code = "unknown-input"
	DuplicateKey       Code = "duplicate-key"
	DuplicateObject    Code = "duplicate-object"
	InvalidResource    Code = "invalid-resource"
	RefusedByIstio     Code = "refused-by-istio"
	UnknownField       Code = "unknown-field"
	UnreadableInput    Code = "unreadable-input"
	UnrenderedTemplate Code = "unrendered-template"
	UnsupportedField   Code = "unsupported-field"
)

var loadCodes = []Entry{
	{
		Code: BuildFailed, Severity: Error, Class: Rejected,
		Summary: "Kustomize, Helm or Flux would fail to build this",
		Detail:  "Nothing of it would be deployed. What can still be built is checked.",
	},
	{
		Code: DuplicateKey, Severity: Warning, Class: Inert,
		Summary: "a key is written twice in one mapping",
		Detail: "kubectl keeps the last value and drops the first without a word. Often a --- between two objects, or the dash of a " +
			"list item, is missing.",
	},
	{
		Code: DuplicateObject, Severity: Warning, Class: Inert,
		Summary: "an object is defined twice, in different ways",
		Detail: "The last definition is used, as after kubectl apply. Paths count in the order given, and the files of a folder in " +
			"the order of their names.",
	},
	{
		Code: InvalidResource, IstioCode: "IST0106", Severity: Error, Class: Rejected,
		Summary: "Istio's schema or webhook, or the API server, would refuse the object",
		Detail:  "Applying the object fails, so whatever version the cluster already has stays in force.",
	},
	{
		Code: RefusedByIstio, Severity: Warning, Class: Rejected,
		Summary: "telltale serves the object, but Istio would refuse it",
		Detail: "Istio's webhook refuses an inline jwks in a form that only Envoy reads, such as a certificate for each key id. " +
			"istiod refuses a mesh config whose tracer has no HOST:PORT: it keeps the last good one, and after a restart has the defaults.",
	},
	{
		Code: UnknownField, Severity: Error, Class: Inert,
		Summary: "the kind has no such field",
		Detail: "kubectl apply refuses the object; tools that do not ask for strict validation have the field dropped. " +
			"In a security policy, where a dropped field can let more requests in, this is reported as invalid-resource instead.",
	},
	{
		Code: UnknownInput, Severity: Info, Class: Risky,
		Summary: "something that is deployed is not in the repo",
		Detail: "It is a remote base or chart, a value that a chart lacks, or a variable that is not set. " +
			"The rest is checked, and no finding that depends on it is an error.",
	},
	{
		Code: UnreadableInput, Severity: Error, Class: Rejected,
		Summary: "a file or document cannot be read as a manifest",
		Detail:  "Nothing in that document is checked. A running server keeps the file's last good objects in force.",
	},
	{
		Code: UnrenderedTemplate, Severity: Error, Class: Rejected,
		Summary: "the file is a Helm template, not a manifest",
		Detail:  "Render the chart and pass the output: helm template . | telltale check -",
	},
	{
		Code: UnsupportedField, Severity: Warning, Class: Inert,
		Summary: "telltale does not compile this field",
		Detail:  "The field is valid for Istio, but telltale leaves it out of the config that it serves and checks.",
	},
}
