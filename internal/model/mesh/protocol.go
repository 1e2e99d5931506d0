package mesh

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// Protocol is what a port speaks, in upper case as in Istio's API.
type Protocol string

// The protocols. Any other name counts as Auto.
const (
	Auto    Protocol = "" // sniffed
	HTTP    Protocol = "HTTP"
	HTTP2   Protocol = "HTTP2"
	GRPC    Protocol = "GRPC"
	GRPCWeb Protocol = "GRPC-WEB"
	HTTPS   Protocol = "HTTPS"
	TLS     Protocol = "TLS"
	TCP     Protocol = "TCP"
	UDP     Protocol = "UDP"
	Mongo   Protocol = "MONGO"
	MySQL   Protocol = "MYSQL"
	Redis   Protocol = "REDIS"
	// HTTPProxy is for a Sidecar's egress listener that applications use as their HTTP proxy.
	HTTPProxy Protocol = "HTTP_PROXY"
)

// IsHTTP2 reports whether the protocol is known to be HTTP/2.
func (p Protocol) IsHTTP2() bool { return p == HTTP2 || p == GRPC || p == GRPCWeb }

// IsHTTP reports whether the protocol is known to be plain HTTP of any version.
func (p Protocol) IsHTTP() bool { return p == HTTP || p == HTTPProxy || p.IsHTTP2() }

// IsTLS reports whether the application itself speaks TLS.
func (p Protocol) IsTLS() bool { return p == HTTPS || p == TLS }

// ParseProtocol reads a protocol name in any case.
func ParseProtocol(name string) Protocol {
	switch p := Protocol(strings.ToUpper(name)); p {
	case HTTP, HTTP2, GRPC, GRPCWeb, HTTPS, TLS, TCP, UDP, Mongo, MySQL, Redis, HTTPProxy:
		return p
	}
	return Auto
}

// PortProtocol returns what a Service's port speaks: by appProtocol, else by the start of its name.
func PortProtocol(port corev1.ServicePort) Protocol {
	if port.Protocol == corev1.ProtocolUDP {
		return UDP
	}
	name := port.Name
	if port.AppProtocol != nil {
		name = *port.AppProtocol
	}
	name = strings.ToLower(name)
	switch {
	case name == "kubernetes.io/h2c":
		return HTTP2
	case name == "kubernetes.io/ws":
		return HTTP
	case name == "kubernetes.io/wss":
		return HTTPS
	case strings.HasPrefix(name, "grpc-web"):
		return GRPCWeb
	}
	prefix, _, _ := strings.Cut(name, "-")
	if p := ParseProtocol(prefix); p != Auto {
		return p
	}
	switch port.Port {
	case 25, 53, 3306, 27017: // SMTP, DNS, MySQL and MongoDB, on which sniffing would stall
		return TCP
	}
	return Auto
}
