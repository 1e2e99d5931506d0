package jwks

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"telltale/internal/envoy/keyset"
	"telltale/internal/model/mesh"
)

// Keys are copied into every guarded filter chain, so a large set would swell every push.
const maxSize = 256 << 10

// Roots returns the system's roots and those in a PEM file. With no file it returns nil, which stands for the system's.
func Roots(file string) (*x509.CertPool, error) {
	if file == "" {
		return nil, nil
	}
	text, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	roots, err := x509.SystemCertPool()
	if err != nil {
		return nil, err
	}
	if !roots.AppendCertsFromPEM(text) {
		return nil, fmt.Errorf("%s holds no PEM certificate", file)
	}
	return roots, nil
}

// newClient keeps no connection, since fetches are minutes apart and the roots may change between them.
func newClient(caFile string) (*http.Client, error) {
	roots, err := Roots(caFile)
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.TLSClientConfig, transport.DisableKeepAlives = &tls.Config{RootCAs: roots}, true
	return &http.Client{Transport: transport, CheckRedirect: checkRedirect}, err
}

func fetchKeys(ctx context.Context, client *http.Client, uri string, timeout time.Duration) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	body, err := get(ctx, client, uri)
	if err != nil {
		return "", err
	}
	if strings.HasSuffix(uri, mesh.DiscoveryPath) {
		if body, err = discover(ctx, client, uri, body); err != nil {
			return "", err
		}
	}
	if err := keyset.Check(string(body)); err != nil {
		return "", fmt.Errorf("the answer is not a key set that Envoy takes: %w", err)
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
	if errors.As(err, new(x509.UnknownAuthorityError)) {
		return nil, fmt.Errorf("%w; to trust the issuer's CA, give serve --jwks-ca-file, or the chart jwksCA", err)
	} else if err != nil {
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

// redacted keeps a password in a URI out of the log.
func redacted(uri string) string {
	if u, err := url.Parse(uri); err == nil {
		return u.Redacted()
	}
	return "(not a URL)"
}
