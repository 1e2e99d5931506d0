package identity

import (
	"context"
	"log/slog"
	"maps"
	"strings"
	"sync"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"telltale/internal/base/finding"
	"telltale/internal/model/gatewayapi"
	"telltale/internal/model/resource"
	"telltale/internal/protocol/spiffe"
)

const (
	grantLife   = 30 * time.Second
	refusalLife = 2 * time.Second
	// An answer that nobody has asked for in this long is dropped.
	forgetAfter = 10 * time.Minute
)

// Access decides which credentials a proxy may have, by SubjectAccessReview. It is safe for concurrent use.
type Access struct {
	client kubernetes.Interface
	exists func(finding.Ref) bool
	log    *slog.Logger

	mu      sync.Mutex
	answers map[question]answer
	swept   time.Time
}

type question struct {
	who  spiffe.Identity
	name string // of a Secret in the identity's own namespace
}

type answer struct {
	allowed, known bool
	expires        time.Time
}

// NewAccess makes no request.
func NewAccess(client kubernetes.Interface, exists func(finding.Ref) bool, log *slog.Logger) *Access {
	return &Access{client: client, exists: exists, log: log, answers: map[question]answer{}}
}

// Allows reports whether a service account may get the object behind an SDS name such as kubernetes://shop-cert.
// While the API server is away the last answer stands, and with none the answer is no.
func (a *Access) Allows(ctx context.Context, who spiffe.Identity, credential string) bool {
	if gatewayapi.IsCredential(credential) { // the compiler gives it only to the proxies that a Gateway or a policy grants it to
		return true
	}
	// These names give only CA certificates, from the proxy's own namespace. They are public, and Istio asks for no Role either.
	if strings.HasPrefix(credential, "configmap://") || strings.HasSuffix(credential, "-cacert") {
		return true
	}
	name, isSecret := strings.CutPrefix(credential, "kubernetes://")
	name = strings.TrimPrefix(name, who.Namespace+"/")
	// A Secret that does not exist is refused without a review, so that made-up names cannot flood the API server.
	return isSecret && a.exists(finding.Ref{Kind: resource.Secret, Namespace: who.Namespace, Name: name}) && a.ask(ctx, question{who, name})
}

func (a *Access) ask(ctx context.Context, q question) bool {
	a.mu.Lock()
	last := a.answers[q]
	a.mu.Unlock()
	if time.Now().Before(last.expires) {
		return last.allowed
	}
	next, life := last, refusalLife
	if allowed, err := a.review(ctx, q); err == nil {
		if next.allowed, next.known = allowed, true; allowed {
			life = grantLife
		} else if last.allowed || !last.known {
			a.log.Warn("a proxy is refused a credential; give its service account a Role that can get it",
				"serviceAccount", q.who.String(), "kind", resource.Secret, "name", q.name)
		}
	} else if last.expires.IsZero() {
		a.log.Error("cannot ask whether a proxy may have a credential", "serviceAccount", q.who.String(), "name", q.name, "error", err)
	}
	next.expires = time.Now().Add(life)

	a.mu.Lock()
	defer a.mu.Unlock()
	if a.answers[q] = next; time.Since(a.swept) > forgetAfter {
		maps.DeleteFunc(a.answers, func(_ question, old answer) bool { return time.Since(old.expires) > forgetAfter })
		a.swept = time.Now()
	}
	return next.allowed
}

// review asks whether the account may get the Secret, or else list those of its namespace. A list shows every Secret's data,
// and it is the one verb that istiod asks for, so Roles that were written for Istio may have no other.
func (a *Access) review(ctx context.Context, q question) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, reviewTimeout)
	defer cancel()
	for _, request := range []authorizationv1.ResourceAttributes{{Verb: "get", Name: q.name}, {Verb: "list"}} {
		request.Namespace, request.Resource = q.who.Namespace, "secrets"
		review, err := a.client.AuthorizationV1().SubjectAccessReviews().Create(ctx, &authorizationv1.SubjectAccessReview{
			Spec: authorizationv1.SubjectAccessReviewSpec{
				User:               accountPrefix + q.who.Namespace + ":" + q.who.ServiceAccount,
				Groups:             []string{"system:serviceaccounts", "system:serviceaccounts:" + q.who.Namespace, "system:authenticated"},
				ResourceAttributes: &request,
			},
		}, metav1.CreateOptions{})
		if err != nil || review.Status.Allowed {
			return err == nil, err
		}
	}
	return false, nil
}
