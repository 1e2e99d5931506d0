package resource

// Release is an installation of a Helm chart that is not in the repo, so that only its values are known.
type Release struct {
	Chart, Version, Repository string
	Name, Namespace            string
	// Values is JSON, merged from all the places that give some.
	Values []byte
	// Incomplete is set if some of the values could not be read.
	Incomplete bool
	// Field is where the object has its inline values, such as spec.values. The object's Position finds a value
	// below this field even if it comes from a values file.
	Field string
}
