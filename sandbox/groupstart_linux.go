package sandbox

import (
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/executord/executord/sandbox/internal/shim"
)

// getChildOOMScore returns the children's oom_score_adj: 500 above the daemon's, which is worth half of all memory.
var getChildOOMScore = sync.OnceValue(func() string {
	return strconv.FormatInt(min(1000, parseNumber(readKernelFile("/proc/self/oom_score_adj"))+500), 10)
})

// planGroupLimits adds the shim's steps for the limits that the child inherits from it. They precede every
// other step, since the shim cannot write its /proc files once it is not dumpable.
func (l *launch) planGroupLimits() error {
	g, p := l.spec.Group, l.plan
	if g == nil {
		return nil
	}
	g.addDirs(l.policy.Private)
	tree := &groupTree{program: filepath.Base(l.spec.Path), shimPid: l.shimConn.shimPid, kill: l.shimConn.closeWrite, startedAt: time.Now()}
	g.addTree(tree)
	// First in the list, so that it runs last, after Exit.OutOfMemory has been set.
	l.cleanups = append([]func(*Exit){func(exit *Exit) { g.removeTree(tree, exit) }}, l.cleanups...)

	p.setPurpose("raise the child's OOM score")
	score := getChildOOMScore()
	fd := p.addCallWithResult(unix.SYS_OPENAT, atCwd, p.addString("/proc/self/oom_score_adj"), intArg(unix.O_WRONLY|unix.O_CLOEXEC))
	open := &p.Steps[len(p.Steps)-1]
	open.IgnoredErrno, open.SkipCount = shim.AnyError, 2
	p.addCall(unix.SYS_WRITE, fd, p.addString(score), intArg(len(score))).IgnoredErrno = shim.AnyError
	p.addCall(unix.SYS_CLOSE, fd)
	if g.getCompleteCgroup() != nil {
		return nil
	}

	limits := g.getLimits()
	// A backstop for a tree that forks faster than it is measured. Where the kernel counts all of the user's
	// threads, it only keeps some for the daemon. Since Linux 5.14 it counts per user namespace.
	maxThreads := getUserTaskCapacity() * 7 / 8
	if l.tier == TierUID || l.tier == TierNamespaces && l.abi >= 2 {
		const minBackstop = 64 // the shim's own threads count too
		maxThreads = min(maxThreads, max(minBackstop, 2*int64(limits.Processes)))
	}
	p.setPurpose("limit the child's processes")
	rlimit := unix.Rlimit{Cur: uint64(maxThreads), Max: uint64(maxThreads)}
	p.addCall(unix.SYS_PRLIMIT64, zeroArg, intArg(unix.RLIMIT_NPROC), addStruct(p, rlimit)).IgnoredErrno = shim.AnyError
	if limits.CPU != 0 {
		p.setPurpose("apply limits.session.cpu")
		cpus := g.selectCPUs()
		p.addCall(unix.SYS_SCHED_SETAFFINITY, zeroArg, intArg(len(shim.Bytes(&cpus))), addStruct(p, cpus))
	}
	return nil
}
