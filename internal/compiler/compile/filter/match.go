package filter

import (
	"net/netip"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// Address is where a listener binds: an IP and a port, or unix://PATH.
func Address(bind string, port uint32) *corev3.Address {
	if path, ok := strings.CutPrefix(bind, "unix://"); ok {
		return &corev3.Address{Address: &corev3.Address_Pipe{Pipe: &corev3.Pipe{Path: path}}}
	}
	return &corev3.Address{Address: &corev3.Address_SocketAddress{SocketAddress: &corev3.SocketAddress{
		Address:       bind,
		PortSpecifier: &corev3.SocketAddress_PortValue{PortValue: port},
	}}}
}

// Ranges turns IPs and CIDRs into a chain's destination match. What is neither is left out.
func Ranges(subnets []string) []*corev3.CidrRange {
	var ranges []*corev3.CidrRange
	for _, subnet := range subnets {
		prefix, err := netip.ParsePrefix(subnet)
		if ip, notIP := netip.ParseAddr(subnet); notIP == nil {
			prefix, err = netip.PrefixFrom(ip, ip.BitLen()), nil
		}
		if err == nil {
			ranges = append(ranges, &corev3.CidrRange{
				AddressPrefix: prefix.Addr().String(),
				PrefixLen:     wrapperspb.UInt32(uint32(prefix.Bits())),
			})
		}
	}
	return ranges
}
