// Package startqueue limits concurrent process starts, and schedules them fairly between their owners.
package startqueue

import (
	"context"
	"slices"
	"sync"
)

// Queue is a semaphore with a fixed number of slots. Waiting owners are served round-robin, so an owner with
// many starts delays another by at most one slot.
type Queue struct {
	mu        sync.Mutex
	freeSlots int
	owners    []*owner // owners with waiters, in service order
}

type owner struct {
	name    string
	waiters []chan struct{}
}

// New returns a queue with slotCount slots.
func New(slotCount int) *Queue { return &Queue{freeSlots: slotCount} }

// Acquire waits for a slot for the owner name. On success, the caller must call Release or ReleaseWhenIdle once.
func (q *Queue) Acquire(ctx context.Context, name string) error {
	q.mu.Lock()
	if q.freeSlots > 0 {
		q.freeSlots--
		q.mu.Unlock()
		return nil
	}
	i := slices.IndexFunc(q.owners, func(o *owner) bool { return o.name == name })
	if i < 0 {
		i, q.owners = len(q.owners), append(q.owners, &owner{name: name})
	}
	entry, granted := q.owners[i], make(chan struct{})
	entry.waiters = append(entry.waiters, granted)
	q.mu.Unlock()

	select {
	case <-granted:
		return nil
	case <-ctx.Done():
		if !q.removeWaiter(entry, granted) {
			q.Release()
		}
		return ctx.Err()
	}
}

// removeWaiter removes granted from entry's waiters. It returns false if that waiter has already been given a slot.
func (q *Queue) removeWaiter(entry *owner, granted chan struct{}) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	i := slices.Index(entry.waiters, granted)
	if i < 0 {
		return false
	}
	entry.waiters = slices.Delete(entry.waiters, i, i+1)
	if len(entry.waiters) == 0 {
		q.owners = slices.DeleteFunc(q.owners, func(o *owner) bool { return o == entry })
	}
	return true
}

// Release passes a slot to the next waiter, or frees it.
func (q *Queue) Release() {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.owners) == 0 {
		q.freeSlots++
		return
	}
	next := q.owners[0]
	close(next.waiters[0])
	q.owners, next.waiters = q.owners[1:], next.waiters[1:]
	if len(next.waiters) > 0 {
		q.owners = append(q.owners, next)
	}
}

func (q *Queue) hasWaiters() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.owners) > 0
}
