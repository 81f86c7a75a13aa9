package supervisor

import (
	"errors"
	"runtime"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

var capabilityHeader = unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}

// credentials are the daemon's own, which runAsChild restores.
type credentials struct {
	user         User
	capabilities [2]unix.CapUserData
}

var getDaemonCredentials = sync.OnceValues(func() (c credentials, err error) {
	header := capabilityHeader
	c.user.UID, c.user.GID = unix.Geteuid(), unix.Getegid()
	c.user.Groups, err = unix.Getgroups()
	return c, errors.Join(err, unix.Capget(&header, &c.capabilities[0]))
})

// runAsChild calls f on a thread that has no more rights than the child, so that the kernel applies file modes
// and privilege checks as it would to the child. The thread keeps only CAP_SYS_PTRACE, to read the child.
// After an error the calling goroutine must exit: its thread stays locked, and is discarded with it.
func runAsChild(user *User, f func()) error {
	daemon, err := getDaemonCredentials()
	if err != nil {
		return err
	}
	if user == nil && daemon.capabilities[0].Effective|daemon.capabilities[1].Effective == 0 {
		f()
		return nil
	}
	runtime.LockOSThread()
	if unix.Gettid() == unix.Getpid() {
		// Other processes see the main thread's credentials as the daemon's, so keep it occupied and use another.
		defer runtime.UnlockOSThread()
		done := make(chan error)
		go func() { done <- runAsChild(user, f) }()
		return <-done
	}
	reduced := daemon.capabilities
	reduced[0].Effective &= 1 << unix.CAP_SYS_PTRACE
	reduced[1].Effective = 0
	if err := errors.Join(setThreadUser(user), setThreadCapabilities(reduced)); err != nil {
		return err
	}
	f()
	err = setThreadCapabilities(daemon.capabilities)
	if user != nil {
		err = errors.Join(err, setThreadUser(&daemon.user), setThreadCapabilities(daemon.capabilities))
	}
	if err == nil {
		runtime.UnlockOSThread()
	}
	return err
}

func setThreadCapabilities(capabilities [2]unix.CapUserData) error {
	header := capabilityHeader
	return unix.Capset(&header, &capabilities[0])
}

// setThreadUser sets the effective ids of the calling thread only, which the wrappers in unix do not.
// The real uid stays, or the child could signal the daemon.
func setThreadUser(user *User) error {
	if user == nil {
		return nil
	}
	const unchanged = ^uintptr(0)
	groups := make([]uint32, len(user.Groups))
	for i, gid := range user.Groups {
		groups[i] = uint32(gid)
	}
	_, _, errno := unix.RawSyscall(unix.SYS_SETGROUPS, uintptr(len(groups)), uintptr(unsafe.Pointer(unsafe.SliceData(groups))), 0)
	if errno == 0 {
		_, _, errno = unix.RawSyscall(unix.SYS_SETRESGID, unchanged, uintptr(user.GID), unchanged)
	}
	if errno == 0 {
		_, _, errno = unix.RawSyscall(unix.SYS_SETRESUID, unchanged, uintptr(user.UID), unchanged)
	}
	return toError(errno)
}

func toError(errno unix.Errno) error {
	if errno == 0 {
		return nil
	}
	return errno
}
