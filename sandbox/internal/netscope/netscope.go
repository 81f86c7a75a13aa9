// Package netscope classifies IP addresses for the sandbox's network modes.
package netscope

import (
	"net/netip"
	"slices"
)

// Scope is a class of destination addresses.
type Scope string

// The scopes. `public` allows Public, and `external` also allows Private.
const (
	Public     Scope = "public"
	Private    Scope = "private"    // private and reserved ranges
	Host       Scope = "host"       // this machine
	Restricted Scope = "restricted" // link-local, multicast, broadcast, and clouds' metadata services
)

var (
	restrictedRanges = parsePrefixes(
		"0.0.0.0/8", "169.254.0.0/16", "224.0.0.0/4", "255.255.255.255/32", "fe80::/10", "ff00::/8",
		// Metadata services outside link-local.
		"100.100.100.200/32", "168.63.129.16/32", "192.0.0.192/32",
		"fd00:ec2::/32", "fd20:ce::254/128", "fd00:c1::a9fe:a9fe/128", "fd00:42::42/128",
	)
	privateRanges = parsePrefixes(
		"10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7", "fec0::/10",
		"192.0.0.0/24", "192.0.2.0/24", "198.18.0.0/15", "198.51.100.0/24", "203.0.113.0/24", "240.0.0.0/4",
		"100::/64", "2001::/23", "2001:db8::/32", "3fff::/20", "64:ff9b:1::/48",
	)
	// IPv6 ranges whose last four bytes are an IPv4 address: NAT64, and the deprecated IPv4-compatible form.
	ipv4SuffixRanges = parsePrefixes("64:ff9b::/96", "64:ff9b:1::/96", "::/96")
	sixToFourRange   = netip.MustParsePrefix("2002::/16")
)

// Classify returns the scope of addr by its value alone. An address of one of this machine's
// interfaces is not recognised: see Lookup.
func Classify(addr netip.Addr) Scope {
	addr = addr.Unmap().WithZone("")
	if addr.IsLoopback() || addr.IsUnspecified() {
		return Host
	}
	if embedded, ok := extractIPv4(addr); ok {
		switch Classify(embedded) {
		case Host, Restricted:
			return Restricted // a translator's own loopback, not this machine's
		case Private:
			return Private
		}
	}
	switch {
	case !addr.IsValid(), containsAddr(restrictedRanges, addr):
		return Restricted
	case containsAddr(privateRanges, addr):
		return Private
	}
	return Public
}

// extractIPv4 returns the IPv4 address that a translator or tunnel would deliver addr to.
func extractIPv4(addr netip.Addr) (netip.Addr, bool) {
	bytes := addr.As16()
	switch {
	case containsAddr(ipv4SuffixRanges, addr):
		return netip.AddrFromSlice(bytes[12:])
	case sixToFourRange.Contains(addr):
		return netip.AddrFromSlice(bytes[2:6])
	}
	return netip.Addr{}, false
}

func containsAddr(prefixes []netip.Prefix, addr netip.Addr) bool {
	return slices.ContainsFunc(prefixes, func(prefix netip.Prefix) bool { return prefix.Contains(addr) })
}

func parsePrefixes(texts ...string) (prefixes []netip.Prefix) {
	for _, text := range texts {
		prefixes = append(prefixes, netip.MustParsePrefix(text))
	}
	return prefixes
}
