package netscope

import (
	"encoding/binary"

	"golang.org/x/sys/unix"
)

// queryNetlink sends one request, and returns the payload of its one response. An error response is
// returned as its errno.
func queryNetlink(protocol int, messageType uint16, payload []byte) ([]byte, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, protocol)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	message := make([]byte, unix.SizeofNlMsghdr, 512)
	binary.NativeEndian.PutUint32(message, uint32(unix.SizeofNlMsghdr+len(payload)))
	binary.NativeEndian.PutUint16(message[4:], messageType)
	binary.NativeEndian.PutUint16(message[6:], unix.NLM_F_REQUEST)
	if _, err := unix.Write(fd, append(message, payload...)); err != nil {
		return nil, err
	}
	response := message[:cap(message)] // a longer response is truncated, which loses only attributes
	n, err := unix.Read(fd, response)
	switch {
	case err != nil:
		return nil, err
	case n < unix.SizeofNlMsghdr+unix.SizeofRtMsg:
		return nil, unix.EBADMSG
	case binary.NativeEndian.Uint16(response[4:]) == unix.NLMSG_ERROR:
		return nil, unix.Errno(-int32(binary.NativeEndian.Uint32(response[unix.SizeofNlMsghdr:])))
	}
	return response[unix.SizeofNlMsghdr:n], nil
}
