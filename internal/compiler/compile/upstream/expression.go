package upstream

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/google/cel-go/common"
	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/operators"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/parser"
)

// An expression that Envoy cannot compile would lose the whole listener, so only what is listed here is passed on.
var (
	attributes = strings.Fields("request response connection upstream source destination xds metadata filter_state")
	// peerAttributes are filled by Istio's metadata exchange.
	peerAttributes = []string{"upstream_peer", "downstream_peer"}

	// functions has the number of operands of each, and methods take one beside their target.
	functions = map[string]int{
		operators.Conditional: 3, operators.LogicalAnd: 2, operators.LogicalOr: 2, operators.LogicalNot: 1,
		operators.Equals: 2, operators.NotEquals: 2, operators.In: 2, operators.Index: 2,
		operators.Less: 2, operators.LessEquals: 2, operators.Greater: 2, operators.GreaterEquals: 2,
		"size": 1, "int": 1,
	}
	methods = []string{"startsWith", "endsWith", "contains"}
)

// deepest is well within what Envoy's parser takes.
const deepest = 12

// LabelFormat turns the CEL expression of a Telemetry's tag into a format string, or says why stock Envoy cannot evaluate it.
func LabelFormat(expression string) (string, error) {
	celParser, err := parser.NewParser(parser.Macros(parser.HasMacro), parser.PopulateMacroCalls(true))
	if err != nil {
		return "", err
	}
	tree, problems := celParser.Parse(common.NewTextSource(expression))
	if len(problems.GetErrors()) > 0 {
		return "", errors.New("it is not CEL")
	}
	root := tree.Expr()
	// Envoy has no string(), and prints any value as text.
	if call := root.AsCall(); call.FunctionName() == "string" && !call.IsMemberFunction() && len(call.Args()) == 1 {
		root = call.Args()[0]
	}
	if text, isText := root.AsLiteral().(types.String); isText && text != "" {
		return strings.ReplaceAll(string(text), "%", "%%"), nil
	}
	if err := evaluable(root, deepest); err != nil {
		return "", err
	}
	text, err := parser.Unparse(root, tree.SourceInfo(), parser.WrapOnColumn(math.MaxInt))
	if strings.Contains(text, "%") {
		return "", errors.New("it has a %, which would end it early")
	}
	return "%CEL(" + text + ")" + cutShort, err
}

func evaluable(e ast.Expr, depth int) error {
	var name string
	var operands []ast.Expr
	switch e.Kind() {
	case ast.LiteralKind:
		name = fmt.Sprint(e.AsLiteral().Value())
	case ast.IdentKind:
		if name = e.AsIdent(); !slices.Contains(attributes, name) {
			return fmt.Errorf("stock Envoy has no attribute %s", name)
		}
	case ast.SelectKind:
		name, operands = e.AsSelect().FieldName(), []ast.Expr{e.AsSelect().Operand()}
	case ast.ListKind:
		operands = e.AsList().Elements()
	case ast.CallKind:
		call := e.AsCall()
		count, known := functions[call.FunctionName()]
		if operands = call.Args(); call.IsMemberFunction() {
			count, known, operands = 2, slices.Contains(methods, call.FunctionName()), append(slices.Clip(operands), call.Target())
		}
		if !known || len(operands) != count {
			return fmt.Errorf("%s is not supported in this form", strings.Trim(call.FunctionName(), "_"))
		}
	default:
		return errors.New("it builds a map or a message")
	}
	if slices.Contains(peerAttributes, name) {
		return fmt.Errorf("stock Envoy has no attribute %s", name)
	} else if depth == 0 {
		return fmt.Errorf("it is nested more than %d deep", deepest)
	}
	for _, operand := range operands {
		if err := evaluable(operand, depth-1); err != nil {
			return err
		}
	}
	return nil
}
