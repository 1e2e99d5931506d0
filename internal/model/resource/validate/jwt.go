package validate

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	security "istio.io/api/security/v1beta1"

	"telltale/internal/envoy/keyset"
)

func requestAuthentication(f field, policy *security.RequestAuthentication) {
	targets(f, policy.TargetRef, policy.TargetRefs)
	each(f, "jwtRules", policy.JwtRules, func(f field, rule *security.JWTRule) {
		f.need(rule.Issuer != "" || rule.JwksUri != "", "issuer", ", or jwksUri")
		duration(f.at("timeout"), rule.Timeout)
		if rule.Jwks == "" {
			return
		}
		const fix = `write it as strict JSON, {"keys": [...]}, with only keys of the types RSA, EC, OKP and oct`
		switch err := keySet(rule.Jwks); {
		case err == nil: // whether Envoy takes it is for package verdict to say
		case keyset.Check(rule.Jwks) == nil:
			f.at("jwks").warn("telltale and Envoy take this jwks, but Istio would refuse it: "+err.Error(), fix)
		default:
			f.at("jwks").refuse("jwks is not a JSON Web Key Set: "+err.Error(), fix)
		}
	})
}

// keyMembers are what each type of key must have; all but crv are base64.
var keyMembers = map[string][]string{"RSA": {"n", "e"}, "EC": {"crv", "x", "y"}, "OKP": {"crv", "x"}, "oct": {"k"}}

// keySet checks the form alone. A JOSE library would also refuse weak keys, which Istio accepts.
func keySet(text string) error {
	var set struct{ Keys []map[string]json.RawMessage }
	if err := json.Unmarshal([]byte(text), &set); err != nil {
		return errors.New("it is not a JSON object with a list of keys")
	}
	if set.Keys == nil { // a lone key will do
		set.Keys = make([]map[string]json.RawMessage, 1)
		if json.Unmarshal([]byte(text), &set.Keys[0]) != nil || set.Keys[0]["kty"] == nil {
			return errors.New(`it has no "keys"`)
		}
	}
	for i, key := range set.Keys {
		member := func(name string) (value string) {
			_ = json.Unmarshal(key[name], &value) // what is missing or no string stays empty
			return value
		}
		if keyMembers[member("kty")] == nil {
			return fmt.Errorf("the kty of key %d is not RSA, EC, OKP or oct", i)
		}
		for _, name := range keyMembers[member("kty")] {
			encoded := strings.NewReplacer("+", "-", "/", "_", "=", "").Replace(member(name))
			if _, err := base64.RawURLEncoding.DecodeString(encoded); key[name] == nil || err != nil && name != "crv" {
				return fmt.Errorf("key %d has no valid %q", i, name)
			}
		}
	}
	return nil
}
