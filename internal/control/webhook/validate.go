package webhook

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admission/v1"

	"telltale/internal/base/finding"
	"telltale/internal/compiler/engine"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

const (
	mostWarnings = 10
	unfinished   = "there was not time to try this on every proxy; see its status once it is applied"
)

// Validator judges Istio's objects against the rest of the cluster's.
type Validator struct {
	concerns func(labels map[string]string) bool
	trials   *trials
}

// NewValidator returns a Validator. concerns says, from its labels, whether an object is for this revision.
// cluster must include what has only just been written, since kubectl applies the objects of one file milliseconds apart.
func NewValidator(cluster func() []*resource.Object, options mesh.Options, concerns func(labels map[string]string) bool) *Validator {
	return &Validator{concerns, newTrials(cluster, options)}
}

// Routes returns all the webhooks. Pods are injected only if the injector has an Image.
// reaches says which objects to warn of, in the namespaces that have not opted in.
func (v *Validator) Routes(reaches func(*resource.Object) bool, injector Injector) http.Handler {
	routes := http.NewServeMux()
	routes.Handle("POST /validate", v.enforcing())
	routes.Handle("POST /advise", v.advising(reaches))
	if injector.Options.Image != "" {
		routes.Handle("POST /inject", decide(injector.inject))
		routes.Handle("POST /workloads", decide(injector.foresee))
	}
	return routes
}

// enforcing is the webhook of the namespaces that have opted in. It refuses what can never work.
func (v *Validator) enforcing() http.Handler {
	return decide(func(ctx context.Context, request *admissionv1.AdmissionRequest) *admissionv1.AdmissionResponse {
		refusals, warnings := v.judge(ctx, request, func(*resource.Object) bool { return true })
		if refusals == nil {
			return allow(warnings...)
		}
		return refuse(strings.Join(refusals, "\n"), warnings...)
	})
}

// advising is the webhook of all other namespaces, which may be istiod's.
// It refuses nothing, and warns only of the objects that reach our proxies.
func (v *Validator) advising(reaches func(*resource.Object) bool) http.Handler {
	return decide(func(ctx context.Context, request *admissionv1.AdmissionRequest) *admissionv1.AdmissionResponse {
		refusals, warnings := v.judge(ctx, request, reaches)
		for i, refusal := range refusals {
			refusals[i] = fmt.Sprintf("%s %s/%s reaches telltale's proxies, which cannot take it: %s",
				request.Kind.Kind, request.Namespace, request.Name, refusal)
		}
		return allow(append(refusals[:min(len(refusals), mostWarnings)], warnings...)...)
	})
}

// judge returns the reasons to refuse the object of a request, and the warnings about it. It passes one that is not wanted.
func (v *Validator) judge(
	ctx context.Context, request *admissionv1.AdmissionRequest, wanted func(*resource.Object) bool,
) (refusals, warnings []string) {
	if !resource.Validated.Of(resource.KindIn(request.Kind.Group, request.Kind.Kind)) || !editsSpec(request) {
		return nil, nil
	}
	o, err := resource.FromJSON(request.Object.Raw, resource.Options{Namespace: request.Namespace})
	switch {
	case err != nil:
		return []string{err.Error()}, nil
	case !v.concerns(o.Labels) || !wanted(o):
		return nil, nil
	case o.Invalid, !resource.Held.Of(o.Kind): // WorkloadEntries come and go as pods do, and Envoy refuses none that is valid
		return sortOut(o, o.Findings)
	case o.Created.IsZero():
		o.Created = time.Now()
	}
	verdict := v.trials.judge(ctx, o)
	if refusals, warnings = sortOut(o, v.trials.options.ConfigAlias().Findings(verdict.Findings)); !verdict.Done {
		warnings = append(warnings, unfinished)
	}
	return refusals, warnings
}

// editsSpec lets a finalizer or a label be changed on an object that is already broken.
func editsSpec(request *admissionv1.AdmissionRequest) bool {
	if request.Operation != admissionv1.Update {
		return request.Operation == admissionv1.Create
	}
	var old, next struct{ Spec any }
	unreadable := json.Unmarshal(request.OldObject.Raw, &old) != nil || json.Unmarshal(request.Object.Raw, &next) != nil
	return unreadable || !reflect.DeepEqual(old, next)
}

// sortOut divides the findings about an object into reasons to refuse it and warnings.
func sortOut(o *resource.Object, found []finding.Finding) (refusals, warnings []string) {
	for _, f := range found {
		switch {
		case refuses(o, f):
			refusals = append(refusals, strings.Join(append([]string{f.Brief()}, f.Notes...), "\n  "))
		case f.Severity == finding.Info || len(warnings) == mostWarnings:
		case f.Object == o.Ref:
			warnings = append(warnings, o.String()+": "+f.Brief())
		default:
			warnings = append(warnings, o.String()+" affects "+f.Object.String()+": "+f.Brief())
		}
	}
	return slices.Compact(refusals), warnings
}

func refuses(o *resource.Object, f finding.Finding) bool {
	if f.Severity != finding.Error || f.Object != o.Ref {
		return false
	}
	entry, _ := finding.Lookup(f.Code)
	// A missing cluster may be in an object that is yet to be applied.
	envoyRejects := entry.Class == finding.Rejected && f.Code != finding.EnvoyUnknownCluster
	return o.Invalid || envoyRejects && o.Annotations[engine.SendAnyway] != "true"
}
