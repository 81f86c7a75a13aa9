package netscope

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/executord/executord/test/support/assert"
)

// Classify is a pure function: no address in this table is contacted.
func TestClassify(t *testing.T) {
	for expected, addresses := range map[Scope]string{
		Host: "127.0.0.1 127.255.0.9 0.0.0.0 ::1 :: ::ffff:127.0.0.1 ::ffff:0.0.0.0",
		Restricted: `169.254.169.254 ::ffff:169.254.169.254 64:ff9b::a9fe:a9fe 64:ff9b:1::a9fe:a9fe 2002:a9fe:a9fe::1 ::a9fe:a9fe
			64:ff9b::7f00:1 2002:7f00:1:: fe80::1 fe80::1%eth0 224.0.0.251 ff02::1 255.255.255.255 0.1.2.3
			100.100.100.200 168.63.129.16 192.0.0.192 fd00:ec2::254 fd20:ce::254 fd00:c1::a9fe:a9fe fd00:42::42`,
		Private: `10.0.0.1 172.16.0.1 172.31.255.255 192.168.1.1 100.64.0.1 100.100.100.201 198.18.0.1 203.0.113.7 240.0.0.1
			fd00::1 fec0::1 2001:db8::1 ::ffff:10.0.0.1 64:ff9b::a00:1 2002:c0a8:101::1`,
		Public: "11.0.0.1 172.32.0.1 100.128.0.1 168.63.129.17 223.255.255.255 2600::1 ::ffff:11.0.0.1 64:ff9b::b00:1 2002:b00:1::1",
	} {
		for address := range strings.FieldsSeq(addresses) {
			assert.Equal(t, Classify(netip.MustParseAddr(address)), expected, address)
		}
	}
	assert.Equal(t, Classify(netip.Addr{}), Restricted)
}
