package webhook

import (
	"context"
	"encoding/json"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admission/v1"

	"telltale/internal/analysis/check"
	"telltale/internal/base/finding"
	"telltale/internal/compiler/engine"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

const (
	// Well inside the API server's 10 s. What is not found in time, rollout still holds.
	checkTime    = 4 * time.Second
	mostWarnings = 10
	unfinished   = "there was not time to try this on every proxy; see its status once it is applied"
)

// Validate judges Istio's objects against those in effect. concerns says, from its labels, whether one is ours to judge.
func Validate(e *engine.Engine, options mesh.Options, concerns func(labels map[string]string) bool) http.Handler {
	// Each check compiles on a graph of its own, so that it delays no push; one at a time bounds the memory.
	turn := make(chan struct{}, 1)
	return decide(func(ctx context.Context, request *admissionv1.AdmissionRequest) *admissionv1.AdmissionResponse {
		group, _ := resource.Served(request.Kind.Kind)
		if request.Kind.Group != group || !resource.Validated.Of(request.Kind.Kind) || !editsSpec(request) {
			return allow()
		}
		o, err := resource.FromJSON(request.Object.Raw, resource.Options{Namespace: request.Namespace})
		switch {
		case err != nil:
			return refuse(err.Error())
		case !concerns(o.Labels):
			return allow()
		case o.Invalid, !resource.Held.Of(o.Kind): // WorkloadEntries come and go as pods do, and Envoy refuses none that is valid
			return answer(o, o.Findings)
		case o.Created.IsZero():
			o.Created = time.Now()
		}
		ctx, cancel := context.WithTimeout(ctx, checkTime)
		defer cancel()
		select {
		case turn <- struct{}{}:
			defer func() { <-turn }()
		case <-ctx.Done():
			return allow(unfinished)
		}
		found, done := check.Candidate(ctx, e.Objects(), o, options)
		response := answer(o, found)
		if !done {
			response.Warnings = append(response.Warnings, unfinished)
		}
		return response
	})
}

// editsSpec lets a finalizer or a label be changed on an object that is already broken.
func editsSpec(request *admissionv1.AdmissionRequest) bool {
	if request.Operation != admissionv1.Update {
		return request.Operation == admissionv1.Create
	}
	var old, next struct{ Spec any }
	return json.Unmarshal(request.OldObject.Raw, &old) != nil || json.Unmarshal(request.Object.Raw, &next) != nil || !reflect.DeepEqual(old, next)
}

func answer(o *resource.Object, found []finding.Finding) *admissionv1.AdmissionResponse {
	var refusals, warnings []string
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
	if refusals == nil {
		return allow(warnings...)
	}
	return refuse(strings.Join(slices.Compact(refusals), "\n"), warnings...)
}

func refuses(o *resource.Object, f finding.Finding) bool {
	if f.Severity != finding.Error || f.Object != o.Ref {
		return false
	}
	entry, _ := finding.Lookup(f.Code)
	return o.Invalid || entry.Class == finding.Rejected && f.Code != finding.EnvoyUnknownCluster && o.Annotations[engine.SendAnyway] != "true"
}
