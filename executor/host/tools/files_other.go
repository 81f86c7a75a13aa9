//go:build !linux

package tools

import (
	"golang.org/x/sys/unix"

	"github.com/executord/executord/sandbox"
)

const searchOnlyFlags = unix.O_RDONLY | unix.O_DIRECTORY

func isProcFS(int) bool { return false }

// runUnprivileged calls fn directly: on this platform children run as the daemon's user.
func runUnprivileged(_ *sandbox.User, fn func() error) error { return fn() }
