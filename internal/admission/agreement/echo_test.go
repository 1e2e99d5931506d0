package agreement

import (
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"

	"telltale/test/testbed"
)

// echo is a webhook that keeps what each of its hooks was last sent. A validating one is shown just what policies are.
type echo struct {
	mu   sync.Mutex
	seen map[string]*admissionv1.AdmissionRequest
}

func (e *echo) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var review admissionv1.AdmissionReview
	if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.seen[r.URL.Path] = review.Request
	review.Request, review.Response = nil, &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: true}
	_ = json.NewEncoder(w).Encode(review) // the server reports a broken answer
}

func (e *echo) take() map[string]*admissionv1.AdmissionRequest {
	e.mu.Lock()
	defer e.mu.Unlock()
	seen := e.seen
	e.seen = map[string]*admissionv1.AdmissionRequest{}
	return seen
}

const echoHook = `
- name: %[1]s.example.com
  sideEffects: None
  admissionReviewVersions: [v1]
  timeoutSeconds: 30
  clientConfig: {url: "%[3]s/%[1]s", caBundle: %[4]s}
  namespaceSelector: {matchExpressions: [{key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system]}]}
  rules: [{apiGroups: %[2]s, operations: [CREATE, UPDATE, DELETE], resources: ["*"]}]`

// startEcho registers, until the test ends, a hook of each name for the groups and versions given.
func (s *server) startEcho(t *testing.T, kind string, hooks map[string]string) *echo {
	e := &echo{}
	e.take()
	hook := httptest.NewTLSServer(e)
	t.Cleanup(hook.Close)
	authority := encode(t, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: hook.Certificate().Raw}))
	config := "apiVersion: admissionregistration.k8s.io/v1\nkind: " + kind + "\nmetadata: {name: echo}\nwebhooks:"
	for name, rule := range hooks {
		config += fmt.Sprintf(echoHook, name, rule, hook.URL, authority)
	}
	registration := parse(t, config)[0]
	probe := parse(t, "{apiVersion: v1, kind: ConfigMap, metadata: {name: probe}}")[0]
	await := func(called bool) {
		testbed.Eventually(t, func() error {
			if s.must(t, http.MethodPost, probe, dryRun); len(e.take()) > 0 != called {
				return errors.New("the server has yet to notice the change to its webhooks")
			}
			return nil
		})
	}
	s.must(t, http.MethodPost, registration, "")
	await(true)
	t.Cleanup(func() {
		s.must(t, http.MethodDelete, registration, "")
		await(false)
	})
	return e
}

const everything = `["*"], apiVersions: ["*"]`
