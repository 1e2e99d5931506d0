package verdict

import (
	"fmt"
	"slices"
	"strings"

	"github.com/yuin/gopher-lua/ast"
)

// Envoy runs a script's top level when it loads it. Running a user's code in the control plane
// would be unsafe, so topLevel only follows the statements up to the first that could do anything.
type topLevel struct {
	defined map[string]bool
	fromEnv map[string]bool // last given what os.getenv returned
	outcome Outcome
	why     string
}

var (
	luaGlobals = strings.Fields(`_G _VERSION assert bit collectgarbage coroutine debug dofile error gcinfo getfenv getmetatable io
		ipairs jit load loadfile loadstring math module newproxy next os package pairs pcall print rawequal rawget rawlen rawset require
		select setfenv setmetatable string table tonumber tostring type unpack xpcall`)
	// harmless calls can define no global, and fail only on arguments of the wrong type.
	harmless   = strings.Fields("bit getmetatable math os print setmetatable string table tonumber tostring type")
	luaModules = strings.Fields("bit ffi jit math os io string table coroutine debug package string.buffer table.new table.clear")
)

// runTopLevel returns no outcome if the script will load.
func runTopLevel(chunk []ast.Stmt) (Outcome, string) {
	t := &topLevel{defined: map[string]bool{}, fromEnv: map[string]bool{}}
	for _, statement := range chunk {
		if t.statement(statement); t.outcome != "" {
			break
		}
	}
	return t.outcome, t.why
}

func (t *topLevel) end(outcome Outcome, at ast.PositionHolder, format string, args ...any) {
	if t.outcome == "" {
		t.outcome, t.why = outcome, fmt.Sprintf("its line %d ", at.Line())+fmt.Sprintf(format, args...)
	}
}

func (t *topLevel) statement(statement ast.Stmt) {
	switch s := statement.(type) {
	case *ast.FuncDefStmt:
		t.use(s.Name.Receiver)
		t.assign(s.Name.Func, s.Func)
	case *ast.LocalAssignStmt:
		t.evaluate(s.Exprs...)
		for i, name := range s.Names {
			t.define(name, valueAt(s.Exprs, i))
		}
	case *ast.AssignStmt:
		t.evaluate(s.Rhs...)
		for i, target := range s.Lhs {
			t.assign(target, valueAt(s.Rhs, i))
		}
	case *ast.FuncCallStmt:
		t.evaluate(s.Expr)
	case *ast.ReturnStmt:
		t.evaluate(s.Exprs...)
	default:
		t.end(Unknown, statement, "branches or loops")
	}
}

func (t *topLevel) assign(target, value ast.Expr) {
	switch e := target.(type) {
	case *ast.IdentExpr:
		t.define(e.Value, value)
	case *ast.AttrGetExpr:
		t.use(e.Object)
	}
}

func (t *topLevel) define(name string, value ast.Expr) {
	t.defined[name], t.fromEnv[name] = true, t.mayBeUnset(value)
}

func (t *topLevel) mayBeUnset(e ast.Expr) bool {
	if name, ok := e.(*ast.IdentExpr); ok {
		return t.fromEnv[name.Value]
	}
	call, ok := e.(*ast.FuncCallExpr)
	return ok && fieldCalled(call) == "getenv"
}

// use evaluates what is about to be called, indexed or computed with, which nil cannot be.
func (t *topLevel) use(e ast.Expr) {
	name, ok := e.(*ast.IdentExpr)
	if ok && !t.defined[name.Value] && !slices.Contains(luaGlobals, name.Value) {
		t.end(Rejected, e, "uses %s, which is nil", name.Value)
	}
	if t.mayBeUnset(e) {
		t.end(Unknown, e, "uses an environment variable, which is nil if the proxy lacks it")
	}
	t.evaluate(e)
}

func (t *topLevel) evaluate(expressions ...ast.Expr) {
	for _, expression := range expressions {
		switch e := expression.(type) {
		case *ast.IdentExpr:
			if e.Value == "_G" || e.Value == "getfenv" || e.Value == "package" {
				t.end(Unknown, e, "reaches the table of globals")
			}
		case *ast.AttrGetExpr:
			t.use(e.Object)
			t.evaluate(e.Key)
		case *ast.TableExpr:
			for _, f := range e.Fields {
				t.evaluate(f.Key, f.Value)
			}
		case *ast.StringConcatOpExpr:
			t.use(e.Lhs)
			t.use(e.Rhs)
		case *ast.ArithmeticOpExpr:
			t.use(e.Lhs)
			t.use(e.Rhs)
		case *ast.RelationalOpExpr:
			t.evaluate(e.Lhs, e.Rhs)
		case *ast.UnaryNotOpExpr:
			t.evaluate(e.Expr)
		case *ast.UnaryLenOpExpr:
			t.use(e.Expr)
		case *ast.UnaryMinusOpExpr:
			t.use(e.Expr)
		case *ast.LogicalOpExpr:
			t.evaluate(e.Lhs)
			t.evaluateIfReached(e.Rhs)
		case *ast.FuncCallExpr:
			t.call(e)
		}
	}
}

// evaluateIfReached evaluates what may be skipped.
func (t *topLevel) evaluateIfReached(e ast.Expr) {
	if t.outcome == "" {
		if t.evaluate(e); t.outcome == Rejected {
			t.outcome = Unknown
		}
	}
}

func (t *topLevel) call(e *ast.FuncCallExpr) {
	t.use(e.Func)
	t.use(e.Receiver)
	t.evaluate(e.Args...)
	callee := e.Func
	if field, ok := callee.(*ast.AttrGetExpr); ok {
		callee = field.Object
	}
	name := ""
	if ident, ok := callee.(*ast.IdentExpr); ok && !t.defined[ident.Value] {
		name = ident.Value
	}
	switch module := stringOf(valueAt(e.Args, 0)); {
	case name == "error":
		t.end(Rejected, e, "raises an error")
	case name == "require" && !slices.Contains(luaModules, module):
		t.end(Unknown, e, "requires %q, which must be a file in the proxy's container", module)
	case name != "require" && !slices.Contains(harmless, name) || mayCallBack(e):
		t.end(Unknown, e, "calls a function")
	}
}

// mayCallBack reports whether a library function may have been given a function of the script to run.
func mayCallBack(call *ast.FuncCallExpr) bool {
	switch fieldCalled(call) {
	case "gsub":
		_, isText := valueAt(call.Args, 2).(*ast.StringExpr)
		return !isText
	case "sort", "foreach", "foreachi":
		return len(call.Args) > 1
	}
	return false
}

func fieldCalled(call *ast.FuncCallExpr) string {
	if field, ok := call.Func.(*ast.AttrGetExpr); ok {
		return stringOf(field.Key)
	}
	return ""
}

func valueAt(values []ast.Expr, i int) ast.Expr {
	if i < len(values) {
		return values[i]
	}
	return nil
}

func stringOf(e ast.Expr) string {
	if s, ok := e.(*ast.StringExpr); ok {
		return s.Value
	}
	return ""
}
