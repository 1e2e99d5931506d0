package verdict

import (
	"crypto/sha256"
	"slices"
	"strings"

	xdstype "github.com/cncf/xds/go/xds/type/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/known/anypb"

	"telltale/internal/base/finding"
	"telltale/internal/base/wire"
	"telltale/internal/envoy/compiled"
	_ "telltale/internal/envoy/envoytype" // any type may be inside an Any
	"telltale/internal/model/mesh"
)

var (
	untypedExtension = &Rule{
		ID: "untyped-extension", Code: finding.EnvoyUnknownExtension, Envoy: "Didn't find a registered implementation",
		What: "An extension with a name and no `typed_config`",
	}
	unlinkedExtension = &Rule{
		ID: "unlinked-extension", Code: finding.EnvoyUnknownExtension, Envoy: "Didn't find a registered implementation",
		What: "A type that no extension of the proxy takes, unless `is_optional`; any type of the v2 API",
	}
	misplacedExtension = &Rule{
		ID: "misplaced-extension", Code: finding.EnvoyUnknownExtension, Envoy: "Didn't find a registered implementation|Unable to unpack",
		What: "A network filter among HTTP filters and the like; a per-route type as a filter's config, or the reverse",
	}
	noRouteConfig = &Rule{
		ID: "no-route-config", Code: finding.EnvoyInvalidFilter, Envoy: "doesn't support virtual host or route specific",
		What: "Per-route config for a filter that takes none",
	}
)

// maxDepth bounds the work on configs packed inside configs.
const maxDepth = 32

// config is an Any, or the TypedStruct inside one.
type config struct {
	name     string // of the message type
	packed   *anypb.Any
	asStruct *xdstype.TypedStruct
}

func configOf(a *anypb.Any) config {
	c := config{name: typeName(a.GetTypeUrl()), packed: a}
	if isTypedStruct(c.name) {
		if s := new(xdstype.TypedStruct); proto.Unmarshal(a.GetValue(), s) == nil {
			c.name, c.asStruct = typeName(s.GetTypeUrl()), s
		}
	}
	return c
}

// nameOf is the name of configOf, for which a TypedStruct need not be decoded.
func nameOf(a *anypb.Any) string {
	const typeURLField = 1
	if name := typeName(a.GetTypeUrl()); !isTypedStruct(name) {
		return name
	}
	return typeName(string(wire.Value(a.GetValue(), typeURLField)))
}

// The two are the same on the wire.
func isTypedStruct(name string) bool {
	return name == "xds.type.v3.TypedStruct" || name == "udpa.type.v1.TypedStruct"
}

func typeName(url string) string { return url[strings.LastIndexByte(url, '/')+1:] }

// unpack returns the config if it is an M that decodes, and otherwise nil.
func unpack[M proto.Message](a *anypb.Any) (none M) {
	if nameOf(a) == string(proto.MessageName(none)) {
		if m, _, err := configOf(a).decode(); err == nil {
			found, _ := m.(M) // a TypedStruct that does not decode is not one
			return found
		}
	}
	return none
}

// decode returns no message for a type that is not known here, and with an error the path of the bad value.
func (c config) decode() (m proto.Message, path string, err error) {
	t, err := protoregistry.GlobalTypes.FindMessageByName(protoreflect.FullName(c.name))
	if err != nil {
		return nil, "", nil
	}
	m = t.New().Interface()
	if c.asStruct == nil {
		return m, "", proto.Unmarshal(c.packed.GetValue(), m)
	}
	path, err = fromStruct(c.asStruct.GetValue(), m)
	return m, path, err
}

// fitsAnyType is true of a TypedStruct and of a config with no field set. Once
// Envoy has found the factory, it reads those as the type that the factory wants.
func (c config) fitsAnyType() bool { return c.asStruct != nil || len(c.packed.GetValue()) == 0 }

func isOptional(holder proto.Message) bool {
	h, ok := holder.(interface{ GetIsOptional() bool })
	return ok && h.GetIsOptional()
}

// typed checks that a message in an extension's slot identifies the extension, by its type or by its name.
func (w *walk) typed(m proto.Message, s *slot) {
	holder, ok := m.(interface {
		GetName() string
		GetTypedConfig() *anypb.Any
	})
	switch {
	case !ok || isOptional(m) || isDiscovered(m) || s.unsure:
	case s.byName:
		if !w.factories.has(s.categories[0], holder.GetName()) {
			w.rule = unlinkedExtension
			w.rejectUpstream("name", "no %s named %q is known to be in this proxy", s.noun, holder.GetName()).
				fix("use the extension's own name, which Envoy goes by here")
		}
	case holder.GetTypedConfig() == nil:
		w.rule = untypedExtension
		w.reject("typed_config", "%s %q has no typed_config, and Envoy finds an extension by its type", s.noun, holder.GetName()).
			fix(`add a typed_config with its "@type", even if that is all it holds`)
	}
}

// extensionIn judges an Any. The message that holds it may name its factory, or make it optional.
func (w *walk) extensionIn(a *anypb.Any, s *slot, holder proto.Message) {
	named, ok := holder.(interface{ GetName() string })
	if !ok || s == nil || !s.byName {
		w.extension(a, s, isOptional(holder))
		return
	}
	if f := w.factories.byName[factoryKey{s.categories[0], named.GetName()}]; f != nil && len(f.types) == 1 {
		w.expect(configOf(a), f.types[0], s.noun)
	}
}

// expect judges a config whose factory is already known, and takes only the type of that name.
func (w *walk) expect(c config, name, noun string) {
	if c.name != name && !c.fitsAnyType() {
		w.rule = misplacedExtension
		w.reject("", "%s cannot be used as %s", c.name, noun).fix("use " + name)
		return
	}
	w.payload(config{name, c.packed, c.asStruct})
}

// extension judges an Any. The verdict is cached by content, except for optional configs and network filters, which seldom repeat.
func (w *walk) extension(a *anypb.Any, s *slot, optional bool) {
	if s == nil {
		s = unlisted
	}
	if s == opaque || w.depth >= maxDepth {
		return
	}
	if s == networkFilter || optional {
		w.config(configOf(a), s, optional)
		return
	}
	var buffer [512]byte
	sum := sha256.Sum256(append(append(append(append(buffer[:0], s.noun...), a.GetTypeUrl()...), 0), a.GetValue()...))
	found := w.once(compiled.Hash(sum[:16]), func(w *walk) { w.config(configOf(a), s, false) })
	if found != noFindings {
		w.adopt(w.here(), found)
	}
}

func (w *walk) config(c config, s *slot, optional bool) {
	outer, start, clusters := w.slot, len(w.faults), len(w.clusters)
	w.slot = s
	w.depth++
	var wrapper *routev3.FilterConfig
	if s == routeConfig && c.asStruct == nil {
		wrapper = unpack[*routev3.FilterConfig](c.packed)
	}
	if wrapper != nil {
		w.filterConfig(wrapper)
	} else if w.linked(c, s, optional) {
		w.payload(c)
	}
	w.depth--
	w.slot = outer
	if s.unsure {
		w.markUnsure(start, "")
		w.clusters = w.clusters[:clusters]
	}
}

// filterConfig judges the FilterConfig round a per-route config.
func (w *walk) filterConfig(wrapper *routev3.FilterConfig) {
	switch {
	case wrapper.GetDisabled():
	case wrapper.GetConfig() == nil:
		w.rule = untypedExtension
		w.reject("config", "a FilterConfig that is not disabled needs a config").fix("set config, or disabled: true")
	case wrapper.GetConfig().GetTypeUrl() != "":
		w.path = append(w.path, step{field: "config", index: -1})
		w.extension(wrapper.GetConfig(), routeConfig, wrapper.GetIsOptional())
		w.path = w.path[:len(w.path)-1]
	}
}

func (w *walk) payload(c config) {
	if c.asStruct != nil {
		w.path = append(w.path, step{field: "value", index: -1})
		defer func() { w.path = w.path[:len(w.path)-1] }()
	}
	switch m, path, err := c.decode(); {
	case err != nil:
		w.rule = badTypedStruct
		w.reject(path, "not a valid %s: %v", c.name, err).fix("give the field a value of its type")
	case m != nil:
		if w.slot == discoveredFilter {
			fetchModule(m)
		}
		w.root(m, nil)
	}
}

// linked reports whether Envoy would go on to build the config, or at least may.
func (w *walk) linked(c config, s *slot, optional bool) bool {
	if len(s.categories) == 0 {
		return true
	}
	if s.noStruct && c.asStruct != nil {
		w.rule = unlinkedExtension
		w.rejectUpstream("", "a %s cannot be given as a TypedStruct", s.noun).fix(`write its own "@type" and fields`)
		return false
	}
	for _, category := range s.categories {
		if f, ok := w.factories.byType[factoryKey{category, c.name}]; ok {
			return !strings.HasPrefix(category, httpFilters) || w.fits(c, f, s, optional)
		}
	}
	if optional || w.proxy.build != mesh.Upstream && isIstioType(c.name) {
		return false
	}
	w.rule = unlinkedExtension
	takesFilters := slices.Contains([]*slot{httpFilter, networkFilter, listenerFilter, routeConfig}, s)
	switch home := slotOfFilter(c.name); {
	case c.name == "":
		w.rule = untypedExtension
		w.reject("", "the %s has no type, and Envoy finds an extension by its type", s.noun).fix(`set "@type"`)
	case strings.HasPrefix(c.name, "envoy.config.") && strings.Contains(c.name, ".v2"):
		w.reject("", "%s is of the v2 API, which Envoy has removed", c.name).fix("use the v3 type, under envoy.extensions")
	case home != nil && takesFilters && !slices.Contains(s.categories, home.categories[0]):
		w.rule = misplacedExtension
		w.reject("", "%s configures a %s, and cannot be used as %s", c.name, home.noun, s.noun).
			fix("use the type that is meant for this place, or change applyTo")
	case isIstioType(c.name):
		w.reject("", "%s is Istio's own, and this proxy is stock Envoy", c.name).fix("remove it, or run Istio's proxy image")
	default:
		return w.rejectUpstream("", "no %s of type %s is known to be in this proxy", s.noun, c.name).
			fix("check the type's name, and that the proxy is built with the extension").unsure
	}
	return false
}

// slotOfFilter is the kind of filter that a type configures, which is the same in every build.
func slotOfFilter(name string) *slot {
	for _, s := range []*slot{httpFilter, networkFilter, listenerFilter} {
		if _, ok := stock().byType[factoryKey{s.categories[0], name}]; ok {
			return s
		}
	}
	return nil
}

func isIstioType(name string) bool {
	return slices.ContainsFunc([]string{
		"istio.", "io.istio.", "stats.PluginConfig", "envoy.tcp.metadataexchange.",
		"envoy.extensions.network_filters.peer_metadata.",
	}, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// fits checks that an HTTP filter's type is the right one of its two: the filter's own, or the per-route one.
func (w *walk) fits(c config, f factory, s *slot, optional bool) bool {
	perRoute := s == routeConfig
	if len(f.types) == 1 {
		if !perRoute || !slices.Contains(withoutRouteConfig, strings.TrimPrefix(f.name, httpFilters+".")) {
			return true
		}
		if !optional {
			w.rule = noRouteConfig
			w.rejectUpstream("", "%s takes no per-route config", f.name).
				fix("configure it in the filter list; to turn it off here, use a FilterConfig with disabled: true")
		}
		return false
	}
	i := slices.IndexFunc(f.types, func(t string) bool { return isRouteType(t) == perRoute })
	if i < 0 || isRouteType(c.name) == perRoute {
		return true
	}
	w.expect(c, f.types[i], s.noun)
	return false
}

func isRouteType(name string) bool {
	return strings.Contains(name, "PerRoute") || strings.HasSuffix(name, "Override") || strings.HasSuffix(name, ".CorsPolicy")
}

// withoutRouteConfig are the stock HTTP filters that take no per-route config.
var withoutRouteConfig = strings.Fields(`
	a2a adaptive_concurrency admission_control alternate_protocols_cache body_size_limit cache cache_v2 cdn_loop connect_grpc_bridge
	credential_injector decompressor grpc_http1_bridge grpc_stats grpc_web health_check ip_tagging mcp_router original_src
	proto_api_scrubber proto_message_extraction router tap thrift_to_metadata upstream_codec wasm`)
