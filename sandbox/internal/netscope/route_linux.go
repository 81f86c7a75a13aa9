package netscope

import (
	"encoding/binary"
	"errors"
	"net/netip"

	"golang.org/x/sys/unix"
)

// Lookup is Classify, with the addresses of this machine's interfaces and subnets' broadcast addresses
// taken from the routing table at the time of the call. If the table cannot be read, it returns Restricted.
func Lookup(addr netip.Addr) Scope {
	scope := Classify(addr)
	if scope == Host || scope == Restricted {
		return scope
	}
	routeType, err := getRouteType(addr.Unmap())
	switch {
	case errors.Is(err, unix.ENETUNREACH), errors.Is(err, unix.EHOSTUNREACH):
		return scope // connect reports the same error
	case err == nil && routeType == unix.RTN_LOCAL:
		return Host
	case err == nil && routeType == unix.RTN_UNICAST:
		return scope
	}
	return Restricted
}

func getRouteType(addr netip.Addr) (uint8, error) {
	const typeOffset = 7 // of rtm_type in struct rtmsg
	request := make([]byte, unix.SizeofRtMsg, 64)
	request[0], request[1] = getFamily(addr), byte(addr.BitLen())
	request = binary.NativeEndian.AppendUint16(request, uint16(unix.SizeofRtAttr+addr.BitLen()/8))
	request = binary.NativeEndian.AppendUint16(request, unix.RTA_DST)
	response, err := queryNetlink(unix.NETLINK_ROUTE, unix.RTM_GETROUTE, append(request, addr.AsSlice()...))
	if err != nil {
		return 0, err
	}
	return response[typeOffset], nil
}

func getFamily(addr netip.Addr) byte {
	if addr.Is4() {
		return unix.AF_INET
	}
	return unix.AF_INET6
}
