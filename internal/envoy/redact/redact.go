// Package redact takes keys and passwords out of JSON that is to leave the process.
//
// It goes by the names of fields and the look of values, so that it works on
// config that it has no schema for. It would rather remove too much.
package redact

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"strings"
)

// Mark stands for what was removed, as it does in Envoy's own dumps.
const Mark = "[redacted]"

var (
	encodedMark = base64.StdEncoding.EncodeToString([]byte(Mark))

	// Envoy's fields that hold a secret, in lower case and without underscores.
	secretFields = map[string]bool{
		"privatekey": true, "password": true, "pkcs12": true, "privatekeyprovider": true, "sessionticketkeys": true,
		"genericsecret": true, "clientsecret": true, "secretaccesskey": true, "accesstoken": true, "authpassword": true,
		"apikey": true, "token": true, "secret": true, "credentials": true,
		"istiometawasmimagepullsecret": true,
	}
	// These refer to a secret, or are public, even inside one.
	harmlessFields = map[string]bool{
		"@type": true, "name": true, "filename": true, "secretname": true, "sdsconfig": true, "watcheddirectory": true,
		"certificatechain": true, "validationcontext": true,
	}
	secretHeaders = map[string]bool{"authorization": true, "proxyauthorization": true, "xapikey": true}
	secretValue   = regexp.MustCompile(`PRIVATE KEY-----|"kty"\s*:\s*"oct"|"kty"[^}]*"d"\s*:|"d"\s*:[^}]*"kty"`)
)

// JSON returns the document without its secrets.
func JSON(document []byte) ([]byte, error) {
	tree, err := Decode(document)
	if err != nil {
		return nil, err
	}
	return json.Marshal(Tree(tree))
}

// Decode reads a document for Tree, keeping every digit of its numbers.
func Decode(document []byte) (tree any, err error) {
	decoder := json.NewDecoder(bytes.NewReader(document))
	decoder.UseNumber()
	if err := decoder.Decode(&tree); err != nil {
		return nil, err
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return nil, errors.New("there is more after the JSON document")
	}
	return tree, nil
}

// Tree removes the secrets from decoded JSON, in place.
func Tree(tree any) any { return walk(tree, "", false) }

func walk(value any, field string, secret bool) any {
	switch v := value.(type) {
	case map[string]any:
		for key, inner := range v {
			name := normal(key)
			holdsSecret := secret || secretFields[name] || secretHeaders[name] || isSecretHeaderValue(v, name)
			v[key] = walk(inner, name, holdsSecret && !harmlessFields[name])
		}
	case []any:
		for i, inner := range v {
			v[i] = walk(inner, field, secret)
		}
	case string:
		if field == "inlinebytes" || field == "rawvalue" {
			if text, _ := base64.StdEncoding.DecodeString(v); secret || secretValue.Match(text) {
				return encodedMark
			}
			return value
		}
		isKeyPath := field == "privatekey" && strings.HasPrefix(v, "/")
		looksSecret := len(v) > 12 && secretValue.MatchString(v)
		if secret && !isKeyPath || looksSecret {
			return Mark
		}
	}
	return value
}

// Header returns a header's value, unless it is a credential.
func Header(name, value string) string {
	if secretHeaders[normal(name)] {
		return Mark
	}
	return value
}

// isSecretHeaderValue recognises Envoy's {key: Authorization, value: ...}.
func isSecretHeaderValue(header map[string]any, field string) bool {
	key, _ := header["key"].(string)
	return (field == "value" || field == "rawvalue") && secretHeaders[normal(key)]
}

var separators = strings.NewReplacer("_", "", "-", "")

func normal(name string) string { return strings.ToLower(separators.Replace(name)) }
