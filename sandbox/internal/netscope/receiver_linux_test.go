package netscope

import (
	"net"
	"net/netip"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/executord/executord/test/support/assert"
)

func getInode(t *testing.T, conn syscall.Conn) uint64 {
	var stat unix.Stat_t
	assert.NoError(t, assert.Must(conn.SyscallConn()).Control(func(fd uintptr) { assert.NoError(t, unix.Fstat(int(fd), &stat)) }))
	return stat.Ino
}

func TestBothLookupsFindTheReceivingSocket(t *testing.T) {
	lookups := map[string]func(int, netip.AddrPort, uint16) ([]Receiver, error){"default": FindReceivers, "proc": scanProcNet}
	for name, lookup := range lookups {
		listener := assert.Must(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 9)}))
		address := listener.Addr().(*net.TCPAddr).AddrPort()
		assert.Equal(t, assert.Must(lookup(unix.IPPROTO_TCP, address, 0)), []Receiver{{Inode: getInode(t, listener)}}, name)
		assert.NoError(t, listener.Close())
		assert.Equal(t, assert.Must(lookup(unix.IPPROTO_TCP, address, 0)), nil, name)

		server := assert.Must(net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)}))
		serverAddress := server.LocalAddr().(*net.UDPAddr).AddrPort()
		client := assert.Must(net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(serverAddress)))
		clientAddress := client.LocalAddr().(*net.UDPAddr).AddrPort()
		assert.Equal(t, assert.Must(lookup(unix.IPPROTO_UDP, serverAddress, 1)), []Receiver{{Inode: getInode(t, server)}}, name)
		assert.Equal(t, assert.Must(lookup(unix.IPPROTO_UDP, clientAddress, serverAddress.Port())),
			[]Receiver{{getInode(t, client), serverAddress.Port()}}, name)
		assert.Equal(t, assert.Must(lookup(unix.IPPROTO_UDP, clientAddress, 1)), nil, name)
		assert.NoError(t, server.Close(), client.Close())
	}
}

// Lookup reads the routing table, and sends no packet.
func TestLookupRecognisesInterfaceAddresses(t *testing.T) {
	for _, interfaceAddr := range assert.Must(net.InterfaceAddrs()) {
		if addr := netip.MustParsePrefix(interfaceAddr.String()).Addr(); Classify(addr) != Restricted {
			assert.Equal(t, Lookup(addr), Host, addr.String())
		}
	}
	assert.Equal(t, Lookup(netip.MustParseAddr("203.0.113.7")), Private)
}
