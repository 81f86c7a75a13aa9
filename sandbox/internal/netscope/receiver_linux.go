package netscope

import (
	"encoding/binary"
	"encoding/hex"
	"errors"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// Receiver is a socket on this machine that would receive a connection or a datagram.
type Receiver struct {
	Inode    uint64
	PeerPort uint16 // not 0 if it is a connected UDP socket
}

// FindReceivers returns the sockets that could receive what sourcePort sends to destination, which is an
// unmapped address of this machine. protocol is IPPROTO_TCP or IPPROTO_UDP; sourcePort matters only for UDP.
func FindReceivers(protocol int, destination netip.AddrPort, sourcePort uint16) ([]Receiver, error) {
	if hasSocketDiag() {
		return querySocketDiag(protocol, destination, sourcePort)
	}
	return scanProcNet(protocol, destination, sourcePort)
}

// hasSocketDiag reports whether the kernel has the tcp_diag and udp_diag modules. Without them a lookup
// fails with the same ENOENT as for an unused port, so the test looks up sockets that exist.
var hasSocketDiag = sync.OnceValue(func() bool {
	return canFindTestSocket(unix.SOCK_STREAM, unix.IPPROTO_TCP) && canFindTestSocket(unix.SOCK_DGRAM, unix.IPPROTO_UDP)
})

func canFindTestSocket(socketType, protocol int) bool {
	fd, err := unix.Socket(unix.AF_INET, socketType|unix.SOCK_CLOEXEC, protocol)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	loopback := [4]byte{127, 0, 0, 1}
	if unix.Bind(fd, &unix.SockaddrInet4{Addr: loopback}) != nil || protocol == unix.IPPROTO_TCP && unix.Listen(fd, 0) != nil {
		return false
	}
	name, err := unix.Getsockname(fd)
	if err != nil {
		return false
	}
	receivers, _ := querySocketDiag(protocol, netip.AddrPortFrom(netip.AddrFrom4(loopback), uint16(name.(*unix.SockaddrInet4).Port)), 0)
	return len(receivers) == 1
}

// querySocketDiag runs the kernel's own lookup, in constant time.
func querySocketDiag(protocol int, destination netip.AddrPort, sourcePort uint16) ([]Receiver, error) {
	// Offsets in struct inet_diag_req_v2, then in struct inet_diag_msg.
	const (
		firstPort, secondPort, firstAddr, secondAddr, cookie, requestSize = 8, 10, 12, 28, 48, 56
		peerPort, inode, responseSize                                     = 6, 68, 72
	)
	request := make([]byte, requestSize)
	request[0], request[1] = getFamily(destination.Addr()), byte(protocol)
	binary.NativeEndian.PutUint64(request[cookie:], ^uint64(0)) // INET_DIAG_NOCOOKIE
	copy(request[firstAddr:], destination.Addr().AsSlice())
	copy(request[secondAddr:], destination.Addr().AsSlice())
	if protocol == unix.IPPROTO_TCP {
		binary.BigEndian.PutUint16(request[firstPort:], destination.Port())
	} else { // udp_diag takes the two ends in the opposite order
		binary.BigEndian.PutUint16(request[firstPort:], sourcePort)
		binary.BigEndian.PutUint16(request[secondPort:], destination.Port())
	}
	response, err := queryNetlink(unix.NETLINK_SOCK_DIAG, unix.SOCK_DIAG_BY_FAMILY, request)
	switch {
	case errors.Is(err, unix.ENOENT):
		return nil, nil
	case err != nil:
		return nil, err
	case len(response) < responseSize:
		return nil, unix.EBADMSG
	}
	return []Receiver{{uint64(binary.NativeEndian.Uint32(response[inode:])), binary.BigEndian.Uint16(response[peerPort:])}}, nil
}

// scanProcNet returns every socket that matches, since it cannot tell which one the kernel would select.
func scanProcNet(protocol int, destination netip.AddrPort, sourcePort uint16) (receivers []Receiver, err error) {
	const localField, remoteField, stateField, inodeField, listenState = 1, 2, 3, 9, "0A"
	path := "/proc/net/udp"
	if protocol == unix.IPPROTO_TCP {
		path = "/proc/net/tcp"
	}
	ipv4Table, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	ipv6Table, _ := os.ReadFile(path + "6") // absent without IPv6
	for line := range strings.Lines(string(ipv4Table) + string(ipv6Table)) {
		fields := strings.Fields(line)
		if len(fields) <= inodeField || protocol == unix.IPPROTO_TCP && fields[stateField] != listenState {
			continue
		}
		local, peerPort := parseProcAddress(fields[localField]), parseProcAddress(fields[remoteField]).Port()
		matchesAddr := local.Addr() == destination.Addr() || local.Addr().IsUnspecified() && (local.Addr().Is6() || destination.Addr().Is4())
		if matchesAddr && local.Port() == destination.Port() && (peerPort == 0 || peerPort == sourcePort) {
			inode, _ := strconv.ParseUint(fields[inodeField], 10, 64)
			receivers = append(receivers, Receiver{inode, peerPort})
		}
	}
	return receivers, nil
}

// parseProcAddress parses "0100007F:1F90": the address in little-endian 32-bit words, and the port.
func parseProcAddress(text string) netip.AddrPort {
	addrText, portText, _ := strings.Cut(text, ":")
	bytes, _ := hex.DecodeString(addrText)
	for word := range slices.Chunk(bytes, 4) {
		slices.Reverse(word)
	}
	addr, _ := netip.AddrFromSlice(bytes)
	port, _ := strconv.ParseUint(portText, 16, 16)
	return netip.AddrPortFrom(addr.Unmap(), uint16(port))
}
