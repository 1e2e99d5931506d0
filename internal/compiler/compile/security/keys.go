package security

// KeysMissing reports whether a provider's key set is the placeholder for keys that have not been fetched.
func KeysMissing(jwks string) bool { return jwks == noKeys }
