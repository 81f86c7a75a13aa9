package seccomp

import "golang.org/x/sys/unix"

const auditArch = unix.AUDIT_ARCH_X86_64

// OpenFlagsIndex maps each system call that opens a file to the index of its flags argument.
var OpenFlagsIndex = map[uint32]uint32{unix.SYS_OPEN: 1, unix.SYS_OPENAT: 2}
