package supervisor

import (
	"bytes"
	"unsafe"

	"golang.org/x/sys/unix"
)

// pageSize is the smallest page size of the supported architectures. A read within one page is all or nothing.
const pageSize = 4096

// readMemory fills buffer from the child's memory at address.
func (r *request) readMemory(address uint64, buffer []byte) error {
	if err := r.transferMemory(address, buffer, unix.ProcessVMReadv, unix.Pread); err != nil {
		return err
	}
	return r.checkPending()
}

func (r *request) writeMemory(address uint64, data []byte) error {
	if err := r.checkPending(); err != nil {
		return err
	}
	return r.transferMemory(address, data, unix.ProcessVMWritev, unix.Pwrite)
}

// transferMemory uses /proc/TID/mem for a child with its own uid: process_vm_readv checks the caller's real
// uid, while the file checks the effective one, which runAsChild has set.
func (r *request) transferMemory(address uint64, buffer []byte,
	transferDirect func(int, []unix.Iovec, []unix.RemoteIovec, uint) (int, error),
	transferFile func(int, []byte, int64) (int, error),
) (err error) {
	if len(buffer) == 0 {
		return nil
	}
	var n int
	if r.config.User == nil {
		local := []unix.Iovec{{Base: &buffer[0], Len: uint64(len(buffer))}}
		n, err = transferDirect(r.tid, local, []unix.RemoteIovec{{Base: uintptr(address), Len: len(buffer)}}, 0)
	} else {
		var fd int
		if fd, err = unix.Open(r.procPath("mem"), unix.O_RDWR|unix.O_CLOEXEC, 0); err == nil {
			n, _ = transferFile(fd, buffer, int64(address))
			unix.Close(fd)
		}
	}
	if err == nil && n != len(buffer) {
		return unix.EFAULT
	}
	return err
}

// readBytes reads size bytes, and fails with tooLarge if size exceeds limit.
func (r *request) readBytes(address, size, limit uint64, tooLarge unix.Errno) ([]byte, error) {
	if size > limit {
		return nil, tooLarge
	}
	buffer := make([]byte, size)
	return buffer, r.readMemory(address, buffer)
}

// readStruct reads a value that contains no Go pointers.
func readStruct[T any](r *request, address uint64) (value T, err error) {
	err = r.readMemory(address, unsafe.Slice((*byte)(unsafe.Pointer(&value)), unsafe.Sizeof(value)))
	return value, err
}

// readString reads a null-terminated string of less than PATH_MAX bytes.
func (r *request) readString(address uint64) (string, error) {
	const chunkSize = 256 // enough for most paths
	var text []byte
	for len(text) < unix.PathMax {
		start := len(text)
		text = append(text, make([]byte, min(chunkSize, pageSize-(address+uint64(start))%pageSize))...)
		if err := r.readMemory(address+uint64(start), text[start:]); err != nil {
			return "", err
		}
		if end := bytes.IndexByte(text[start:], 0); end >= 0 {
			return string(text[:start+end]), nil
		}
	}
	return "", unix.ENAMETOOLONG
}
