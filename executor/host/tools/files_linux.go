package tools

import (
	"errors"
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/executord/executord/sandbox"
)

// searchOnlyFlags opens an intermediate directory of a path without requiring read permission on it.
const searchOnlyFlags = unix.O_PATH | unix.O_DIRECTORY

// isProcFS detects procfs at any mount point, such as a container's /host/proc.
func isProcFS(fd int) bool {
	var stat unix.Statfs_t
	return unix.Fstatfs(fd, &stat) == nil && stat.Type == unix.PROC_SUPER_MAGIC
}

// runUnprivileged runs fn on a thread with a sandboxed child's file permissions: no capabilities and, if user
// is not nil, that user and its groups. Otherwise a daemon that runs as root would bypass file modes for a
// session, and create files that the session's children cannot modify.
func runUnprivileged(user *sandbox.User, fn func() error) error {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var originalCaps [2]unix.CapUserData
	if err := unix.Capget(&header, &originalCaps[0]); err != nil {
		return fmt.Errorf("read the daemon's capabilities: %w", err)
	}
	if originalCaps[0].Effective|originalCaps[1].Effective == 0 {
		return fn()
	}
	groups, err := unix.Getgroups()
	if err != nil {
		return fmt.Errorf("read the daemon's groups: %w", err)
	}
	runtime.LockOSThread()
	defer func() {
		err := unix.Capset(&header, &originalCaps[0])
		if user != nil {
			err = errors.Join(err, setThreadUser(os.Geteuid(), os.Getegid(), groups), unix.Capset(&header, &originalCaps[0]))
		}
		if err == nil { // otherwise the thread stays locked and exits with this goroutine
			runtime.UnlockOSThread()
		}
	}()
	if user != nil {
		err = setThreadUser(user.UID, user.GID, user.Groups)
	}
	droppedCaps := originalCaps
	droppedCaps[0].Effective, droppedCaps[1].Effective = 0, 0
	if err = errors.Join(err, unix.Capset(&header, &droppedCaps[0])); err != nil {
		return fmt.Errorf("drop to the session's file permissions: %w", err)
	}
	return fn()
}

// setThreadUser changes only the calling thread: unlike those in package syscall, these are raw system calls.
func setThreadUser(uid, gid int, groups []int) error {
	return errors.Join(unix.Setgroups(groups), unix.Setfsgid(gid), unix.Setfsuid(uid))
}
