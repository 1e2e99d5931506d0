package jwks

import (
	"context"
	"crypto/ed25519"
	"encoding/base64"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"telltale/internal/base/records"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
	"telltale/test/testbed"
)

func TestMain(m *testing.M) { testbed.RunWithoutLeaks(m) }

func keySet(id string) string {
	public := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)).Public().(ed25519.PublicKey)
	return fmt.Sprintf(`{"keys":[{"kty":"OKP","crv":"Ed25519","kid":%q,"x":%q}]}`, id, base64.RawURLEncoding.EncodeToString(public))
}

// issuer serves whatever it was last given.
type issuer struct {
	*httptest.Server
	body     atomic.Value
	requests atomic.Int64
}

func newIssuer(t *testing.T, body string) *issuer {
	i := &issuer{}
	i.body.Store(body)
	i.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, i.body.Load().(string))
		i.requests.Add(1)
	}))
	t.Cleanup(i.Close)
	return i
}

func (i *issuer) waitForRequests(t *testing.T, more int64) {
	t.Helper()
	want := i.requests.Load() + more
	testbed.Eventually(t, func() error {
		if got := i.requests.Load(); got < want {
			return fmt.Errorf("%d requests, want %d", got, want)
		}
		return nil
	})
}

// start returns a fetcher and a check of what it emits next: keys, or "deleted".
func start(t *testing.T, cacheDir string) (*Fetcher, func(want string)) {
	events := make(chan string, 100)
	options := Options{Refresh: 5 * time.Millisecond, Retry: time.Millisecond, Cache: records.Folder(cacheDir),
		Log: slog.New(slog.DiscardHandler)}
	f := New(options, func(b resource.Batch) {
		if len(b.Deletes) > 0 {
			events <- "deleted"
		} else {
			events <- resource.Spec[*resource.JWKS](b.Upserts[0]).JSON
		}
	})
	t.Cleanup(f.Close)
	return f, func(want string) {
		t.Helper()
		select {
		case got := <-events:
			if got != want {
				t.Fatalf("emitted %s, want %s", got, want)
			}
		case <-time.After(testbed.Patience):
			t.Fatalf("emitted nothing, want %s", want)
		}
	}
}

func TestOnlyNewGoodKeysAreEmitted(t *testing.T) {
	server := newIssuer(t, "<html>starting</html>")
	f, next := start(t, t.TempDir())
	f.Want([]Need{{URI: server.URL}})
	server.waitForRequests(t, 3)
	server.body.Store(keySet("one"))
	next(keySet("one"))
	server.waitForRequests(t, 3)
	server.body.Store(`{"keys":[]}`)
	server.waitForRequests(t, 3)
	server.body.Store(keySet("two"))
	next(keySet("two"))
}

func TestKeysWantedAgainFollowTheirDeletion(t *testing.T) {
	server := newIssuer(t, keySet("one"))
	f, next := start(t, t.TempDir())
	f.Want([]Need{{URI: server.URL}})
	next(keySet("one"))
	for range 20 {
		f.Want(nil)
		f.Want([]Need{{URI: server.URL}})
		next("deleted")
		next(keySet("one"))
	}
}

func TestLastGoodKeysOutliveARestart(t *testing.T) {
	server, dir := newIssuer(t, keySet("one")), t.TempDir()
	f, next := start(t, dir)
	f.Want([]Need{{URI: server.URL}})
	next(keySet("one"))
	f.Close()

	server.body.Store("down")
	f, next = start(t, dir)
	f.Want([]Need{{URI: server.URL}})
	next(keySet("one"))
	f.Close()

	testbed.Must(t, os.WriteFile(filepath.Join(dir, recordName(server.URL)), []byte(`{"version":1,"keys":"{"}`), 0o600))
	server.body.Store(keySet("two"))
	f, next = start(t, dir)
	f.Want([]Need{{URI: server.URL}})
	next(keySet("two"))
	f.Want(nil)
	next("deleted")
	if left, _ := os.ReadDir(dir); len(left) > 0 {
		t.Errorf("the cache still holds %v", left)
	}
}

func TestFetch(t *testing.T) {
	mux := http.NewServeMux()
	plain, secure := httptest.NewServer(mux), httptest.NewTLSServer(mux)
	defer plain.Close()
	defer secure.Close()
	for path, body := range map[string]string{
		"/keys":                       keySet("k"),
		"/huge":                       keySet("k") + strings.Repeat(" ", maxSize),
		"/cipher":                     `{"keys":[{"kty":"RSA","alg":"RSA-OAEP","n":"AQAB","e":"AQAB"}]}`,
		"/broken":                     `{"keys":[{"kty":"EC","crv":"P-256","x":"AA","y":"AA"}]}`,
		mesh.DiscoveryPath:            `{"jwks_uri":"` + plain.URL + `/keys"}`,
		"/empty" + mesh.DiscoveryPath: `{}`,
	} {
		mux.HandleFunc(path, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, body) })
	}
	mux.Handle("/moved", http.RedirectHandler(plain.URL+"/keys", http.StatusFound))
	mux.Handle("/loop", http.RedirectHandler("/loop", http.StatusFound))
	mux.HandleFunc("/stuck", func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	client := secure.Client()
	client.CheckRedirect = checkRedirect

	for uri, wantErr := range map[string]string{
		secure.URL + "/keys":                      "",
		plain.URL + "/moved":                      "",
		plain.URL + mesh.DiscoveryPath:            "",
		secure.URL + mesh.DiscoveryPath:           "leads from HTTPS",
		secure.URL + "/moved":                     "leads from HTTPS",
		plain.URL + "/empty" + mesh.DiscoveryPath: "no jwks_uri",
		plain.URL + "/loop":                       "too many redirects",
		plain.URL + "/huge":                       "larger than 256 KiB",
		plain.URL + "/cipher":                     "not a key set that Envoy takes",
		plain.URL + "/broken":                     "not a key set that Envoy takes",
		plain.URL + "/absent":                     "answered 404",
	} {
		keys, err := fetchKeys(t.Context(), client, uri, testbed.Patience)
		if wantErr == "" && keys != keySet("k") || wantErr != "" && !strings.Contains(fmt.Sprint(err), wantErr) {
			t.Errorf("%s: got %q, %v; want the error %q", uri, keys, err, wantErr)
		}
	}
	_, err := fetchKeys(t.Context(), client, plain.URL+"/stuck", time.Millisecond)
	if !strings.Contains(fmt.Sprint(err), context.DeadlineExceeded.Error()) {
		t.Errorf("a server that never answers gave %v", err)
	}
}

func TestNeeds(t *testing.T) {
	objects, _ := resource.Parse("a.yaml", []byte(`
apiVersion: security.istio.io/v1
kind: RequestAuthentication
metadata: {name: a}
spec:
  jwtRules:
  - {issuer: a, jwksUri: "https://a.example/keys", timeout: 2s}
  - {issuer: "https://b.example/"}
  - {issuer: c, jwks: '`+keySet("k")+`'}
`), resource.Options{})
	want := []Need{{"https://a.example/keys", 2 * time.Second}, {"https://b.example/.well-known/openid-configuration", 0}}
	if got := Needs(objects[0]); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
