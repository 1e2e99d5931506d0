package redact

import (
	"encoding/base64"
	"strings"
	"testing"
)

func TestSecretsGo(t *testing.T) {
	pem := "-----BEGIN EC PRIVATE KEY----- hunter2"
	for _, document := range []string{
		`{"tls_certificate": {"private_key": {"inline_string": "hunter2"}}}`,
		`{"privateKey": {"inlineBytes": "hunter2="}}`,
		`{"generic_secret": {"secrets": {"a": {"inline_string": "hunter2"}}}}`,
		`{"key_values": {"ISTIO_META_WASM_IMAGE_PULL_SECRET": "hunter2"}}`,
		`{"anything": ["` + pem + `"]}`,
		`{"inline_bytes": "` + base64.StdEncoding.EncodeToString([]byte(pem)) + `"}`,
		`{"header": {"key": "Authorization", "value": "Bearer hunter2"}}`,
		`{"headers": {"request": {"set": {"x-api-key": "hunter2"}}}}`,
		`{"jwks": "{\"keys\": [{\"k\": \"hunter2\", \"kty\": \"oct\"}]}"}`,
	} {
		got, err := JSON([]byte(document))
		marked := strings.Contains(string(got), Mark) || strings.Contains(string(got), encodedMark)
		if err != nil || !marked || strings.Contains(string(got), "hunter2") {
			t.Errorf("%s became %s, %v", document, got, err)
		}
	}
}

func TestWhatOnlyRefersToASecretStays(t *testing.T) {
	for _, document := range []string{
		`{"tls":{"mode":"SIMPLE","privateKey":"/etc/certs/key.pem"}}`,
		`{"private_key":{"filename":"/etc/certs/key.pem"}}`,
		`{"secret":{"name":"default","tls_certificate":{"certificate_chain":{"inline_bytes":"cHVibGlj"}}}}`,
		`{"jwks":"{\"keys\":[{\"kty\":\"RSA\",\"n\":\"abc\"}]}"}`,
		`{"name":"token","serial":18446744073709551615}`,
	} {
		if got, err := JSON([]byte(document)); string(got) != document {
			t.Errorf("%s became %s, %v", document, got, err)
		}
	}
}
