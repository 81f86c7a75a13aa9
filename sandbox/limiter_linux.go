package sandbox

import (
	"context"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// checkInterval is the period of the checks while a child runs. An idle check reads a few counters.
	checkInterval       = 250 * time.Millisecond
	maxDefaultProcesses = 8192
)

// Limiter enforces SessionLimits on each of its groups, and keeps a reserve free on the state disk. It uses
// cgroups if one is delegated to this process, and otherwise rlimits and measurement. It is safe for concurrent use.
type Limiter struct {
	cgroup, noCgroupReason string
	defaultProcesses       int
	disk                   *stateDisk
	limits                 atomic.Pointer[SessionLimits]
	nextCPUIndex           atomic.Int64 // spreads the groups' CPU sets

	cancel   context.CancelFunc
	monitors sync.WaitGroup
	wakeups  [2]chan struct{} // one per monitor; signalled when a child starts

	mu     sync.Mutex
	groups map[*Group]bool
}

// InspectLimits returns the Report that a Limiter of this process would have. It modifies nothing.
func InspectLimits(stateDir string, limits SessionLimits) (LimitsReport, error) {
	l := newIdleLimiter(stateDir)
	err := l.SetLimits(limits)
	return l.Report(), err
}

func newIdleLimiter(stateDir string) *Limiter {
	l := &Limiter{disk: newStateDisk(stateDir), defaultProcesses: computeDefaultProcesses(), groups: map[*Group]bool{}}
	l.limits.Store(&SessionLimits{Processes: l.defaultProcesses})
	var err error
	if l.cgroup, err = findDelegatedCgroup(); err != nil {
		l.noCgroupReason = err.Error()
	}
	return l
}

// NewLimiter returns a Limiter with the default limits, for the disk that contains stateDir. The caller must close it.
func NewLimiter(stateDir string) *Limiter {
	l := newIdleLimiter(stateDir)
	if l.cgroup != "" {
		if err := prepareDelegatedCgroup(l.cgroup); err != nil {
			l.cgroup, l.noCgroupReason = "", err.Error()
		}
	}
	l.startMonitors()
	return l
}

func (l *Limiter) startMonitors() {
	l.disk.adjustBallast()
	ctx, cancel := context.WithCancel(context.Background())
	l.cancel = cancel
	// Two goroutines, so that a long directory walk does not delay the process checks.
	for i, check := range []func(context.Context, []*Group){new(processMonitor).check, newDiskMonitor(l.disk).check} {
		l.wakeups[i] = make(chan struct{}, 1)
		l.monitors.Go(func() { l.runMonitor(ctx, l.wakeups[i], check) })
	}
}

// runMonitor calls check every checkInterval, from the start of a child until no child runs.
func (l *Limiter) runMonitor(ctx context.Context, wakeup <-chan struct{}, check func(context.Context, []*Group)) {
	for isActive := false; ; {
		if !isActive {
			select {
			case <-ctx.Done():
				return
			case <-wakeup:
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(checkInterval):
		}
		groups := l.listGroups()
		isActive = slices.ContainsFunc(groups, (*Group).hasTrees)
		check(ctx, groups)
	}
}

func (l *Limiter) wakeMonitors() {
	for _, wakeup := range l.wakeups {
		select {
		case wakeup <- struct{}{}:
		default:
		}
	}
}

func (l *Limiter) listGroups() []*Group {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Keys(l.groups))
}

// SetLimits applies limits to every group, including those that have running children.
func (l *Limiter) SetLimits(limits SessionLimits) error {
	if limits.Processes == 0 {
		limits.Processes = l.defaultProcesses
	}
	if previous := l.limits.Swap(&limits); *previous != limits {
		for _, group := range l.listGroups() {
			group.updateCgroup()
		}
	}
	return nil
}

// Report returns the current limits and the mechanism that enforces them.
func (l *Limiter) Report() LimitsReport {
	return LimitsReport{Limits: *l.limits.Load(), DiskReserve: l.disk.reserve, Cgroup: l.cgroup, Reason: l.noCgroupReason}
}

// Close stops the monitors. Every Group must have been closed.
func (l *Limiter) Close() {
	l.cancel()
	l.monitors.Wait()
	l.disk.close()
}

// getUserTaskCapacity returns how many threads the kernel lets this user have.
var getUserTaskCapacity = sync.OnceValue(func() int64 {
	capacity := int64(math.MaxInt32)
	var rlimit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NPROC, &rlimit) == nil {
		capacity = int64(min(rlimit.Cur, math.MaxInt32))
	}
	return minWithFiles(capacity, "/proc/sys/kernel/pid_max", "/proc/sys/kernel/threads-max")
})

// computeDefaultProcesses leaves at least a quarter of the available threads to the daemon and the other sessions.
func computeDefaultProcesses() int {
	capacity := getUserTaskCapacity()
	if dir, err := findOwnCgroup(); err == nil {
		capacity = minWithFiles(capacity, dir+"/pids.max")
	}
	return int(min(maxDefaultProcesses, capacity*3/4))
}

// minWithFiles returns the minimum of value and the positive numbers that the files contain.
func minWithFiles(value int64, paths ...string) int64 {
	for _, path := range paths {
		if number := parseNumber(readKernelFile(path)); number > 0 {
			value = min(value, number)
		}
	}
	return value
}
