package graph

import (
	"fmt"
	"slices"
	"strings"

	securityapi "istio.io/api/security/v1beta1"

	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

const (
	allow  = securityapi.AuthorizationPolicy_ALLOW
	deny   = securityapi.AuthorizationPolicy_DENY
	audit  = securityapi.AuthorizationPolicy_AUDIT
	custom = securityapi.AuthorizationPolicy_CUSTOM
)

// addProxies gives a box the proxies of its replicas, and a chip for each policy that applies to any of them.
// A chip that does not hold for every replica says for how many it does.
func (b *builder) addProxies(n *Node, replicas []*mesh.Workload) {
	var chips []Chip
	holders := map[Chip]int{}
	for _, w := range replicas {
		if w.Proxy == "" {
			continue
		}
		n.Proxies = append(n.Proxies, w.Object.Name+"."+w.Object.Namespace)
		for _, chip := range b.chipsOf(w) {
			if holders[chip]++; holders[chip] == 1 {
				chips = append(chips, chip)
			}
		}
	}
	for _, chip := range chips {
		if holders[chip] < len(replicas) {
			chip.Note = strings.TrimSpace(fmt.Sprintf("%s on %d of %d", chip.Note, holders[chip], len(replicas)))
		}
		n.addChip(chip)
	}
}

func (n *Node) addChip(chip Chip) {
	n.Chips, n.Policies = append(n.Chips, chip), appendNew(n.Policies, chip.Policy)
}

// plainChip names a policy and says nothing of its effect.
func (b *builder) plainChip(o *resource.Object) Chip {
	return Chip{Policy: b.policy(o).ID, Label: o.Kind, Name: o.Name}
}

func (c Chip) with(effect Effect, note string) Chip {
	c.Effect, c.Note = effect, note
	return c
}

// chipsOf says what each policy that applies to a workload does there.
func (b *builder) chipsOf(w *mesh.Workload) (chips []Chip) {
	selecting := func(kind string) []*resource.Object {
		return mesh.AudienceOf(b.c, kind, w.Object.Namespace, w.Labels).Policies(b.c)
	}
	authorization := b.authorizationBy(selecting(resource.AuthorizationPolicy))
	for _, kind := range policyKinds {
		switch kind {
		case resource.PeerAuthentication:
			chips = append(chips, b.peerChips(w)...)
		case resource.RequestAuthentication:
			for _, o := range selecting(kind) {
				chips = append(chips, b.tokenChip(o, authorization))
			}
		case resource.AuthorizationPolicy:
			for _, o := range selecting(kind) {
				chips = append(chips, b.authorizationChip(o, authorization))
			}
		case resource.Sidecar: // Of several that select a workload, only one applies.
			if o := mesh.Object(b.c, mesh.ScopeOf(b.c, classOf(w)).Sidecar); o != nil {
				chips = append(chips, b.plainChip(o))
			}
		default:
			for _, o := range selecting(kind) {
				chips = append(chips, b.plainChip(o))
			}
		}
	}
	for i, chip := range chips {
		if w.Proxy == mesh.Proxyless && chip.Label != resource.Sidecar {
			chips[i] = chip.with(NoGuard, "not enforced by proxyless gRPC")
		}
	}
	return chips
}

// peerChips gives the mutual TLS mode of a workload, and of each port that has another.
// A gateway has none: its servers' own TLS settings decide what it accepts, and PeerAuthentication does not.
func (b *builder) peerChips(w *mesh.Workload) (chips []Chip) {
	if w.Proxy == mesh.Router {
		return nil
	}
	add := func(mode mesh.PeerMode, note string) {
		if o := mesh.Object(b.c, mode.Origin.Object); o != nil {
			chip := Chip{Policy: b.policy(o).ID, Label: "mTLS", Name: mode.Mode.String(), Note: note}
			if mode.Mode != mesh.Strict {
				chip.Effect = NoGuard
			}
			chips = append(chips, chip)
		}
	}
	policy := mesh.PeerPolicyOf(b.c, w.Object.Namespace, w.Labels)
	add(policy.Default, "")
	for _, port := range policy.Ports {
		if port.Mode != policy.Default.Mode {
			add(port.PeerMode, fmt.Sprintf("on port %d", port.Port))
		}
	}
	return chips
}

// authorization is what the enforced AuthorizationPolicies of one workload amount to.
type authorization struct {
	// testsTokens is set if some policy may refuse a request for its lack of a token.
	testsTokens bool
	// allowsSome is set if an ALLOW policy has a rule, and allowsAll if one of those rules is empty.
	allowsSome, allowsAll bool
}

func (b *builder) authorizationBy(policies []*resource.Object) (a authorization) {
	for _, o := range policies {
		spec := resource.Spec[*securityapi.AuthorizationPolicy](o)
		if b.policy(o).NotEnforced != "" || spec.GetAction() == audit {
			continue
		}
		a.testsTokens = a.testsTokens || spec.GetAction() == custom || slices.ContainsFunc(mesh.AuthzRulesOf(o), testsToken)
		if spec.GetAction() == allow && !o.Invalid {
			a.allowsSome = a.allowsSome || len(spec.GetRules()) > 0
			a.allowsAll = a.allowsAll || hasEmptyRule(o)
		}
	}
	return a
}

// hasEmptyRule reports whether a policy has a rule with no conditions, which matches every request.
func hasEmptyRule(o *resource.Object) bool {
	return slices.ContainsFunc(mesh.AuthzRulesOf(o), func(rule mesh.AuthzRule) bool { return len(rule.Conditions()) == 0 })
}

func testsToken(rule mesh.AuthzRule) bool { return rule.Has(mesh.AuthzCondition.IsJWT) }

const deniesEverything = "denies everything"

func (b *builder) authorizationChip(o *resource.Object, all authorization) Chip {
	spec, policy := resource.Spec[*securityapi.AuthorizationPolicy](o), b.policy(o)
	chip, action := Chip{Policy: policy.ID, Label: policy.Summary, Name: o.Name}, spec.GetAction()
	switch {
	case policy.NotEnforced != "":
		return chip.with(NoGuard, policy.NotEnforced)
	case action == audit:
		return chip.with(NoGuard, "refuses nothing")
	case o.Invalid, action == deny && hasEmptyRule(o), action == allow && !all.allowsSome:
		return chip.with(DeniesAll, deniesEverything)
	case action == allow && all.allowsAll:
		return chip.with(NoGuard, "everything is allowed")
	case action != allow && len(spec.GetRules()) == 0:
		return chip.with(NoGuard, "has no rules")
	}
	return chip
}

// tokenChip is a RequestAuthentication's. By itself it refuses a bad token, but lets in a request that has none.
func (b *builder) tokenChip(o *resource.Object, all authorization) Chip {
	chip := Chip{Policy: b.policy(o).ID, Label: "JWT", Name: o.Name}
	switch {
	case o.Invalid:
		return chip.with(DeniesAll, "is invalid and "+deniesEverything)
	case !all.testsTokens:
		return chip.with(NoGuard, "no token is required")
	}
	return chip
}
