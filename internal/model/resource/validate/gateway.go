package validate

import (
	"strings"

	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/base/hostname"
)

func gateway(f field, g *networking.Gateway) {
	f.need(len(g.Servers) > 0, "servers", "")
	names := once[string]{}
	each(f, "servers", g.Servers, func(f field, server *networking.Server) {
		f.need(len(server.Hosts) > 0, "hosts", "")
		each(f, "hosts", server.Hosts, func(f field, host string) { scopedHost(f, host, true) })
		serverTLS(f.at("tls"), server.Tls)
		if server.Port != nil {
			names.check(f.at("port.name"), server.Port.Name)
			serverPort(f, server)
		}
	})
}

func serverPort(f field, server *networking.Server) {
	p := server.Port
	bound(f, server.Bind, p.Number)
	protocol(f.at("port.protocol"), p.Protocol)
	f.at("port").need(p.Name != "", "name", "")
	//nolint:staticcheck // The field is deprecated, and still validated.
	f.at("port").forbid(p.TargetPort != 0, "targetPort", " in a Gateway; the gateway's Service maps ports")
	mode := server.Tls.GetMode()
	passes := mode == networking.ServerTLSSettings_PASSTHROUGH || mode == networking.ServerTLSSettings_AUTO_PASSTHROUGH
	switch {
	case isTLS(p.Protocol):
		f.need(server.Tls != nil, "tls", " for protocol "+p.Protocol)
	case server.Tls != nil && (!isHTTP(p.Protocol) || !passes):
		f.at("tls").refuse("a port with protocol "+p.Protocol+" cannot have these TLS settings",
			"change the protocol to HTTPS or TLS, or remove tls")
	}
}

// bound checks the address and port of a listener, which may be a Unix socket.
func bound(f field, bind string, number uint32) {
	if isSocket(bind) {
		socket(f.at("bind"), bind)
		if number != 0 {
			cannotBe(f.at("port.number"), number, "use 0 when bind is a Unix socket")
		}
		return
	}
	port(f.at("port.number"), number)
	if bind != "" {
		ip(f.at("bind"), bind)
	}
}

// scopedHost checks NAMESPACE/HOST. A Gateway may leave out the namespace, and may name an address.
func scopedHost(f field, written string, inGateway bool) {
	namespace, host, scoped := strings.Cut(written, "/")
	if !scoped {
		namespace, host = "*", written
	}
	validNamespace := namespace == "*" || namespace == "." || isLabel(namespace) || namespace == "~" && !inGateway
	switch {
	case !scoped && !inGateway:
		cannotBe(f, written, "write NAMESPACE/HOST, as in ./* or */api.example.com")
	case !validNamespace:
		cannotBe(f, written, `before the slash, write a namespace, "." or "*"`)
	case host == "*" || inGateway && hostname.IsIP(host) && strings.Contains(host, "."):
	case !strings.Contains(host, "."):
		cannotBe(f, written, "write the host's full name, as in reviews.shop.svc.cluster.local")
	case host[0] == '*' && host[1] != '.':
		cannotBe(f, written, "a wildcard stands for whole parts of a name, as in *.example.com")
	case hostFault(host, true) != "":
		cannotBe(f, written, hostFault(host, true))
	}
}

func serverTLS(f field, tls *networking.ServerTLSSettings) {
	inMode := " in mode " + tls.GetMode().String()
	switch tls.GetMode() {
	case networking.ServerTLSSettings_ISTIO_MUTUAL:
		f.forbid(tls.ServerCertificate != "", "serverCertificate", inMode)
		f.forbid(tls.PrivateKey != "", "privateKey", inMode)
		f.forbid(tls.CaCertificates != "", "caCertificates", inMode)
		f.forbid(tls.CredentialName != "", "credentialName", inMode)
		f.forbid(len(tls.CredentialNames) > 0, "credentialNames", inMode)
		f.forbid(len(tls.TlsCertificates) > 0, "tlsCertificates", inMode)
	case networking.ServerTLSSettings_SIMPLE, networking.ServerTLSSettings_MUTUAL, networking.ServerTLSSettings_OPTIONAL_MUTUAL:
		credential := tls.CredentialName != "" || len(tls.CredentialNames) > 0
		f.forbid(credential && len(tls.TlsCertificates) > 0, "tlsCertificates", " together with credentialName")
		f.forbid(tls.ServerCertificate != "" && tls.PrivateKey != "" && (credential || len(tls.TlsCertificates) > 0),
			"serverCertificate", " together with credentialName or tlsCertificates")
		if !credential {
			certificateFiles(f, tls, inMode+", unless credentialName is set")
		}
	}
}

func certificateFiles(f field, tls *networking.ServerTLSSettings, when string) {
	pair := func(f field, certificate, key string) {
		f.need(certificate != "", "serverCertificate", when)
		f.need(key != "", "privateKey", when)
	}
	if len(tls.TlsCertificates) == 0 {
		pair(f, tls.ServerCertificate, tls.PrivateKey)
	}
	each(f, "tlsCertificates", tls.TlsCertificates, func(f field, c *networking.ServerTLSSettings_TLSCertificate) {
		pair(f, c.ServerCertificate, c.PrivateKey)
	})
	if tls.Mode == networking.ServerTLSSettings_SIMPLE {
		f.forbid(tls.CaCrl != "", "caCrl", " in mode SIMPLE")
	} else {
		f.need(tls.CaCertificates != "", "caCertificates", when)
	}
}
