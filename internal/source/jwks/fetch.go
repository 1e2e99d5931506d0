package jwks

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/go-jose/go-jose/v4"

	"telltale/internal/compiler/compile/security"
)

// Keys are copied into every guarded filter chain, so a large set would swell every push.
const maxSize = 256 << 10

func fetchKeys(ctx context.Context, client *http.Client, uri string, timeout time.Duration) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	body, err := get(ctx, client, uri)
	if err != nil {
		return "", err
	}
	if strings.HasSuffix(uri, security.DiscoveryPath) {
		if body, err = discover(ctx, client, uri, body); err != nil {
			return "", err
		}
	}
	if err := checkKeys(body); err != nil {
		return "", err
	}
	return string(body), nil
}

// discover fetches the keys that an OpenID discovery document points to.
func discover(ctx context.Context, client *http.Client, uri string, document []byte) ([]byte, error) {
	var provider struct {
		Keys string `json:"jwks_uri"`
	}
	if json.Unmarshal(document, &provider) != nil || provider.Keys == "" {
		return nil, errors.New("the OpenID discovery document has no jwks_uri")
	}
	if downgrades(uri, provider.Keys) {
		return nil, fmt.Errorf("the OpenID discovery document leads from HTTPS to %s", redacted(provider.Keys))
	}
	return get(ctx, client, provider.Keys)
}

func get(ctx context.Context, client *http.Client, uri string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, uri, nil)
	if err != nil {
		return nil, errors.New("not a URL")
	}
	request.Header.Set("Accept", "application/jwk-set+json, application/json")
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answered %d", redacted(uri), response.StatusCode)
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, maxSize+1))
	if len(body) > maxSize {
		return nil, fmt.Errorf("the answer is larger than %d KiB", maxSize>>10)
	}
	return body, err
}

func checkRedirect(next *http.Request, earlier []*http.Request) error {
	if len(earlier) >= 5 {
		return errors.New("too many redirects")
	}
	if downgrades(earlier[len(earlier)-1].URL.String(), next.URL.String()) {
		return errors.New("a redirect leads from HTTPS to plain HTTP")
	}
	return nil
}

func downgrades(from, to string) bool {
	secure := func(uri string) bool { return strings.HasPrefix(strings.ToLower(uri), "https:") }
	return secure(from) && !secure(to)
}

// checkKeys asks for one key that Envoy can use. It skips the others, but with none it refuses the whole listener.
func checkKeys(body []byte) error {
	var set map[string]json.RawMessage // a struct would also take "KEYS"
	var keys []json.RawMessage
	if !utf8.Valid(body) || json.Unmarshal(body, &set) != nil || json.Unmarshal(set["keys"], &keys) != nil {
		return errors.New("the answer is not a JSON Web Key Set")
	}
	if !slices.ContainsFunc(keys, verifies) {
		return errors.New("the key set has no key that can verify a signature")
	}
	return nil
}

func verifies(raw json.RawMessage) bool {
	// Certificates are left out: Envoy ignores them, and some issuers' do not parse.
	var bare struct {
		Kty string `json:"kty"`
		Alg string `json:"alg,omitempty"`
		Crv string `json:"crv,omitempty"`
		N   string `json:"n,omitempty"`
		E   string `json:"e,omitempty"`
		X   string `json:"x,omitempty"`
		Y   string `json:"y,omitempty"`
		K   string `json:"k,omitempty"`
	}
	if json.Unmarshal(raw, &bare) != nil {
		return false
	}
	for _, number := range []*string{&bare.N, &bare.E, &bare.X, &bare.Y, &bare.K} {
		*number = strings.TrimRight(*number, "=")
	}
	text, err := json.Marshal(bare)
	var key jose.JSONWebKey
	if err != nil || key.UnmarshalJSON(text) != nil {
		return false
	}
	families := map[string][]string{"RSA": {"", "RS", "PS"}, "EC": {"", "ES"}, "OKP": {"", "Ed"}, "oct": {"HS"}}
	return slices.Contains(families[bare.Kty], bare.Alg[:min(2, len(bare.Alg))]) && !strings.HasPrefix(bare.Alg, "RSA")
}

// redacted keeps a password in a URI out of the log.
func redacted(uri string) string {
	if u, err := url.Parse(uri); err == nil {
		return u.Redacted()
	}
	return "(not a URL)"
}
