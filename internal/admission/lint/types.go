package lint

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/types"

	"telltale/internal/admission"
	"telltale/internal/admission/apis"
	"telltale/internal/base/finding"
)

// shapes gives CEL's checker the types of objects. Shapes that are alike are one type, so that their lists can be joined.
type shapes struct {
	types.Provider
	bySignature map[string]*types.Type
	byName      map[string]*structure
	missed      map[string][]string // for each field not found, those that were there
}

type structure struct {
	fields map[string]*types.Type
	open   bool
}

func (s *shapes) typeOf(shape *apis.Shape) *types.Type {
	switch shape.Type {
	case apis.Bool:
		return types.BoolType
	case apis.Int:
		return types.IntType
	case apis.String:
		return types.StringType
	case apis.List:
		return types.NewListType(s.typeOf(shape.Element))
	case apis.Map:
		return types.NewMapType(types.StringType, s.typeOf(shape.Element))
	case apis.Object:
		fields := map[string]*types.Type{}
		for name, field := range shape.Fields {
			fields[name] = s.typeOf(field)
		}
		return s.define(&structure{fields, shape.Open})
	default:
		return types.DynType
	}
}

func (s *shapes) define(object *structure) *types.Type {
	signature := fmt.Sprint(object.fields, object.open)
	if s.bySignature[signature] == nil {
		name := fmt.Sprintf("shape%d", len(s.byName))
		s.bySignature[signature], s.byName[name] = types.NewObjectType(name), object
	}
	return s.bySignature[signature]
}

func (s *shapes) FindStructType(name string) (*types.Type, bool) {
	if s.byName[name] == nil {
		return s.Provider.FindStructType(name)
	}
	return types.NewTypeTypeWithParam(types.NewObjectType(name)), true
}

func (s *shapes) FindStructFieldType(name, field string) (*types.FieldType, bool) {
	switch object := s.byName[name]; {
	case object == nil:
		return s.Provider.FindStructFieldType(name, field)
	case object.fields[field] != nil:
		return &types.FieldType{Type: object.fields[field]}, true
	case object.open:
		return &types.FieldType{Type: types.DynType}, true
	default:
		s.missed[field] = slices.Sorted(maps.Keys(object.fields))
		return nil, false
	}
}

// typeCheck checks against the fields of all matched kinds together, since one expression may serve several.
func (l *linter) typeCheck(p *admission.Policy, t targets) {
	base := admission.Environment().StoredExpressionsEnv()
	variables := &structure{fields: map[string]*types.Type{}, open: true}
	s := &shapes{base.CELTypeProvider(), map[string]*types.Type{}, map[string]*structure{"Variables": variables}, map[string][]string{}}
	object, params := s.typeOf(t.shape()), types.DynType
	if r := l.ParamResource(p); r != nil {
		params = s.typeOf(r.Shape())
	}
	env, err := base.Extend(cel.CustomTypeProvider(s),
		cel.Variable("object", object), cel.Variable("oldObject", object), cel.Variable("params", params),
		cel.Variable("variables", types.NewObjectType("Variables")),
		// Compiling the policy has checked these.
		cel.Variable("request", types.DynType), cel.Variable("namespaceObject", types.DynType), cel.Variable("authorizer", types.DynType))
	if err != nil {
		return
	}
	for _, e := range p.Expressions() {
		checked, issues := env.Compile(e.Text)
		for _, issue := range issues.Errors() {
			if message, fix := s.explain(issue.Message); message != "" {
				f := l.report(finding.PolicyTypeError, p.At(e.Role, e.Index), message, fix)
				if len(f.Notes) == 0 && !t.open && len(t.known) > 0 {
					f.Notes = []string{"checked against " + kindNames(t.known)}
				}
			}
		}
		if e.Role == admission.Variable && issues.Err() == nil {
			variables.fields[e.Name] = checked.OutputType()
		}
	}
}

var (
	undefinedField = regexp.MustCompile(`^undefined field '(.*)'`)
	plainOverload  = regexp.MustCompile(`^found no matching overload for '_?(.*?)_?' applied to '((?:int|string|bool|[(), .])+)'$`)
	wrongContainer = regexp.MustCompile(`does not support field selection|cannot be range of a comprehension`)
	shapeName      = regexp.MustCompile(`shape\d+`)
)

// explain passes over what the checker refuses and an untyped object allows, such as two branches of different kinds.
func (s *shapes) explain(issue string) (message, fix string) {
	if m := undefinedField.FindStringSubmatch(issue); m != nil {
		return fmt.Sprintf("there is no field %q where the expression reads it", m[1]),
			suggest(m[1], s.missed[m[1]], "`kubectl explain` lists a kind's fields")
	}
	if m := plainOverload.FindStringSubmatch(issue); m != nil && m[1] != "?_:" && !strings.HasPrefix(m[1], "[") {
		return fmt.Sprintf("%s cannot be applied to %s", m[1], m[2]), "convert one side, with int(), string() or quantity()"
	}
	if wrongContainer.MatchString(issue) {
		return shapeName.ReplaceAllString(issue, "object"),
			"reach the items of a list with all() or exists(), and the fields of an object with a dot"
	}
	return "", ""
}
