package admission

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unique"

	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/operators"
	"github.com/google/cel-go/common/types"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apiserver/pkg/admission"
)

// reads is all that some expressions can see of a request.
type reads struct {
	parts  []part
	others []string // the other variables that they name, such as params
}

// part is object or oldObject, followed by constant keys. All that lies below it counts as read.
type part struct {
	name unique.Handle[string]
	path []string
}

// readsOf may err only towards more: a loop's variable that is called object counts as the object.
func readsOf(expressions ...Expression) (r reads) {
	for _, e := range expressions {
		parsed, issues := Environment().StoredExpressionsEnv().Parse(e.Text)
		if issues.Err() != nil {
			continue // the policy is refused, and never evaluated
		}
		for _, ident := range ast.MatchDescendants(ast.NavigateAST(parsed.NativeRep()), ast.KindMatcher(ast.IdentKind)) {
			switch name := strings.TrimPrefix(ident.AsIdent(), "."); name {
			case "object", "oldObject":
				path := append([]string{name}, keysBelow(ident)...)
				r.parts = append(r.parts, part{unique.Make(fmt.Sprintf("%q", path)), path})
			case "params", "variables", "namespaceObject", "request", "authorizer":
				r.others = append(r.others, name)
			}
		}
	}
	return r
}

func (r *reads) names(variable string) bool { return slices.Contains(r.others, variable) }

// keysBelow follows e.a, e.?b, e['c'] and e[?'d'] outwards.
func keysBelow(e ast.NavigableExpr) []string {
	parent, found := e.Parent()
	if !found {
		return nil
	}
	if parent.Kind() == ast.SelectKind {
		return append([]string{parent.AsSelect().FieldName()}, keysBelow(parent)...)
	}
	if call := parent.AsCall(); slices.Contains([]string{operators.Index, operators.OptIndex, operators.OptSelect}, call.FunctionName()) {
		if key, constant := call.Args()[1].AsLiteral().(types.String); constant {
			return append([]string{string(key)}, keysBelow(parent)...)
		}
	}
	return nil
}

// digests caches the hash of each part of one request, so that all policies that read a part hash it once.
type digests map[digestKey][sha256.Size]byte

type digestKey struct {
	seen *admission.VersionedAttributes
	part unique.Handle[string]
}

// digest is the same for two requests only if they are alike in every part.
func (r *reads) digest(cache digests, seen *admission.VersionedAttributes) string {
	all := make([]byte, 0, len(r.parts)*sha256.Size)
	for _, p := range r.parts {
		digest, found := cache[digestKey{seen, p.name}]
		if !found {
			digest = p.digest(seen)
			cache[digestKey{seen, p.name}] = digest
		}
		all = append(all, digest[:]...)
	}
	return string(all)
}

// digest also tells how far down the part exists, since an error names the key that is missing.
func (p part) digest(seen *admission.VersionedAttributes) [sha256.Size]byte {
	root := seen.VersionedObject.Object()
	if p.path[0] == "oldObject" {
		root = seen.VersionedOldObject.Object()
	}
	var value any
	if root != nil {
		value = root.(*unstructured.Unstructured).Object
	}
	var text []byte
	for _, key := range p.path[1:] {
		fields, isMap := value.(map[string]any)
		if !isMap {
			break
		}
		var found bool
		if value, found = fields[key]; !found {
			return sha256.Sum256(text)
		}
		text = append(text, '.')
	}
	return sha256.Sum256(spell(text, value))
}

// spell gives no two values the same text. JSON would, for 1 and 1.0.
func spell(text []byte, value any) []byte {
	switch v := value.(type) {
	case string:
		return append(append(strconv.AppendInt(append(text, 's'), int64(len(v)), 10), ':'), v...)
	case []any:
		text = append(text, '[')
		for _, item := range v {
			text = spell(text, item)
		}
		return append(text, ']')
	case map[string]any:
		text = append(text, '{')
		for _, key := range slices.Sorted(maps.Keys(v)) {
			text = spell(spell(text, key), v[key])
		}
		return append(text, '}')
	default:
		return fmt.Appendf(text, "%T(%v)", v, v)
	}
}
