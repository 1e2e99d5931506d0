package verdict

import (
	"net/netip"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"

	"telltale/internal/base/finding"
	"telltale/internal/envoy/compiled"
)

var listenerRules = []*Rule{
	rule("filter-after-terminal", finding.FilterAfterTerminal, "A filter after the router, or after a terminal network filter",
		"terminal filter named .* must be the last filter", onFilterLists(filterAfterTerminal)...),
	rule("missing-terminal-filter", finding.MissingTerminalFilter, "A last filter that is not terminal, or that is disabled",
		"non-terminal filter named .* is the last filter|cannot be disabled by default", onFilterLists(lastIsTerminal)...),
	rule("listener-address", finding.EnvoyInvalidListener,
		"No address, one that is not an IP and a port, or one beside `internal_listener`",
		"address is necessary|malformed IP address|address should not be used|port specifier|different protocol|internal",
		on(listenerAddresses)),
	rule("no-filter-chain", finding.EnvoyInvalidListener, "A TCP listener with no filter chain",
		"no filter chains specified", on(hasChains)),
	rule("udp-listener", finding.EnvoyInvalidListener,
		"Filter chains on a UDP listener without QUIC; a listener filter or socket of the other protocol",
		"connection-less UDP|UDP|QUIC|Didn't find a registered", on(protocolFits)),
	rule("chain-match", finding.EnvoyInvalidListener, "A `*` in a server name other than a leading `*.`; `address_suffix` or `suffix_len`",
		"partial wildcards|unimplemented fields", on(chainMatches)),
	rule("ambiguous-chain", finding.EnvoyAmbiguousChain, "Two chains whose matches are equal or share a combination",
		"same matching rules|overlapping matching rules", on(ambiguousChains)),
	rule("chain-name", finding.EnvoyInvalidListener, "With `filter_chain_matcher`, a chain with no name or with another's",
		`"name" field`, on(chainNames)),
	rule("listener-option", finding.EnvoyInvalidListener, "MPTCP on other than TCP over IP; FCDS without a matcher",
		"enable_mptcp", on(listenerOptions)),
}

func listenerAddresses(w *walk, l *listenerv3.Listener) {
	switch {
	case l.GetInternalListener() != nil:
		w.atMostOne(option{"address", l.GetAddress() != nil}, option{"internal_listener", true})
		w.mayReject("internal_listener", "an internal listener needs the bootstrap extension envoy.bootstrap.internal_listener").
			fix("make sure that the bootstrap has it")
	case l.GetAddress() == nil:
		w.reject("address", "listener %q has no address", l.GetName()).fix("set address.socket_address")
	default:
		w.takeAddress("address", l.GetAddress())
		for i, extra := range l.GetAdditionalAddresses() {
			path := compiled.Index("additional_addresses", i) + ".address"
			if w.takeAddress(path, extra.GetAddress()); isUDP(extra.GetAddress()) != isUDP(l.GetAddress()) {
				w.reject(path, "a listener's addresses must all be TCP or all be UDP").with("address")
			}
		}
	}
}

func isUDP(a *corev3.Address) bool {
	return a.GetSocketAddress().GetProtocol() == corev3.SocketAddress_UDP
}

func (w *walk) takeAddress(path string, a *corev3.Address) {
	socket := a.GetSocketAddress()
	switch ip, ok := w.resolve(path, a); {
	case a.GetEnvoyInternalAddress() != nil:
		w.reject(path, "a listener cannot have an internal address").fix("use internal_listener")
	case ok && socket.GetIpv4Compat() && !ip.Is4In6() && ip != netip.IPv6Unspecified():
		w.reject(path+".socket_address.ipv4_compat", "ipv4_compat is only for the address ::")
	case a.GetPipe() != nil:
		if name := a.GetPipe().GetPath(); strings.Contains(name, "/") && name[0] != '@' {
			w.mayReject(path, "Envoy makes the socket %s, and refuses the listener if it cannot", name).
				fix("make sure that the proxy can write in that folder")
		}
		w.addresses = append(w.addresses, reference{path, a.GetPipe().GetPath()})
	case ok && socket.GetPortValue() != 0 && socket.GetNetworkNamespaceFilepath() == "":
		name := netip.AddrPortFrom(ip, uint16(socket.GetPortValue())).String() + " (" + socket.GetProtocol().String() + ")"
		w.addresses = append(w.addresses, reference{path, name})
	}
}

// resolve checks an address that Envoy takes as it is, with no DNS, and returns its IP if it has one.
func (w *walk) resolve(path string, a *corev3.Address) (netip.Addr, bool) {
	if a.GetAddress() == nil {
		w.reject(path, "the address is missing").fix("set socket_address")
	}
	if a.GetSocketAddress() == nil {
		return netip.Addr{}, false
	}
	return w.resolveSocket(path+".socket_address", a.GetSocketAddress())
}

func (w *walk) resolveSocket(path string, socket *corev3.SocketAddress) (netip.Addr, bool) {
	ip, ok := parseIP(socket.GetAddress())
	switch _, named := socket.GetPortSpecifier().(*corev3.SocketAddress_NamedPort); {
	case socket.GetResolverName() != "" && socket.GetResolverName() != "envoy.ip":
		w.mayReject(path+".resolver_name", "the proxy may have no resolver %q", socket.GetResolverName())
	case named:
		w.reject(path+".named_port", "a port must be a number").fix("use port_value")
	case !ok:
		w.reject(path+".address", "%q is not an IP address", socket.GetAddress()).
			fix("use an IP address; only a STRICT_DNS or LOGICAL_DNS cluster takes a host name")
	default:
		return ip, true
	}
	return ip, false
}

func hasChains(w *walk, l *listenerv3.Listener) {
	needed := l.GetFcdsConfig() == nil && (!isUDP(l.GetAddress()) || l.GetUdpListenerConfig().GetQuicOptions() != nil)
	if needed && len(l.GetFilterChains()) == 0 && l.GetDefaultFilterChain() == nil {
		w.reject("filter_chains", "listener %q has no filter chain", l.GetName()).fix("keep at least one, or remove the listener")
	}
}

func isQUIC(s *corev3.TransportSocket) bool {
	return strings.Contains(nameOf(s.GetTypedConfig()), ".quic.")
}

func protocolFits(w *walk, l *listenerv3.Listener) {
	udp := isUDP(l.GetAddress())
	quic := udp && l.GetUdpListenerConfig().GetQuicOptions() != nil
	for i, chain := range l.GetFilterChains() {
		switch {
		case udp && !quic:
			w.reject(compiled.Index("filter_chains", i), "a UDP listener without QUIC takes no filter chains").with("address").
				fix("use a UDP listener filter, or TCP")
			return
		case quic != isQUIC(chain.GetTransportSocket()):
			w.reject(compiled.Index("filter_chains", i)+".transport_socket", "a QUIC transport socket and a QUIC listener need each other").
				with("address")
		}
	}
	other := "envoy.filters.udp_listener"
	if udp {
		other = "envoy.filters.listener"
	}
	for i, f := range l.GetListenerFilters() {
		if _, wrong := stock().byType[factoryKey{other, nameOf(f.GetTypedConfig())}]; wrong {
			w.reject(compiled.Index("listener_filters", i), "listener filter %q is not for this listener's protocol", f.GetName()).
				with("address")
		}
	}
}

func listenerOptions(w *walk, l *listenerv3.Listener) {
	w.needs(option{"fcds_config", l.GetFcdsConfig() != nil}, option{"filter_chain_matcher", l.GetFilterChainMatcher() != nil})
	if l.GetEnableMptcp() && (isUDP(l.GetAddress()) || l.GetAddress().GetPipe() != nil) {
		w.reject("enable_mptcp", "MPTCP needs a TCP listener on an IP address").with("address")
	}
}
