package mesh

import (
	"slices"
	"strconv"
	"strings"

	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/model/resource"
)

// Edge is as much of a gateway proxy as decides which servers it runs.
type Edge struct {
	Namespace    string
	Labels       Labels
	Unprivileged bool   // cannot bind a port below 1024
	targetPorts  Labels // by service port
}

// EdgeOf returns the Edge of a gateway proxy.
func EdgeOf(c *memo.Ctx, p *Proxy) Edge {
	ports := map[string]string{}
	for _, t := range slices.Backward(Targets(c, p)) {
		ports[strconv.Itoa(int(t.Port.Number))] = strconv.Itoa(int(t.TargetPort))
	}
	return Edge{p.Namespace, p.Labels, p.Metadata["UNPRIVILEGED_POD"] != "", LabelsOf(ports)}
}

// ListenPort is the port that a Service in front of the proxy maps a server's port to, or that port itself.
func (e Edge) ListenPort(port uint32) uint32 {
	if target, err := strconv.ParseUint(e.targetPorts.Get(strconv.Itoa(int(port))), 10, 16); err == nil {
		return uint32(target)
	}
	return port
}

type gatewayLabel struct{ key, value string }

// A Gateway is filed under one pair of its selector, or under the zero pair if it has none.
var gatewaysByLabel = NewIndex("mesh.gatewaysByLabel", func(o *resource.Object, _ Options) []gatewayLabel {
	for key, value := range LabelsOf(resource.Spec[*networking.Gateway](o).GetSelector()).All() {
		return []gatewayLabel{{key, value}}
	}
	return []gatewayLabel{{}}
}, resource.Gateway)

// GatewaysSelecting returns the valid Gateways, of any namespace, that select the labels, oldest first.
func GatewaysSelecting(c *memo.Ctx, labels Labels) []*resource.Object {
	found := gatewaysByLabel.Objects(c, gatewayLabel{})
	for key, value := range labels.All() {
		found = append(found, gatewaysByLabel.Objects(c, gatewayLabel{key, value})...)
	}
	found = slices.DeleteFunc(found, func(o *resource.Object) bool {
		return o.Invalid || !Discovered(c, o.Namespace) || !labels.Match(resource.Spec[*networking.Gateway](o).GetSelector())
	})
	slices.SortFunc(found, resource.CompareAge)
	return slices.Compact(found)
}

// Server is an entry of a Gateway's spec.servers, as one proxy runs it.
type Server struct {
	Origin   finding.Origin // spec.servers[i]
	Spec     *networking.Server
	Protocol Protocol
	Port     uint32 // that the proxy listens on
	Hosts    []ServerHost
	// RouteName names the server's route table. It is empty if the server does not read HTTP.
	RouteName string
	// Dropped says why the proxy does not run the server, and Rival which older server took its place.
	Dropped DropReason
	Rival   finding.Origin
}

// ServerHost is a host that a server offers to the VirtualServices of one namespace, or of * for all.
type ServerHost struct{ Namespace, Host string }

// ServerOf reads spec.servers[i] of a Gateway, for a proxy that maps ports as edge does.
func ServerOf(gateway *resource.Object, i int, edge Edge) *Server {
	spec := resource.Spec[*networking.Gateway](gateway).GetServers()[i]
	s := &Server{
		Origin: gateway.At("spec.servers[%d]", i), Spec: spec,
		Protocol: ParseProtocol(spec.GetPort().GetProtocol()), Port: edge.ListenPort(spec.GetPort().GetNumber()),
	}
	for _, written := range spec.GetHosts() {
		namespace, host, ok := strings.Cut(written, "/")
		if !ok {
			namespace, host = "*", written
		} else if namespace == "." {
			namespace = gateway.Namespace
		}
		if written == "*/*" { // it makes the others redundant
			s.Hosts = []ServerHost{{namespace, host}}
			break
		}
		s.Hosts = append(s.Hosts, ServerHost{namespace, host})
	}
	s.RouteName = s.routeName()
	return s
}

func (s *Server) routeName() string {
	var parts []string
	switch port, gateway := s.Spec.GetPort(), s.Origin.Object; {
	case s.Protocol.IsHTTP():
		parts = []string{"http", strconv.Itoa(int(s.Port))}
	case s.Protocol == HTTPS && s.Terminates():
		parts = []string{"https", strconv.Itoa(int(port.GetNumber())), port.GetName(), gateway.Name, gateway.Namespace}
	default:
		return ""
	}
	if bind := s.Spec.GetBind(); bind != "" {
		parts = append(parts, bind)
	}
	return strings.Join(parts, ".")
}

// Gateway is the name by which VirtualServices bind to the server.
func (s *Server) Gateway() string { return s.Origin.Object.Namespace + "/" + s.Origin.Object.Name }

// UsesTLS reports whether the server expects a TLS handshake. An HTTP server has tls only to redirect.
func (s *Server) UsesTLS() bool { return s.Spec.GetTls() != nil && !s.Protocol.IsHTTP() }

// Terminates reports whether the proxy itself answers the TLS handshake.
func (s *Server) Terminates() bool {
	return s.UsesTLS() && s.Spec.Tls.Mode != networking.ServerTLSSettings_PASSTHROUGH && !s.AutoPassthrough()
}

// AutoPassthrough reports whether the server forwards mesh TLS to the cluster that the SNI spells out.
func (s *Server) AutoPassthrough() bool {
	return s.UsesTLS() && s.Spec.Tls.Mode == networking.ServerTLSSettings_AUTO_PASSTHROUGH
}

// Admit returns the hosts that the server and an object of that namespace share: of two that overlap, the narrower.
func (s *Server) Admit(namespace string, hosts []string) []string {
	var shared []string
	for _, offered := range s.Hosts {
		if offered.Namespace != "*" && offered.Namespace != namespace {
			continue
		}
		for _, host := range hosts {
			if HostCovers(offered.Host, host) {
				shared = append(shared, host)
			} else if HostCovers(host, offered.Host) {
				shared = append(shared, offered.Host)
			}
		}
	}
	slices.Sort(shared)
	return slices.Compact(shared)
}

type gatewayView struct {
	gateway, namespace string
	l4                 bool
}

var gatewayBindings = memo.Define("mesh.gatewayBindings", func(c *memo.Ctx, view gatewayView) []*Binding {
	return visibleBindings(c, groupBindings.Get(c, bindingGroup{view.gateway, "*", view.l4}), view.namespace)
}, slices.Equal)

// GatewayBindings returns the VirtualServices that name a Gateway (namespace/name) and are visible in
// the proxy's namespace, in order of precedence. Server.Admit tells which hosts of each a server takes.
func GatewayBindings(c *memo.Ctx, gateway, namespace string) []*Binding {
	return gatewayBindings.Get(c, gatewayView{gateway, namespace, false})
}

// GatewayL4 returns those of GatewayBindings that have tcp or tls routes.
func GatewayL4(c *memo.Ctx, gateway, namespace string) []*VirtualService {
	return resolveBindings(c, gatewayBindings.Get(c, gatewayView{gateway, namespace, true}))
}
