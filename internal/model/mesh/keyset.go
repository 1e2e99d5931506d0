package mesh

import (
	"strings"

	security "istio.io/api/security/v1beta1"
)

// DiscoveryPath is where, under its own URL, an issuer says where its keys are.
const DiscoveryPath = "/.well-known/openid-configuration"

// KeySetName returns the name of the KeySet object that a rule needs: its jwksUri, or else
// its issuer's OpenID discovery document. It is empty if the keys are inline.
func KeySetName(rule *security.JWTRule) string {
	switch {
	case rule.GetJwks() != "":
		return ""
	case rule.GetJwksUri() != "":
		return rule.GetJwksUri()
	}
	return strings.TrimSuffix(rule.GetIssuer(), "/") + DiscoveryPath
}
