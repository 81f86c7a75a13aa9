package sandbox

import (
	"context"
	"math"
	"runtime"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

const (
	maxScanDelay = 2 * time.Second
	niceStep     = 3
	maxNice      = 19
)

// processMonitor enforces the process, memory and CPU limits that no cgroup does.
type processMonitor struct {
	schedule     measurementSchedule
	lastScanAt   time.Time
	wasContended bool
}

func (m *processMonitor) check(_ context.Context, groups []*Group) {
	var measured []*Group
	var limits SessionLimits
	for _, g := range groups {
		if !g.hasTrees() {
			continue
		}
		g.pollCgroup()
		limits = g.getLimits()
		if cgroup := g.getCompleteCgroup(); cgroup == nil || limits.Memory != 0 && !cgroup.isDomain {
			measured = append(measured, g)
		}
	}
	if len(measured) == 0 {
		return
	}
	// The machine's totals show whether any session can be over its limit or its share.
	runnableCount, threadCount, hasCounts := readTaskCounts()
	isContended := len(measured) > 1 && runnableCount-1 > int64(runtime.NumCPU()) // this thread is one of them
	needsBalancing := isContended && m.wasContended
	m.wasContended = isContended
	needsScan := needsBalancing || !hasCounts || threadCount > int64(limits.Processes) || limits.Memory != 0 || limits.CPU != 0
	startedAt := time.Now()
	if !needsScan || !m.schedule.isDue(false) {
		return
	}
	table, elapsed := scanProcesses(), startedAt.Sub(m.lastScanAt)
	usages := make([]cpuUsage, len(measured))
	for i, g := range measured {
		g.enforceMeasuredLimits(table)
		usages[i] = g.measureCPU(table, elapsed)
		// A child can widen its own CPU set, and one that started before a reload has the previous set.
		if limits.CPU != 0 && g.getCompleteCgroup() == nil && usages[i].cores > 1.1*math.Ceil(limits.CPU) {
			cpus := g.selectCPUs()
			table.forEachThread(usages[i].busyTrees, func(tid int) { _ = unix.SchedSetaffinity(tid, &cpus) })
		}
	}
	if needsBalancing && elapsed < 2*maxScanDelay {
		table.forEachThread(selectUnfairTrees(usages), lowerPriority)
	}
	m.lastScanAt = startedAt
	m.schedule.recordMeasurement(startedAt, maxScanDelay)
}

// enforceMeasuredLimits kills the largest trees until the group is within its process and memory limits.
func (g *Group) enforceMeasuredLimits(table processTable) {
	limits := g.getLimits()
	killLargestTrees := func(violation Violation, measure func(processUsage) int64) {
		for {
			largest, total := findLargestTree(g.listTrees(), table, measure)
			if total <= violation.Value {
				return
			}
			g.recordViolation(violation, largest)
		}
	}
	killLargestTrees(Violation{Limit: LimitProcesses, Value: int64(limits.Processes)}, countThreads)
	// The resident size counts a shared page once per process, so it only shows that the proportional size must be read.
	if _, resident := findLargestTree(g.listTrees(), table, getResidentBytes); limits.Memory != 0 && resident > limits.Memory {
		killLargestTrees(Violation{Limit: LimitMemory, Value: limits.Memory}, readProportionalBytes)
	}
}

// cpuUsage is a group's CPU usage between two scans.
type cpuUsage struct {
	cores     float64
	busyTrees []*groupTree
}

func (g *Group) measureCPU(table processTable, elapsed time.Duration) (usage cpuUsage) {
	const minBusyCores = 0.02
	for _, tree := range g.listTrees() {
		ticks := table.sumTree(tree, getCPUTicks)
		if cores := float64(ticks-tree.cpuTicks) / 100 / elapsed.Seconds(); cores >= minBusyCores {
			usage.cores += cores
			usage.busyTrees = append(usage.busyTrees, tree)
		}
		tree.cpuTicks = ticks
	}
	return usage
}

// selectUnfairTrees returns the busy trees of the groups that used clearly more than the mean of the busy groups.
func selectUnfairTrees(usages []cpuUsage) (trees []*groupTree) {
	usages = slices.DeleteFunc(slices.Clone(usages), func(usage cpuUsage) bool { return usage.cores == 0 })
	var totalCores float64
	for _, usage := range usages {
		totalCores += usage.cores
	}
	// A group within an equal share of the whole machine starves nobody.
	fairCores := max(totalCores, float64(runtime.NumCPU())) / float64(len(usages))
	for _, usage := range usages {
		if usage.cores > 1.25*fairCores {
			trees = append(trees, usage.busyTrees...)
		}
	}
	return trees
}

func (t processTable) forEachThread(trees []*groupTree, visit func(tid int)) {
	for _, tree := range trees {
		for _, member := range t.listMembers(tree) {
			for _, tid := range listNumericEntries("/proc/" + strconv.Itoa(member.pid) + "/task") {
				visit(tid)
			}
		}
	}
}

func lowerPriority(tid int) {
	if priority, err := unix.Getpriority(unix.PRIO_PROCESS, tid); err == nil { // the kernel returns 20 - nice
		_ = unix.Setpriority(unix.PRIO_PROCESS, tid, min(maxNice, 20-priority+niceStep)) // it may have exited
	}
}

// selectCPUs returns as many of the daemon's CPUs as the CPU limit, rounded up.
func (g *Group) selectCPUs() (selected unix.CPUSet) {
	var allowed unix.CPUSet
	_ = unix.SchedGetaffinity(unix.Getpid(), &allowed) // after a failure the empty set fails the start
	var cpus []int
	for cpu := 0; len(cpus) < allowed.Count(); cpu++ {
		if allowed.IsSet(cpu) {
			cpus = append(cpus, cpu)
		}
	}
	count := min(len(cpus), int(math.Ceil(g.getLimits().CPU)))
	for i := range count {
		selected.Set(cpus[(g.cpuIndex*count+i)%len(cpus)])
	}
	return selected
}
