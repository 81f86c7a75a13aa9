package supervisor

import (
	"encoding/binary"
	"net/netip"

	"golang.org/x/sys/unix"
)

// sockaddr is a copy of a struct sockaddr of the child. It has at least the two bytes of the family.
type sockaddr []byte

// Offsets of the IP address in struct sockaddr_in and sockaddr_in6.
const ipv4Offset, ipv6Offset = 4, 8

func (r *request) readSockaddr(address uint64, size int) (sockaddr, error) {
	const maxSize = 128 // struct sockaddr_storage
	if size < 2 {
		return nil, unix.EINVAL
	}
	return r.readBytes(address, uint64(size), maxSize, unix.EINVAL)
}

func (a sockaddr) family() int { return int(binary.NativeEndian.Uint16(a)) }

// parseIP returns the address and port, with a mapped IPv4 address unmapped.
func (a sockaddr) parseIP() (netip.AddrPort, error) {
	var addr netip.Addr
	switch family := a.family(); {
	case family == unix.AF_INET && len(a) >= unix.SizeofSockaddrInet4:
		addr = netip.AddrFrom4([4]byte(a[ipv4Offset:]))
	case family == unix.AF_INET6 && len(a) >= ipv6Offset+16:
		addr = netip.AddrFrom16([16]byte(a[ipv6Offset:]))
	case family == unix.AF_INET, family == unix.AF_INET6:
		return netip.AddrPort{}, unix.EINVAL
	default: // including AF_UNSPEC, which a UDP send would treat as AF_INET
		return netip.AddrPort{}, unix.EAFNOSUPPORT
	}
	return netip.AddrPortFrom(addr.Unmap(), binary.BigEndian.Uint16(a[2:])), nil
}

// parseDestination is parseIP for a connect or send. It rewrites the unspecified address in a to loopback,
// since the kernel would substitute whichever local address the socket is bound to.
func (a sockaddr) parseDestination() (netip.AddrPort, error) {
	destination, err := a.parseIP()
	switch {
	case err != nil || !destination.Addr().IsUnspecified():
		return destination, err
	case a.family() == unix.AF_INET:
		copy(a[ipv4Offset:], []byte{127, 0, 0, 1})
	case destination.Addr().Is4():
		copy(a[ipv6Offset+12:], []byte{127, 0, 0, 1})
	default:
		a[ipv6Offset+15] = 1
	}
	return a.parseIP()
}
