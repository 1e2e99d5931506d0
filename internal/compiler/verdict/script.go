package verdict

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	celfilterv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/access_loggers/filters/cel/v3"
	extprocv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ext_proc/v3"
	luav3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/lua/v3"
	wasmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/wasm/v3"
	celcommon "github.com/google/cel-go/common"
	celparser "github.com/google/cel-go/parser"
	luaparse "github.com/yuin/gopher-lua/parse"
	"google.golang.org/protobuf/proto"

	"telltale/internal/base/finding"
	"telltale/internal/envoy/compiled"
)

var scriptRules = []*Rule{
	rule("lua", finding.EnvoyInvalidScript, "Lua that does not parse, or whose top level is sure to fail; other calls there are unknown",
		"script load error", on(luaFilter), on(func(w *walk, r *luav3.LuaPerRoute) { w.luaSource("source_code", r.GetSourceCode()) })),
	rule("cel", finding.EnvoyInvalidScript, "A CEL expression of an access log filter or of ext_proc that does not parse",
		"parse (filter|descriptor) expression", on(celFilter), on(celAttributes)),
	rule("wasm", finding.EnvoyInvalidScript, "A Wasm plugin with no code; any module is unknown",
		"Unable to create Wasm|Plugin configured to fail closed", on(wasmPlugin)),
}

func luaFilter(w *walk, f *luav3.Lua) {
	w.lua("inline_code", f.GetInlineCode())
	w.luaSource("default_source_code", f.GetDefaultSourceCode())
	for _, name := range slices.Sorted(maps.Keys(f.GetSourceCodes())) {
		w.luaSource(compiled.Key("source_codes", name), f.GetSourceCodes()[name])
	}
}

func (w *walk) luaSource(path string, source *corev3.DataSource) {
	if code, ok := inline(source); ok {
		w.lua(path+".inline_string", code)
	}
}

// luaJITOnly is syntax that LuaJIT may take and the Lua 5.1 parser does not: 64-bit and binary numbers,
// escapes, names outside ASCII, a first line with #, and goto as a name.
var luaJITOnly = regexp.MustCompile(`(?i)\b(0x[0-9a-f]+|[0-9]+)u?ll\b|\b[0-9.]+i\b|\b0b[01]+\b|` +
	`\b0x[0-9a-f]*[.p]|\\z|^#|^\x{feff}|\bgoto\b`)

func (w *walk) lua(path, code string) {
	if code == "" {
		return
	}
	plain, badEscape := asLua51(code)
	chunk, err := luaparse.Parse(strings.NewReader(plain), "script")
	if err != nil {
		bad, _ := errors.AsType[*luaparse.Error](err)
		outsideASCII := bad != nil && strings.ContainsFunc(bad.Token, func(r rune) bool { return r > 127 })
		w.reject(path, "the Lua script does not parse: %s", luaSyntaxError(bad, err)).fix("correct the script").
			unsure = luaJITOnly.MatchString(code) || outsideASCII
		return
	}
	if badEscape != "" {
		w.reject(path, "the Lua script does not parse: %s", badEscape).
			fix(`Lua patterns escape with %, as in %d and %.; write \\ for a backslash`)
		return
	}
	switch outcome, why := runTopLevel(chunk); outcome {
	case Rejected:
		w.reject(path, "the Lua script fails when Envoy loads it: %s", why).
			fix("move the work into envoy_on_request or envoy_on_response, or define what it uses first")
	case Unknown:
		w.mayReject(path, "Envoy runs the top level of the Lua script, which may fail: %s", why).fix("try it with --envoy")
	}
}

func luaSyntaxError(bad *luaparse.Error, err error) string {
	switch {
	case bad == nil:
		return strings.TrimSpace(err.Error())
	case bad.Pos.Line == luaparse.EOF:
		return bad.Message + " at its end"
	}
	return fmt.Sprintf("%s on its line %d, near %q", bad.Message, bad.Pos.Line, bad.Token)
}

var celParser = sync.OnceValues(func() (*celparser.Parser, error) {
	return celparser.NewParser(celparser.EnableOptionalSyntax(true), celparser.EnableIdentEscapeSyntax(true))
})

// celError returns the first syntax error, or nothing.
func celError(expression string) string {
	parser, err := celParser()
	if err != nil {
		return ""
	}
	if _, problems := parser.Parse(celcommon.NewTextSource(expression)); len(problems.GetErrors()) > 0 {
		why, _, _ := strings.Cut(problems.GetErrors()[0].Message, " expecting {")
		return why
	}
	return ""
}

func celFilter(w *walk, f *celfilterv3.ExpressionFilter) {
	w.cel("expression", f.GetExpression())
}

func celAttributes(w *walk, p *extprocv3.ExternalProcessor) {
	for i, expression := range p.GetRequestAttributes() {
		w.cel(compiled.Index("request_attributes", i), expression)
	}
	for i, expression := range p.GetResponseAttributes() {
		w.cel(compiled.Index("response_attributes", i), expression)
	}
}

func (w *walk) cel(path, expression string) {
	if why := celError(expression); why != "" {
		w.reject(path, "%q is not a CEL expression: %s", expression, why).fix("correct the expression")
	}
}

func wasmPlugin(w *walk, p *wasmv3.PluginConfig) {
	switch vm := p.GetVmConfig(); {
	case vm.GetCode() == nil:
		w.rejectUpstream("vm_config.code", "the Wasm plugin has no code").fix("set vm_config.code")
	case vm.GetRuntime() != "envoy.wasm.runtime.null" && w.slot != discoveredFilter:
		w.mayReject("vm_config.code", "Envoy starts the Wasm module when it gets this config, and refuses the config if that fails").
			fix("use a WasmPlugin, whose module the agent fetches and checks")
	}
}

// fetchModule does to a remote Wasm module what the agent does before Envoy sees it.
func fetchModule(filter proto.Message) {
	wasm, ok := filter.(interface{ GetConfig() *wasmv3.PluginConfig })
	if !ok {
		return
	}
	if code := wasm.GetConfig().GetVmConfig().GetCode(); code.GetRemote() != nil {
		code.Specifier = &corev3.AsyncDataSource_Local{Local: &corev3.DataSource{Specifier: &corev3.DataSource_InlineBytes{}}}
	}
}
