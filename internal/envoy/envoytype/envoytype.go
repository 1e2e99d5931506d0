// Package envoytype links in every message that a patch can name in an "@type".
//
// Importing it fills protobuf's global registry with Envoy's API, its contrib
// extensions, Istio's filters and both TypedStructs. The removed v2 API is
// there too, so that an old patch decodes and can be told that it is old.
package envoytype

//go:generate go run ./gen imports.go
