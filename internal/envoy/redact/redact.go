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
	"slices"
	"strings"

	"sigs.k8s.io/yaml"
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
		"kubectl.kubernetes.io/lastappliedconfiguration": true, // in a node's metadata it has the application's environment
	}
	// These refer to a secret, or are public, even inside one.
	harmlessFields = map[string]bool{
		"@type": true, "name": true, "filename": true, "secretname": true, "sdsconfig": true, "watcheddirectory": true,
		"certificatechain": true, "validationcontext": true,
	}
	// Labels are public whatever they are called, and a dump that lost one could not be replayed.
	labelFields = []string{"labels", "matchlabels", "matchexpressions", "selector"}
	// These give or match the value of the header or variable that a "key" or a "name" beside them names.
	valueFields = []string{"value", "rawvalue", "values", "notvalues", "stringmatch", "exactmatch"}

	credentialName = regexp.MustCompile(`(authorization|(api|access|functions|license|private|secret|signing|subscription)key|` +
		`token|secret|pass(word|wd|phrase)|honeycombteam|otlpheaders)\]?$`)
	secretValue  = regexp.MustCompile(`PRIVATE KEY-----|"kty"\s*:\s*"oct"|"kty"[^}]*"d"\s*:|"d"\s*:[^}]*"kty"`)
	urlPassword  = regexp.MustCompile(`(https?://(?:[^/:@\s"]*:)?|://[^/:@\s"]*:)[^/\s"]+@`) // or a token in the user's place
	urlToken     = regexp.MustCompile(`(?i)([?&][\w-]*(?:token|key|secret|password|sig|signature)=)[^&\s"]+`)
	loggedHeader = regexp.MustCompile(`(?i)('[\w-]*(?:authorization|cookie|key|token|secret|password)', ')[^']*`)
	bearerToken  = regexp.MustCompile(`(?i)(bearer )[\w.~+/=-]{8,}`)
	// tokenInText is what is a credential wherever it stands, as in a script or under a header of any name: what follows Bearer
	// or Basic, if it is longer than a word; a signed JWT; and a token with the prefix of GitHub, GitLab, Slack, Vault or Stripe.
	tokenInText = regexp.MustCompile(`\b((?:[Bb]earer|Basic) )[\w.~+/=-]{16,}|\beyJ[\w-]+\.eyJ[\w-]+\.[\w-]+|` +
		`\b(?:gh[opsu]_|github_pat_|glpat-|xox[abp]-|hvs\.|[rs]k_live_)[\w-]{20,}`)
	// notAToken is what tokenInText takes for one: the name of an object or a host, or a challenge such as Basic realm=staff.
	notAToken = regexp.MustCompile(`^(?:glpat-|hvs\.)[a-z0-9-]+$|^\w+ (?:realm|scope|error\w*|resource_metadata|authorization_uri)=`)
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
			namedAsSecret := secretFields[name] || isCredentialKey(key) || isCredentialValue(v, name)
			holdsSecret := secret || namedAsSecret && !slices.Contains(labelFields, field)
			v[key] = walk(inner, name, holdsSecret && !harmlessFields[name])
		}
	case []any:
		for i, inner := range v {
			v[i] = walk(inner, field, secret)
		}
	case string:
		if field == "inlinebytes" || field == "rawvalue" {
			if text, _ := base64.StdEncoding.DecodeString(v); secret || secretValue.Match(text) || tokenInText.Match(text) {
				return encodedMark
			}
			return value
		}
		isKeyPath := field == "privatekey" && strings.HasPrefix(v, "/")
		looksSecret := len(v) > 12 && secretValue.MatchString(v)
		if secret && !isKeyPath || looksSecret {
			return Mark
		}
		if field == "mesh" || field == "proxy.istio.io/config" || field == "value" && strings.HasPrefix(v, "{") {
			return embedded(v)
		}
		if strings.Contains(v, "://") {
			v = inURLs(v)
		}
		return withoutTokens(v)
	}
	return value
}

// embedded redacts a document that is kept as text, as the mesh config is. One with no secret stays as it was written.
func embedded(text string) string {
	document, err := yaml.YAMLToJSON([]byte(text))
	if err != nil {
		return Text(text)
	}
	tree, _ := Decode(document) // it has just been written as JSON
	before, _ := json.Marshal(tree)
	if after, _ := json.Marshal(Tree(tree)); !bytes.Equal(before, after) {
		return string(after)
	}
	return text
}

// inURLs leaves a URL that can still be parsed.
func inURLs(text string) string {
	return urlToken.ReplaceAllString(urlPassword.ReplaceAllString(text, "${1}redacted@"), "${1}redacted")
}

func withoutTokens(text string) string {
	return tokenInText.ReplaceAllStringFunc(text, func(found string) string {
		if notAToken.MatchString(found) {
			return found
		}
		return tokenInText.ReplaceAllString(found, "${1}"+Mark)
	})
}

// Text returns a log without the credentials that it has in URLs, in bearer tokens and in Envoy's lists of headers.
func Text(log string) string {
	return bearerToken.ReplaceAllString(loggedHeader.ReplaceAllString(withoutTokens(inURLs(log)), "${1}"+Mark), "${1}"+Mark)
}

// Header returns a header's value, unless it is a credential.
func Header(name, value string) string {
	if credentialName.MatchString(normal(name)) {
		return Mark
	}
	return withoutTokens(value)
}

// isCredentialKey recognises a key that names a header or a variable, such as x-api-key or DD_API_KEY, or a plugin's redisPassword.
// A field such as imagePullSecret only refers to a secret, and so may an annotation.
func isCredentialKey(key string) bool {
	name := normal(key)
	isNoField := name == "authorization" || strings.Contains(key, "-") && !strings.Contains(key, "/") || key == strings.ToUpper(key)
	return isNoField && credentialName.MatchString(name) || strings.HasSuffix(name, "password")
}

// isCredentialValue recognises such as {key: Authorization, value: ...} and {key: "request.headers[x-api-key]", values: [...]}.
func isCredentialValue(pair map[string]any, field string) bool {
	key, _ := pair["key"].(string)
	name, _ := pair["name"].(string)
	return slices.Contains(valueFields, field) && (credentialName.MatchString(normal(key)) || credentialName.MatchString(normal(name)))
}

var separators = strings.NewReplacer("_", "", "-", "")

func normal(name string) string { return strings.ToLower(separators.Replace(name)) }
