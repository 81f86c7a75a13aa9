package sandbox

import (
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// isRootOnly reports whether path is in a system directory and its mode, or an ancestor's, denies other users.
// A grant that names such a file or directory overrides its mode.
func (r PathAccess) isRootOnly(path string) bool {
	if !r.hidesRootOnly || !isWithinAny(path, systemPaths) || slices.Contains(r.explicit, path) {
		return false
	}
	isDenied := lacksModeBits(path, unix.S_IROTH)
	for dir := filepath.Dir(path); dir != "/"; dir = filepath.Dir(dir) {
		deniesOthers := unsearchableDirs.contains(dir)
		if slices.Contains(r.explicit, dir) {
			return isDenied && !deniesOthers
		}
		isDenied = isDenied || deniesOthers
	}
	return isDenied
}

func lacksModeBits(path string, bits uint32) bool {
	var stat unix.Stat_t
	return unix.Lstat(path, &stat) == nil && uint32(stat.Mode)&bits == 0 //nolint:unconvert // Mode is 16 bits on macOS
}

// unsearchableDirs saves an lstat of every ancestor for each file. A change of a directory's mode applies after dirModeCacheTTL.
var unsearchableDirs dirModeCache

const (
	dirModeCacheTTL     = 100 * time.Millisecond
	maxDirModeCacheSize = 4096
)

type dirModeCache struct {
	mu             sync.Mutex
	isUnsearchable map[string]bool
	expiresAt      time.Time
}

func (c *dirModeCache) contains(dir string) bool {
	c.mu.Lock()
	if now := time.Now(); now.After(c.expiresAt) || len(c.isUnsearchable) >= maxDirModeCacheSize {
		c.isUnsearchable, c.expiresAt = map[string]bool{}, now.Add(dirModeCacheTTL)
	}
	entries := c.isUnsearchable
	isUnsearchable, isCached := entries[dir]
	c.mu.Unlock()
	if !isCached {
		isUnsearchable = lacksModeBits(dir, unix.S_IXOTH)
		c.mu.Lock()
		entries[dir] = isUnsearchable
		c.mu.Unlock()
	}
	return isUnsearchable
}
