package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

var sessionControllers = []string{"cpu", "memory", "pids"}

// findDelegatedCgroup returns this process's cgroup if its manager has delegated it, and no unrelated
// process is in it. Write access is not enough: root can write every cgroup.
func findDelegatedCgroup() (string, error) {
	dir, err := findOwnCgroup()
	if err != nil {
		return "", err
	}
	if err := checkControllers(dir, sessionControllers); err != nil {
		return "", err
	}
	if !isDelegated(dir) || unix.Access(dir, unix.W_OK) != nil {
		return "", fmt.Errorf("%s is not delegated to this process", dir)
	}
	if pids := strings.Fields(readKernelFile(dir + "/cgroup.procs")); slices.ContainsFunc(pids, isUnrelatedProcess) {
		return "", fmt.Errorf("%s is shared with other processes", dir)
	}
	return dir, nil
}

// isDelegated reports whether dir has systemd's delegation attribute, or is the top of a subtree that was given to this user.
func isDelegated(dir string) bool {
	for _, name := range []string{"user.delegate", "trusted.delegate"} {
		var value [1]byte
		if _, err := unix.Getxattr(dir, name, value[:]); err == nil && value[0] == '1' {
			return true
		}
	}
	var own, parent unix.Stat_t
	uid := uint32(os.Geteuid())
	return uid != 0 && unix.Stat(dir, &own) == nil && unix.Stat(filepath.Dir(dir), &parent) == nil && own.Uid == uid && parent.Uid != uid
}

// prepareDelegatedCgroup moves the daemon to its leaf, and makes that leaf the root of the threaded cgroups.
func prepareDelegatedCgroup(dir string) error {
	if err := enableControllers(dir, sessionControllers); err != nil {
		return err
	}
	return writeCgroupFile(filepath.Join(dir, daemonCgroupName), "cgroup.subtree_control", "+cpu +pids")
}

// sessionCgroup is the cgroup of a Group.
//
// By default it is a threaded cgroup below the daemon's. A child joins that without the kernel's global
// migration lock, which waits several milliseconds for an RCU grace period; CLONE_INTO_CGROUP would avoid
// the lock too, but systemd's RestrictNamespaces denies clone3. The memory controller needs a domain cgroup.
type sessionCgroup struct {
	dir      string
	isDomain bool

	// The event counts at the last readNewViolations.
	oomCount          int64
	refusedForkCounts map[string]int64 // by file
}

// sharedLeafName is the member cgroup of a domain cgroup's children that have no limits of their own.
const sharedLeafName = "shared"

func newSessionCgroup(delegatedDir string, limits SessionLimits, isDomain bool) (*sessionCgroup, error) {
	parent := delegatedDir
	if !isDomain {
		parent = filepath.Join(delegatedDir, daemonCgroupName)
	}
	dir, err := os.MkdirTemp(parent, "session-")
	if err != nil {
		return nil, err
	}
	c := &sessionCgroup{dir: dir, isDomain: isDomain}
	if isDomain {
		// The controllers are enabled while the leaf is empty, so that no process has to be migrated later.
		err = errors.Join(writeCgroupFile(dir, "cgroup.subtree_control", "+memory +pids"), os.Mkdir(filepath.Join(dir, sharedLeafName), 0o755))
	} else {
		err = writeCgroupFile(dir, "cgroup.type", "threaded")
	}
	if err = errors.Join(err, os.Chmod(dir, 0o755), c.setLimits(limits)); err != nil { // runtimes read their limits
		c.remove()
		return nil, err
	}
	return c, nil
}

// getJoinPath returns the file to which a single-threaded child writes "0" to join the cgroup.
func (c *sessionCgroup) getJoinPath() string {
	if c.isDomain {
		return filepath.Join(c.dir, sharedLeafName, "cgroup.procs")
	}
	return filepath.Join(c.dir, "cgroup.threads")
}

func (c *sessionCgroup) setLimits(limits SessionLimits) error {
	const periodMicroseconds, maxPids = 100_000, 1 << 22
	formatLimit := func(value int64) string {
		if value == 0 {
			return "max"
		}
		return strconv.FormatInt(value, 10)
	}
	err := writeCgroupFile(c.dir, "pids.max", formatLimit(min(int64(limits.Processes), maxPids)))
	cpuErr := writeCgroupFile(c.dir, "cpu.max", fmt.Sprint(formatLimit(int64(limits.CPU*periodMicroseconds)), " ", periodMicroseconds))
	if limits.CPU != 0 { // a kernel without CPU bandwidth control has no such file
		err = errors.Join(err, cpuErr)
	}
	if !c.isDomain {
		return err
	}
	maxSwap := "max"
	if limits.Memory != 0 {
		maxSwap = "0"
	}
	if swapErr := writeCgroupFile(c.dir, "memory.swap.max", maxSwap); !errors.Is(swapErr, fs.ErrNotExist) {
		err = errors.Join(err, swapErr)
	}
	return errors.Join(err, writeCgroupFile(c.dir, "memory.max", formatLimit(limits.Memory)))
}

func (c *sessionCgroup) countTasks() int64 {
	return parseNumber(readKernelFile(c.dir + "/pids.current"))
}

// readNewViolations returns the limits of this cgroup itself that were reached since the last call.
func (c *sessionCgroup) readNewViolations(limits SessionLimits) (violations []Violation) {
	if c.hasNewRefusedFork(int64(limits.Processes)) {
		violations = append(violations, Violation{Limit: LimitProcesses, Value: int64(limits.Processes)})
	}
	if !c.isDomain || limits.Memory == 0 {
		return violations
	}
	if count := findCounter(readKernelFile(c.dir+"/memory.events.local"), "oom "); count > c.oomCount {
		c.oomCount = count
		violations = append(violations, Violation{Limit: LimitMemory, Value: limits.Memory})
	}
	return violations
}

// hasNewRefusedFork reports whether the session's limit of maxTasks has failed a fork since the last call.
func (c *sessionCgroup) hasNewRefusedFork(maxTasks int64) (hasNew bool) {
	paths := []string{c.dir + "/pids.events.local"}
	if unix.Access(paths[0], unix.F_OK) != nil { // an older kernel counts in the cgroup of the task that forked
		paths = []string{c.dir + "/pids.events"}
		entries, _ := os.ReadDir(c.dir) // empty once the cgroup has been removed
		for _, entry := range entries {
			if entry.IsDir() {
				paths = append(paths, filepath.Join(c.dir, entry.Name(), "pids.events"))
			}
		}
	}
	counts := map[string]int64{}
	for _, path := range paths {
		counts[path] = findCounter(readKernelFile(path), "max ")
		if counts[path] > c.refusedForkCounts[path] {
			// A server's own lower limit is the cause, unless the session is at its limit too.
			hasNew = hasNew || minWithFiles(maxTasks, filepath.Dir(path)+"/pids.max") == maxTasks || c.countTasks() >= maxTasks
		}
	}
	c.refusedForkCounts = counts
	return hasNew
}

// remove deletes the cgroup. It can only be busy if a shim was killed.
func (c *sessionCgroup) remove() {
	_ = unix.Rmdir(filepath.Join(c.dir, sharedLeafName))
	_ = unix.Rmdir(c.dir)
}
