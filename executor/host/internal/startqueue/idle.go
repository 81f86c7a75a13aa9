package startqueue

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

const (
	maxSlotDuration = 2 * time.Second
	minPollInterval = 2 * time.Millisecond
	maxPollInterval = 32 * time.Millisecond
	// maxScannedThreads bounds the cost of one scan of a process tree.
	maxScannedThreads = 256
)

// ReleaseWhenIdle releases a slot when the process tree under pid stops using the CPU, when there are no
// waiters, or after maxSlotDuration. The queue rations CPU time, so a server that is blocked, on a
// download or indefinitely, delays no other.
func (q *Queue) ReleaseWhenIdle(ctx context.Context, pid int) {
	defer q.Release()
	ctx, cancel := context.WithTimeout(ctx, maxSlotDuration)
	defer cancel()
	for interval := minPollInterval; ; interval = min(2*interval, maxPollInterval) {
		select {
		case <-ctx.Done():
			return
		case <-time.After(interval):
		}
		if !isTreeBusy(pid) || interval == maxPollInterval && !q.hasWaiters() {
			return
		}
	}
}

// isTreeBusy reports whether a thread of pid or of a descendant is runnable or in disk wait.
// It returns false on systems without /proc.
func isTreeBusy(pid int) bool {
	remainingThreads := maxScannedThreads
	for pids := []string{strconv.Itoa(pid)}; len(pids) > 0; pids = pids[1:] {
		tasks := filepath.Join("/proc", pids[0], "task")
		threads, _ := os.ReadDir(tasks) // empty if the process has exited
		for _, thread := range threads {
			stat, _ := os.ReadFile(filepath.Join(tasks, thread.Name(), "stat"))
			state := stat[bytes.LastIndexByte(stat, ')')+1:]
			remainingThreads--
			if remainingThreads < 0 || bytes.HasPrefix(state, []byte(" R")) || bytes.HasPrefix(state, []byte(" D")) {
				return true
			}
			children, _ := os.ReadFile(filepath.Join(tasks, thread.Name(), "children"))
			pids = append(pids, strings.Fields(string(children))...)
		}
	}
	return false
}
