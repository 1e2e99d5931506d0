package rollout

import (
	"fmt"
	"reflect"
	"slices"

	"google.golang.org/protobuf/proto"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/model/gatewayapi"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// This file has the references and the guards of the Gateway API's objects.
//
// That API says what a broken reference does, and has a status to show it. So a new object never waits, and nor does the
// loss of a grant or a CA. The grace period is only for an edit that would break what works now.

// serves reports whether the version of an object that is in effect does something for our proxies.
func (p *plan) serves(ref finding.Ref) bool {
	switch {
	case mesh.IsListenerParent(ref.Kind):
		return mesh.ParentGatewayOf(p.c, ref).Accepted()
	case resource.IsRoute(ref.Kind):
		return slices.ContainsFunc(mesh.AttachmentsOf(p.c, ref), func(a mesh.Attachment) bool { return len(a.Listeners) > 0 }) ||
			slices.ContainsFunc(mesh.ServiceParents(p.c, ref), func(parent mesh.ServiceParent) bool { return parent.Refused == nil })
	}
	return true
}

func (l *referenceList) apiRoute(route *mesh.Route) {
	atGateway := false
	for i, written := range gatewayapi.ParentRefs(l.from) {
		if parent := gatewayapi.ParentOf(written, l.from.Namespace); mesh.IsListenerParent(parent.Kind) {
			atGateway = true
			l.apiParent(parent, written.SectionName, route.ParentOrigin(i))
		}
	}
	for _, backend := range route.Destinations() {
		first := len(l.all)
		l.destination(backend.Host, "", backend.Port, backend.Origin)
		for _, awaited := range slices.Clone(l.all[first:]) {
			// In a cluster a Service's endpoints go with it, so to keep it would only hide that the route is broken.
			kept := awaited
			kept.absence, kept.providedBy = "", func(p *plan, o *resource.Object) bool {
				worthKeeping := p.options.Folder || o.Kind != resource.Service
				return worthKeeping && p.serves(l.from.Ref) && (awaited.providedBy == nil || awaited.providedBy(p, o))
			}
			l.all[first].loose, l.all[first].origin = true, backend.Origin
			l.all, first = append(l.all, kept), first+1
		}
		if atGateway && backend.Service != (finding.Ref{}) {
			l.grant(backend.Service, backend.Origin)
		}
	}
}

func (l *referenceList) apiParent(parent finding.Ref, section *gatewayv1.SectionName, at finding.Origin) {
	l.add(reference{
		target: objectTarget(parent), origin: at, what: parent.String(), absence: "there is no " + mesh.Shown(parent), loose: true,
	})
	if section != nil {
		l.add(reference{
			target: objectTarget(parent), origin: at, what: fmt.Sprintf("the listener %s of %s", *section, parent), loose: true,
			absence:    fmt.Sprintf("%s has no listener %s", mesh.Shown(parent), *section),
			providedBy: func(_ *plan, o *resource.Object) bool { return listenerNamed(o, string(*section)) != nil },
		})
	}
}

func listenerNamed(o *resource.Object, section string) *mesh.Listener {
	listeners := mesh.WrittenListeners(o)
	if i := slices.IndexFunc(listeners, func(l *mesh.Listener) bool { return l.Section == section }); i >= 0 {
		return listeners[i]
	}
	return nil
}

func (l *referenceList) grant(to finding.Ref, at finding.Origin) {
	if to.Namespace != l.from.Namespace {
		l.add(reference{
			target: target{resource.ReferenceGrant, to.Namespace}, origin: at, what: "a grant for " + to.String(), loose: true,
			absence:    "no ReferenceGrant allows the use of " + to.String(),
			providedBy: func(_ *plan, o *resource.Object) bool { return mesh.GrantAllows(o, l.from.Ref, to) },
		})
	}
}

// apiCertificates has a listener that runs keep its certificate until the next one is there.
func (l *referenceList) apiCertificates() {
	for _, listener := range mesh.WrittenListeners(l.from) {
		first := len(l.all)
		for i, secret := range listener.Certificates {
			at := listener.Origin.At(".tls.certificateRefs[%d]", i)
			l.add(reference{
				target: secretTarget(secret.Name), origin: at, what: fmt.Sprintf("%s for %s", secret, listener.Section),
				absence:    "there is no " + secret.String(),
				providedBy: func(p *plan, o *resource.Object) bool { return o.Ref == secret && p.serves(l.from.Ref) },
			})
			l.grant(secret, at)
		}
		for i := first; i < len(l.all); i++ {
			l.all[i].listener = listener.Section
		}
	}
}

// apiGatewayOpening compares the listeners of two versions of a Gateway or a ListenerSet.
func apiGatewayOpening(old, next *resource.Object) string {
	before := mesh.WrittenListeners(old)
	for _, l := range mesh.WrittenListeners(next) {
		validation, _ := mesh.ClientValidation(next, l.Port)
		takesAsMuch := func(was *mesh.Listener) bool {
			checked, _ := mesh.ClientValidation(old, was.Port)
			sameClients := proto.Equal(was.TLS, l.TLS) && (checked == nil || !l.Terminates() || reflect.DeepEqual(checked, validation))
			sameRoutes := was.Namespaces.From == gatewayv1.NamespacesFromAll || reflect.DeepEqual(was.Namespaces, l.Namespaces)
			return was.Port == l.Port && was.Protocol == l.Protocol && slices.Equal(was.Hosts, l.Hosts) && sameClients && sameRoutes
		}
		if !slices.ContainsFunc(before, takesAsMuch) {
			return fmt.Sprintf("the gateway takes more on port %d", l.Port)
		}
	}
	was, now := resource.Spec[*gatewayv1.GatewaySpec](old), resource.Spec[*gatewayv1.GatewaySpec](next)
	if was != nil && now != nil && now.AllowedListeners != nil && !reflect.DeepEqual(was.AllowedListeners, now.AllowedListeners) {
		return "other namespaces may add listeners to the gateway"
	}
	return ""
}

// backendTLSOpening looks for a target that is left with no policy, or with one that checks the backend in another way.
func (p *plan) backendTLSOpening(s *step) string {
	old := s.before.effect
	for _, target := range mesh.BackendTargets(old) {
		validation := func(o *resource.Object) gatewayv1.BackendTLSPolicyValidation {
			return resource.Spec[*gatewayv1.BackendTLSPolicySpec](o).Validation
		}
		covers := func(o *resource.Object) bool {
			has := mesh.BackendTargets(o)
			return slices.Contains(has, target) || slices.Contains(has, mesh.BackendTarget{Object: target.Object})
		}
		staying := lists.Filter(p.ofKind(old.Kind, old.Namespace), func(t *track) bool { return p.lasts(t, covers) })
		checksAlike := func(t *track) bool { return reflect.DeepEqual(validation(p.planned(t)), validation(old)) }
		if len(staying) == 0 {
			return "plain text may be sent to " + target.Object.String()
		} else if !slices.ContainsFunc(staying, checksAlike) {
			return "other certificates may be accepted from " + target.Object.String()
		}
	}
	return ""
}

func grantOpening(old, next *resource.Object) string {
	if lists.Subset(mesh.GrantedReferences(next), mesh.GrantedReferences(old)) {
		return ""
	}
	return "other namespaces may use more of " + next.Namespace
}
