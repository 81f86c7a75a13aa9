package startqueue

import (
	"context"
	"errors"
	"os/exec"
	"runtime"
	"testing"

	"go.uber.org/goleak"

	"github.com/executord/executord/test/support/assert"
	"github.com/executord/executord/test/support/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func (q *Queue) countWaiters() (n int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, o := range q.owners {
		n += len(o.waiters)
	}
	return n
}

func TestOwnersAreServedRoundRobin(t *testing.T) {
	q, acquiredOwners := New(0), make(chan string)
	for i, name := range []string{"a", "a", "a", "b", "c", "b"} {
		go func() {
			if q.Acquire(context.Background(), name) == nil {
				acquiredOwners <- name
			}
		}()
		testkit.WaitUntil(t, "the waiter is queued", func() bool { return q.countWaiters() == i+1 })
	}
	var order string
	for range 6 {
		q.Release()
		order += testkit.Receive(t, acquiredOwners)
	}
	if order != "abcaba" {
		t.Errorf("served %s", order)
	}
}

func TestCancelledAcquireDoesNotLeakSlot(t *testing.T) {
	q := New(0)
	for range 200 {
		ctx, cancel := context.WithCancel(context.Background())
		acquireResult := make(chan error)
		go func() { acquireResult <- q.Acquire(ctx, "a") }()
		go cancel()
		q.Release()
		if err := <-acquireResult; errors.Is(err, context.Canceled) {
			if err := q.Acquire(testkit.Context(t), "b"); err != nil {
				t.Fatal("the slot was leaked")
			}
		}
		if q.freeSlots != 0 || q.countWaiters() != 0 {
			t.Fatalf("%d free slots and %d waiters", q.freeSlots, q.countWaiters())
		}
	}
}

func TestTreeIsBusyOnlyWithRunnableDescendant(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("needs /proc")
	}
	// The subshell spins until its parent exits, or blocks on stdin.
	for script, expected := range map[string]bool{`(while kill -0 $$; do :; done); :`: true, `(read -r _); :`: false} {
		shell := exec.Command("sh", "-c", script)
		input, err := shell.StdinPipe()
		assert.NoError(t, errors.Join(err, shell.Start()))
		consecutiveMatches := 0
		testkit.WaitUntil(t, "the process tree state is stable", func() bool {
			consecutiveMatches++
			if isTreeBusy(shell.Process.Pid) != expected {
				consecutiveMatches = 0
			}
			return consecutiveMatches == 5
		})
		_ = errors.Join(input.Close(), shell.Process.Kill(), shell.Wait())
	}
}
