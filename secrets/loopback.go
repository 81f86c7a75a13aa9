package secrets

import "net/netip"

// IsLoopback reports whether host is a loopback address, to which a credential may be sent over
// unencrypted HTTP. It accepts exactly the hosts that net/http never sends to a proxy.
func IsLoopback(host string) bool {
	address, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && address.IsLoopback()
}
