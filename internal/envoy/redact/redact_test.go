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
		`{"mesh": "extensionProviders:\n- opentelemetry: {http: {headers: [{name: x-honeycomb-team, value: hunter2}]}}"}`,
		`{"annotations": {"proxy.istio.io/config": "proxyMetadata: {DD_API_KEY: hunter2}"}}`,
		`{"env": [{"name": "PROXY_CONFIG", "value": "{\"proxyMetadata\": {\"VAULT_TOKEN\": \"hunter2\"}}"}]}`,
		`{"httpHeaders": [{"name": "Authorization", "value": "Basic hunter2"}]}`,
		`{"when": [{"key": "request.headers[x-auth-token]", "values": ["hunter2"]}]}`,
		`{"header": {"name": "x-api-key", "string_match": {"exact": "hunter2"}}}`,
		`{"ANNOTATIONS": {"kubectl.kubernetes.io/last-applied-configuration": "{\"env\": \"hunter2\"}"}}`,
		`{"jwks": "{\"keys\": [{\"k\": \"hunter2\", \"kty\": \"oct\"}]}"}`,
		`{"set": {"x-upstream-auth": "Basic hunter2hunter2hunter2=="}}`,
		`{"set": {"x-identity": "eyJhbGciOiJub25lIn0.eyJzdWIiOiJhIn0.hunter2"}}`,
		`{"set": {"Ocp-Apim-Subscription-Key": "hunter2"}}`,
		`{"inline_string": "handle:headers():add('authorization', 'Bearer hunter2hunter2hunter2')"}`,
		`{"inline_bytes": "` + base64.StdEncoding.EncodeToString([]byte("Bearer hunter2hunter2hunter2")) + `"}`,
		`{"pluginConfig": {"source": "glpat-X` + strings.Repeat("hunter2", 3) + `"}}`,
		`{"pluginConfig": {"redisPassword": "hunter2"}}`,
		`{"env": [{"name": "OTEL_EXPORTER_OTLP_HEADERS", "value": "team=hunter2"}]}`,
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
		`{"imagePullSecret":"registry","url":"oci://registry.example:5000/filter@sha256:0f"}`,
		`{"mesh":"# ours\ntrustDomain: corp"}`,
		`{"labels":{"needs-token":"true"},"matchLabels":{"secret":"yes"},"selector":{"uses-secret":"db"}}`,
		`{"matchExpressions":[{"key":"needs-token","operator":"In","values":["true"]}]}`,
		`{"body":"Bearer authentication is needed","prefix":"Bearer ","regex":"Bearer [a-zA-Z0-9._-]+"}`,
		`{"host":"hvs.vault-secrets-operator.svc.cluster.local","name":"glpat-container-registry-reader"}`,
		`{"set":{"www-authenticate":"Basic realm=Restricted"}}`,
		`{"set":{"www-authenticate":"Bearer resource_metadata=\"https://shop.example/meta\""}}`,
		`{"headers":{"cookie":{"exact":"user=tester"}}}`,
		`{"name":"token","serial":18446744073709551615}`,
	} {
		if got, err := JSON([]byte(document)); string(got) != document {
			t.Errorf("%s became %s, %v", document, got, err)
		}
	}
}

func TestCredentialsInURLsAndLogsGo(t *testing.T) {
	for text, want := range map[string]string{
		"https://ci:hunter2@host/m.wasm?v=1&X-Amz-Signature=hunter2": "https://ci:redacted@host/m.wasm?v=1&X-Amz-Signature=redacted",
		`"GET /cart?access_token=hunter2 HTTP/1.1" 200`:              `"GET /cart?access_token=redacted HTTP/1.1" 200`,
		"':path', '/'\n'cookie', 'id=hunter2'\n":                     "':path', '/'\n'cookie', '[redacted]'\n",
		"redis://app:hun@ter2@cache:6379/0":                          "redis://app:redacted@cache:6379/0",
		"https://hunter2@host/m.wasm":                                "https://redacted@host/m.wasm",
		"refused Bearer hunter2.hunter2":                             "refused Bearer [redacted]",
	} {
		if got := Text(text); got != want {
			t.Errorf("%s became %s", text, got)
		}
	}
	if got, err := JSON([]byte(`{"url": "https://ci:hunter2@host"}`)); err != nil || strings.Contains(string(got), "hunter2") {
		t.Errorf("a URL became %s, %v", got, err)
	}
}
