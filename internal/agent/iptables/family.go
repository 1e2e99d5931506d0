package iptables

import (
	"net"
	"net/netip"
	"slices"
)

// Family is IPv4 or IPv6.
type Family struct {
	Name     string
	command  string
	ipFlag   string
	loopback netip.Prefix
	// passthrough is the address from which Envoy reaches the application.
	passthrough netip.Prefix
}

// The families.
var (
	IPv4 = Family{"IPv4", "iptables", "-4", netip.MustParsePrefix("127.0.0.0/8"), netip.MustParsePrefix("127.0.0.6/32")}
	IPv6 = Family{"IPv6", "ip6tables", "-6", netip.MustParsePrefix("::1/128"), netip.MustParsePrefix("::6/128")}
)

// FamilyOf returns an address's family.
func FamilyOf(address netip.Addr) Family {
	if address.Is4() {
		return IPv4
	}
	return IPv6
}

// Passthrough returns the source address that the rules let through to the application.
func (f Family) Passthrough() netip.Addr { return f.passthrough.Addr() }

func (f Family) holds(prefix netip.Prefix) bool { return FamilyOf(prefix.Addr()) == f }

// Address returns an address of this family with which the workload reaches other hosts, if it has one.
// Capture and the proxy's listeners both go by it, so that what is captured has a listener.
func (f Family) Address() (netip.Addr, bool) {
	// Some IPv6 clusters give a pod a link-local IPv4 address for its calls out. Every interface has a link-local IPv6 one.
	return f.find(func(address netip.Addr) bool {
		return address.IsGlobalUnicast() || f == IPv4 && address.IsLinkLocalUnicast()
	})
}

// Reachable reports whether another host, if only a neighbour on the same link, can connect to the workload in this family.
func (f Family) Reachable() bool {
	_, found := f.find(func(address netip.Addr) bool { return !address.IsLoopback() })
	return found
}

func (f Family) find(wanted func(netip.Addr) bool) (netip.Addr, bool) {
	all, _ := net.InterfaceAddrs() // a system that cannot list its addresses has none to capture
	var addresses []netip.Addr
	for _, a := range all {
		if prefix, err := netip.ParsePrefix(a.String()); err == nil && f.holds(prefix) && prefix.Addr() != f.Passthrough() {
			addresses = append(addresses, prefix.Addr())
		}
	}
	if i := slices.IndexFunc(addresses, wanted); i >= 0 {
		return addresses[i], true
	}
	return netip.Addr{}, false
}
