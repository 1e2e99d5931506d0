package validate

import (
	"net"
	"slices"
	"strconv"

	networking "istio.io/api/networking/v1alpha3"
)

func sidecar(f field, s *networking.Sidecar) {
	selector(f, s.WorkloadSelector.GetLabels())
	f.need(len(s.Egress)+len(s.Ingress) > 0 || s.OutboundTrafficPolicy != nil || s.InboundConnectionPool != nil,
		"egress", ", or ingress, outboundTrafficPolicy or inboundConnectionPool")
	connectionPool(f.at("inboundConnectionPool"), s.InboundConnectionPool)
	ports := once[uint32]{}
	each(f, "ingress", s.Ingress, func(f field, listener *networking.IstioIngressListener) {
		ingress(f, listener)
		ports.check(f.at("port.number"), listener.Port.GetNumber())
	})
	egress(f, s.Egress)
	if proxy := s.OutboundTrafficPolicy.GetEgressProxy(); proxy != nil {
		f := f.at("outboundTrafficPolicy")
		f.forbid(s.OutboundTrafficPolicy.Mode != networking.OutboundTrafficPolicy_ALLOW_ANY, "egressProxy", " unless mode is ALLOW_ANY")
		exactHost(f.at("egressProxy.host"), proxy.Host)
		f.at("egressProxy").need(proxy.Port != nil, "port", "")
		destination(f.at("egressProxy"), proxy)
	}
}

func sidecarPort(f field, p *networking.SidecarPort) {
	if p.GetName() != "" {
		label(f.at("port.name"), p.Name)
	}
	if p.GetProtocol() != "" {
		protocol(f.at("port.protocol"), p.Protocol)
	}
}

func ingress(f field, listener *networking.IstioIngressListener) {
	sidecarPort(f, listener.Port)
	port(f.at("port.number"), listener.Port.GetNumber())
	if listener.Bind != "" {
		ip(f.at("bind"), listener.Bind)
	}
	defaultEndpoint(f.at("defaultEndpoint"), listener.DefaultEndpoint)
	connectionPool(f.at("connectionPool"), listener.ConnectionPool)
	if tls := listener.Tls; tls != nil {
		const here = " in a Sidecar"
		f.forbid(!isTLS(listener.Port.GetProtocol()), "tls", " unless the port's protocol is HTTPS or TLS")
		f := f.at("tls")
		f.forbid(tls.HttpsRedirect, "httpsRedirect", here)
		f.forbid(tls.CredentialName != "", "credentialName", here)
		f.forbid(len(tls.CredentialNames) > 0, "credentialNames", here)
		f.forbid(len(tls.SubjectAltNames) > 0, "subjectAltNames", here)
		if tls.Mode == networking.ServerTLSSettings_ISTIO_MUTUAL || tls.Mode == networking.ServerTLSSettings_AUTO_PASSTHROUGH {
			cannotBe(f.at("mode"), tls.Mode, "use SIMPLE or MUTUAL")
		}
		serverTLS(f, tls)
	}
}

func defaultEndpoint(f field, endpoint string) {
	if isSocket(endpoint) {
		socket(f, endpoint)
		return
	}
	host, portText, _ := net.SplitHostPort(endpoint) // an error leaves no port
	number, _ := strconv.Atoi(portText)
	local := slices.Contains([]string{"", "127.0.0.1", "0.0.0.0", "::1", "::"}, host)
	if endpoint != "" && (!local || number < 1 || number > 65535) {
		cannotBe(f, endpoint, "write 127.0.0.1:PORT, 0.0.0.0:PORT, [::1]:PORT, [::]:PORT or unix:///path")
	}
}

func egress(f field, listeners []*networking.IstioEgressListener) {
	ports, sockets := once[uint32]{}, once[string]{}
	each(f, "egress", listeners, func(f field, listener *networking.IstioEgressListener) {
		f.need(len(listener.Hosts) > 0, "hosts", "")
		each(f, "hosts", listener.Hosts, func(f field, host string) { scopedHost(f, host, false) })
		if listener.Port == nil {
			if listener != listeners[len(listeners)-1] {
				f.refuse("only the last egress listener can be without a port", "merge the listeners that have no port, and put that one last")
			}
			return
		}
		sidecarPort(f, listener.Port)
		bound(f, listener.Bind, listener.Port.Number)
		if isSocket(listener.Bind) {
			sockets.check(f.at("bind"), listener.Bind)
			f.forbid(listener.CaptureMode == networking.CaptureMode_IPTABLES, "captureMode", " to IPTABLES for a Unix socket")
		} else {
			ports.check(f.at("port.number"), listener.Port.Number)
		}
	})
}
