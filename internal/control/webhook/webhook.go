// Package webhook answers the API server's admission reviews: it validates Istio's objects and injects pods.
//
// It refuses only what can never work. Objects are applied in any order, so a missing reference is a warning. It changes no state.
package webhook

import (
	"context"
	"encoding/json"
	"net/http"
	"strings"
	"unicode"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// An update holds two objects, each of at most 3 MiB.
const largestReview = 7 << 20

type decide func(context.Context, *admissionv1.AdmissionRequest) *admissionv1.AdmissionResponse

func (d decide) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var review admissionv1.AdmissionReview
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, largestReview)).Decode(&review); err != nil || review.Request == nil {
		http.Error(w, "the body must be an AdmissionReview with a request", http.StatusBadRequest)
		return
	}
	response := d(r.Context(), review.Request)
	response.UID = review.Request.UID
	for i, warning := range response.Warnings { // the API server drops one with a control character
		response.Warnings[i] = strings.Join(strings.FieldsFunc(warning, unicode.IsControl), " ")
	}
	w.Header().Set("Content-Type", "application/json")
	review.Request, review.Response = nil, response
	_ = json.NewEncoder(w).Encode(review) // a caller that has gone needs no answer
}

func allow(warnings ...string) *admissionv1.AdmissionResponse {
	return &admissionv1.AdmissionResponse{Allowed: true, Warnings: warnings}
}

func refuse(message string, warnings ...string) *admissionv1.AdmissionResponse {
	return &admissionv1.AdmissionResponse{Warnings: warnings, Result: &metav1.Status{Code: http.StatusBadRequest, Message: message}}
}
