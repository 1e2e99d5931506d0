package validate

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	security "istio.io/api/security/v1beta1"
)

func requestAuthentication(f field, policy *security.RequestAuthentication) {
	targets(f, policy.TargetRef, policy.TargetRefs)
	each(f, "jwtRules", policy.JwtRules, func(f field, rule *security.JWTRule) {
		f.need(rule.Issuer != "" || rule.JwksUri != "", "issuer", ", or jwksUri")
		duration(f.at("timeout"), rule.Timeout)
		if rule.Jwks == "" {
			return
		}
		if err := keySet(rule.Jwks); err != nil {
			f.at("jwks").refuse("jwks is not a JSON Web Key Set: "+err.Error(), `write it as {"keys": [...]}, as the issuer publishes it`)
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
		if err := json.Unmarshal([]byte(text), &set.Keys[0]); err != nil {
			return err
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
