package mcpbridge

import (
	"os"

	"golang.org/x/sys/unix"
)

// resizePipe sets the pipe's capacity to size. Errors are ignored: they only reduce throughput.
func resizePipe(pipe *os.File, size int) {
	withFD(pipe, func(fd uintptr) { _, _ = unix.FcntlInt(fd, unix.F_SETPIPE_SZ, size) })
}

// countUnreadBytes returns the number of bytes buffered in pipe, or 0 on error.
func countUnreadBytes(pipe *os.File) (n int) {
	withFD(pipe, func(fd uintptr) { n, _ = unix.IoctlGetInt(int(fd), unix.TIOCINQ) })
	return n
}

func withFD(file *os.File, fn func(fd uintptr)) {
	if raw, err := file.SyscallConn(); err == nil {
		_ = raw.Control(fn) // fails only once the file is closed
	}
}
