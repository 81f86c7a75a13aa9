package outbox

import (
	"errors"
	"slices"
	"sync"

	bolt "go.etcd.io/bbolt"
)

// maxQueued is the batch size at which enqueue commits instead of waiting for another caller's commit.
const maxQueued = 256

// Box is an open outbox. It is safe for concurrent use.
//
// Changes are committed in batches, with no timer: those that arrive during one commit share the next.
type Box struct {
	path string

	commitMu      sync.Mutex // held while a batch is committed; guards the fields below
	db            *bolt.DB
	corruptionErr error    // once set, the file is not accessed again
	uncommitted   []change // enqueued changes that are not on disk because a commit failed

	mu        sync.Mutex
	nextBatch *batch
}

type change = func(*bolt.Tx) error

type batch struct {
	changes   []change
	enqueued  []change // the subset of changes that no caller waits for
	hasLeader bool     // a caller is responsible for committing the batch
	done      chan struct{}
	err       error
}

// addToBatch adds apply to the next batch, and reports whether the caller must commit that batch.
// callerWaits is true if the caller will wait for the result.
func (b *Box) addToBatch(apply change, callerWaits bool) (queued *batch, isLeader bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.nextBatch == nil {
		b.nextBatch = &batch{done: make(chan struct{})}
	}
	queued = b.nextBatch
	queued.changes = append(queued.changes, apply)
	if !callerWaits {
		queued.enqueued = append(queued.enqueued, apply)
	}
	isLeader = !queued.hasLeader && (callerWaits || len(queued.changes) >= maxQueued)
	queued.hasLeader = queued.hasLeader || isLeader
	return queued, isLeader
}

// commit applies a change and waits until it is on disk.
func (b *Box) commit(apply change) error {
	queued, isLeader := b.addToBatch(apply, true)
	if isLeader {
		b.writeBatch(queued)
	}
	<-queued.done
	return queued.err
}

// read runs query after the queued changes. It succeeds even if those cannot be written.
func (b *Box) read(query change) error {
	var queryDone bool
	err := b.commit(func(tx *bolt.Tx) error {
		err := query(tx)
		queryDone = err == nil
		return err
	})
	if queryDone && !errors.Is(err, errCorrupt) {
		return nil
	}
	return err
}

// enqueue adds apply to every commit until one succeeds. A crash may lose the change.
func (b *Box) enqueue(apply change) {
	if queued, isLeader := b.addToBatch(apply, false); isLeader {
		b.writeBatch(queued)
	}
}

func (b *Box) writeBatch(queued *batch) {
	defer close(queued.done)
	b.commitMu.Lock()
	defer b.commitMu.Unlock()
	b.mu.Lock()
	b.nextBatch = nil
	b.mu.Unlock()
	if b.corruptionErr != nil {
		queued.err = b.corruptionErr
		return
	}
	err := recoverCorruption(func() error {
		return b.db.Update(func(tx *bolt.Tx) error {
			for _, apply := range slices.Concat(b.uncommitted, queued.changes) {
				if err := apply(tx); err != nil {
					return err
				}
			}
			return nil
		})
	})
	queued.err = wrapError(b.path, err)
	switch {
	case err == nil:
		b.uncommitted = nil
	case errors.Is(err, errCorrupt):
		b.corruptionErr = queued.err
	default:
		b.uncommitted = append(b.uncommitted, queued.enqueued...)
	}
}

// Close commits the queued changes and releases the file.
func (b *Box) Close() error {
	b.commitMu.Lock()
	b.mu.Lock()
	hasChanges := b.nextBatch != nil || b.uncommitted != nil
	b.mu.Unlock()
	b.commitMu.Unlock()
	var err error
	if hasChanges {
		err = b.commit(func(*bolt.Tx) error { return nil })
	}
	b.commitMu.Lock()
	defer b.commitMu.Unlock()
	if b.corruptionErr != nil { // a recovered panic may have left bbolt's internal locks held
		return err
	}
	return errors.Join(err, b.db.Close())
}
