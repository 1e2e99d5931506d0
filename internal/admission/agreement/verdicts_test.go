package agreement

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"telltale/internal/admission"
	"telltale/internal/admission/rbac"
	"telltale/internal/admission/tally"
	"telltale/internal/analysis/suite"
	"telltale/internal/model/resource"
	loader "telltale/internal/source/load"
	"telltale/test/testbed"
)

// pack sends every sample of the pack's tests: under its own bindings, and then under Deny.
func (s *server) pack(t *testing.T) {
	policies := load(t, "../../../policies/*.yaml")
	s.add(t, policies...)
	paths, err := suite.Find([]string{"../../../policies"})
	testbed.Must(t, err)
	var requests []admission.Request
	for _, path := range paths {
		f, err := suite.Read(path, loader.Options{})
		testbed.Must(t, err)
		for i := range f.Admission {
			request, err := f.Request(i)
			testbed.Must(t, err)
			requests = append(requests, request)
		}
	}
	s.sameVerdicts(t, s.model, requests)
	s.sameCounts(t, requests)
	for _, o := range policies {
		if patch := *o; o.Kind == admission.BindingKind {
			patch.JSON = []byte(`{"spec": {"validationActions": ["Deny"]}}`)
			s.must(t, http.MethodPatch, &patch, "")
		}
	}
	s.sameVerdicts(t, admission.New(s.objects, admission.Options{AsDeny: true}), requests)
	s.remove(t, policies, requests)
}

// variables holds what policies read of request, params, namespaceObject and authorizer to the server.
func (s *server) variables(t *testing.T) {
	objects := load(t, "testdata/variables.yaml")
	s.add(t, objects...)
	var requests []admission.Request
	for _, o := range load(t, "testdata/requests.yaml") {
		requests = append(requests, admission.Request{Object: o, User: "admin", Groups: []string{user.SystemPrivilegedGroup}})
	}
	s.sameVerdicts(t, s.model, requests)
	s.remove(t, objects, requests)
}

// remove deletes objects, and waits until the server has let go of them.
func (s *server) remove(t *testing.T, objects []*resource.Object, requests []admission.Request) {
	for _, o := range objects {
		s.must(t, http.MethodDelete, o, "")
	}
	s.objects = slices.DeleteFunc(s.objects, func(o *resource.Object) bool { return slices.Contains(objects, o) })
	s.add(t)
	s.sameVerdicts(t, s.model, requests)
}

// sameVerdicts polls, since the server takes a second to notice a policy.
func (s *server) sameVerdicts(t *testing.T, model *admission.Cluster, requests []admission.Request) {
	testbed.Eventually(t, func() error {
		for i, result := range model.AdmitAll(requests) {
			got := answer{Code: result.Code, Reason: string(result.Reason), Message: result.Message, warnings: result.Warnings}
			want := s.send(t, http.MethodPost, requests[i].Object, dryRun)
			want.body = nil
			if diff := cmp.Diff(want, got, cmp.AllowUnexported(answer{}), cmpopts.EquateEmpty(), cmpopts.SortSlices(strings.Compare)); diff != "" {
				return fmt.Errorf("%s (-server +telltale):\n%s", requests[i].Object.JSON, diff)
			}
		}
		return nil
	})
}

// sameCounts holds the summary of the server's audit log to that of the same requests offline.
func (s *server) sameCounts(t *testing.T, requests []admission.Request) {
	for _, request := range requests {
		s.send(t, http.MethodPost, request.Object, dryRun+"&fieldManager=counted")
	}
	want := tally.Results(s.model, s.model.AdmitAll(requests))
	want.Rows = slices.DeleteFunc(want.Rows, func(r tally.Row) bool { return r.Audit == 0 })
	testbed.Eventually(t, func() error {
		log, err := os.ReadFile(s.AuditLog)
		testbed.Must(t, err)
		lines := slices.DeleteFunc(slices.Collect(bytes.Lines(log)), func(line []byte) bool { return !bytes.Contains(line, []byte("=counted")) })
		got, err := tally.AuditLog(bytes.NewReader(slices.Concat(lines...)), false)
		if diff := cmp.Diff(want, got, cmpopts.IgnoreFields(tally.Row{}, "Evaluated"), cmpopts.EquateEmpty()); diff != "" || len(got.Rows) == 0 {
			return fmt.Errorf("(-offline +audit log):\n%s", diff)
		}
		return err
	})
}

func (s *server) authorizer(t *testing.T) {
	var documents [][]byte
	for _, o := range s.objects {
		documents = append(documents, o.JSON)
	}
	model := rbac.New(documents)
	for _, who := range []*user.DefaultInfo{
		{Name: "ann"},
		{Name: "bob", Groups: []string{"owners", user.AllAuthenticated}},
		{Name: "root", Groups: []string{user.SystemPrivilegedGroup}},
		{Name: "system:serviceaccount:shop:web"}, {Name: "system:serviceaccount:limited:web"}, {Name: "system:kube-scheduler"},
	} {
		for _, ask := range []authorizer.AttributesRecord{
			{Verb: "get", Resource: "secrets", Namespace: "shop", Name: "tls"}, {Verb: "get", Resource: "secrets", Namespace: "shop"},
			{Verb: "get", Resource: "secrets", Namespace: "limited", Name: "tls"}, {Verb: "list", Resource: "nodes"},
			{Verb: "update", APIGroup: "apps", Resource: "deployments", Subresource: "scale", Namespace: "shop"},
			{Verb: "get", Resource: "pods", Subresource: "log", Namespace: "shop"}, {Verb: "get", Resource: "pods", Namespace: "shop"},
			{Verb: "get", Path: "/apis/apps"}, {Verb: "get", Path: "/metrics"},
		} {
			ask.User, ask.ResourceRequest = who, ask.Path == ""
			review := authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{User: who.Name, Groups: who.Groups}}
			if ask.ResourceRequest {
				review.Spec.ResourceAttributes = &authorizationv1.ResourceAttributes{
					Verb: ask.Verb, Group: ask.APIGroup, Resource: ask.Resource, Subresource: ask.Subresource, Namespace: ask.Namespace, Name: ask.Name,
				}
			} else {
				review.Spec.NonResourceAttributes = &authorizationv1.NonResourceAttributes{Verb: ask.Verb, Path: ask.Path}
			}
			testbed.Eventually(t, func() error {
				var answered authorizationv1.SubjectAccessReview
				reply := s.do(t, http.MethodPost, "/apis/authorization.k8s.io/v1/subjectaccessreviews", []byte(encode(t, review)))
				testbed.Must(t, json.Unmarshal(reply.body, &answered))
				decision, reason, err := model.Authorize(t.Context(), ask)
				if want := answered.Status; want.Allowed != (decision == authorizer.DecisionAllow) || want.Reason != reason {
					return fmt.Errorf("%s: the server says %+v, telltale %v %q", encode(t, review.Spec), want, decision, reason)
				}
				return err
			})
		}
	}
}

// refusals has the server and telltale judge each line of refusals.txt, which is a kind and a spec.
func (s *server) refusals(t *testing.T) {
	text, err := os.ReadFile("testdata/refusals.txt")
	testbed.Must(t, err)
	shorthand := strings.NewReplacer(
		"MATCH", `matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]}`,
		"VALID", `validations: [{expression: "true"}]`, "BIND", "policyName: a, validationActions: [Deny]",
		"GVO", `apiGroups: [""], apiVersions: [v1], operations: [CREATE]`)
	kinds := map[string]string{"policy": admission.PolicyKind, "binding": admission.BindingKind}
	for line := range strings.Lines(string(text)) {
		kind, spec, _ := strings.Cut(shorthand.Replace(line), " ")
		o := parse(t, fmt.Sprintf("apiVersion: admissionregistration.k8s.io/v1\nkind: %s\nmetadata: {name: a}\nspec: %s", kinds[kind], spec))
		got, want := admission.New(o, admission.Options{}).Refusals(), s.send(t, http.MethodPost, o[0], dryRun)
		if (len(got) > 0) != (want.Code != 0) {
			t.Errorf("%sthe server says %q, telltale %v", line, want.Message, got)
		}
	}
}
