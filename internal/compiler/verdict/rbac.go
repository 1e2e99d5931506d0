package verdict

import (
	"maps"
	"slices"
	"strings"

	rbacv3 "github.com/envoyproxy/go-control-plane/envoy/config/rbac/v3"
	netrbacv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/rbac/v3"
	exprpb "google.golang.org/genproto/googleapis/api/expr/v1alpha1"

	"telltale/internal/envoy/compiled"
)

func networkRBAC(w *walk, f *netrbacv3.RBAC) {
	check := func(field string, rules *rbacv3.RBAC) {
		for _, name := range slices.Sorted(maps.Keys(rules.GetPolicies())) {
			policy := rules.GetPolicies()[name]
			inPermissions := slices.ContainsFunc(policy.GetPermissions(), permissionHasHeader)
			if inPermissions || slices.ContainsFunc(policy.GetPrincipals(), principalHasHeader) {
				w.reject(compiled.Key(field+".policies", name), "the network RBAC filter cannot match a header").
					fix("use the HTTP RBAC filter")
			}
		}
	}
	check("rules", f.GetRules())
	check("shadow_rules", f.GetShadowRules())
}

func permissionHasHeader(p *rbacv3.Permission) bool {
	return p != nil && (p.GetHeader() != nil || permissionHasHeader(p.GetNotRule()) ||
		slices.ContainsFunc(slices.Concat(p.GetAndRules().GetRules(), p.GetOrRules().GetRules()), permissionHasHeader))
}

func principalHasHeader(p *rbacv3.Principal) bool {
	return p != nil && (p.GetHeader() != nil || principalHasHeader(p.GetNotId()) ||
		slices.ContainsFunc(slices.Concat(p.GetAndIds().GetIds(), p.GetOrIds().GetIds()), principalHasHeader))
}

func portRange(w *walk, p *rbacv3.Permission) {
	const ports = 65536
	if r := p.GetDestinationPortRange(); r != nil && (r.GetStart() < 0 || r.GetEnd() > ports || r.GetStart() >= r.GetEnd()) {
		w.reject("destination_port_range", "%d to %d is not a range of ports", r.GetStart(), r.GetEnd()).
			fix("use 0 <= start < end <= 65536")
	}
}

// condition checks the nodes of a parsed CEL expression one by one.
func condition(w *walk, e *exprpb.Expr) {
	switch kind := e.GetExprKind().(type) {
	case nil:
		w.reject("", "the expression is empty")
	case *exprpb.Expr_ConstExpr:
		w.needs(option{"const_expr", true}, option{"a value", kind.ConstExpr.GetConstantKind() != nil})
	case *exprpb.Expr_IdentExpr:
		w.needs(option{"ident_expr", true}, option{"ident_expr.name", kind.IdentExpr.GetName() != ""})
	case *exprpb.Expr_SelectExpr:
		w.needs(option{"select_expr", true}, option{"select_expr.field", kind.SelectExpr.GetField() != ""})
		w.needs(option{"select_expr", true}, option{"select_expr.operand", kind.SelectExpr.GetOperand() != nil})
	case *exprpb.Expr_ComprehensionExpr:
		w.reject("comprehension_expr", "Envoy's CEL has no comprehensions")
	case *exprpb.Expr_StructExpr:
		if name := kind.StructExpr.GetMessageName(); name != "" && !strings.Contains(name, ".") {
			w.reject("struct_expr.message_name", "there is no message %q", name)
		}
	}
}
