// Package outbox records calls on disk, so that none runs twice and no result is lost, even across a
// SIGKILL. A call is recorded before it runs, and its result is retained until it has been delivered. A call's
// input is never stored, and its result must not contain secrets. The package is independent of any wire protocol.
package outbox

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"

	bolt "go.etcd.io/bbolt"
)

// Limits that bound the file's size.
const (
	// MaxPending is how many calls may be running or undelivered.
	MaxPending = 1024
	// MaxResultBytes bounds one result.
	MaxResultBytes = 8 << 20
	// MaxDelivered is how many of the latest delivered calls are retained to detect repeats.
	MaxDelivered = 100_000

	maxPendingBytes  = 64 << 20 // the total size of pending records at which new calls are rejected
	maxRejected      = 256      // how many rejected results are retained
	maxRejectedBytes = 128 << 10
)

// ErrFull means that no call can be recorded until some results have been delivered.
var ErrFull = errors.New("too many tool calls are running or waiting for their results to be accepted")

// The bucket names are part of the stored format.
var (
	bucketPending   = []byte("open")    // key hash → the key as JSON, a newline, and the result if there is one
	bucketDelivered = []byte("settled") // key hash → a retained rejected result, or an empty body
	bucketOrder     = []byte("order")   // sequence number → key hash, for delivered calls
	bucketRejected  = []byte("refused") // sequence number → key hash, for retained rejected results
)

// Key identifies a call.
type Key struct {
	Session string `json:"session"`
	Call    string `json:"call"`
}

// encode returns the key as JSON, and the hash of that. Both are stored, so the encoding, including the HTML
// escaping of encoding/json, must not change.
func (k Key) encode() (encoded, hash []byte) {
	encoded, _ = json.Marshal(k) // strings always encode
	sum := sha256.Sum256(encoded)
	return encoded, sum[:16]
}

// State is a call's stage between Begin and MarkDelivered.
type State int

// The states of a call, in order.
const (
	Unknown   State = iota // never recorded
	Started                // recorded, with no result: running, or interrupted by a restart
	Finished               // its result awaits delivery
	Delivered              // its result was accepted, or permanently rejected
)

// Record is the stored state of a call. In the state Delivered, Result is set only for a retained rejected result.
type Record struct {
	Key    Key
	State  State
	Result []byte
}

// Begin records a call and returns its previous record. The caller may run the call only if that record's
// state is Unknown; the new record is then on disk.
func (b *Box) Begin(key Key) (previous Record, err error) {
	var isFull bool
	err = b.commit(func(tx *bolt.Tx) error {
		previous = lookupRecord(tx, key)
		if previous.State != Unknown {
			return nil
		}
		pending := tx.Bucket(bucketPending)
		count, size := 0, 0
		_ = pending.ForEach(func(_, value []byte) error {
			count, size = count+1, size+len(value)
			return nil
		})
		isFull = count >= MaxPending || size >= maxPendingBytes
		if isFull {
			return nil
		}
		encoded, hash := key.encode()
		return putRecord(pending, hash, append(encoded, '\n'))
	})
	switch {
	case previous.State != Unknown && !errors.Is(err, errCorrupt):
		return previous, nil // nothing had to be written, so a full disk is not an error
	case err == nil && isFull:
		return previous, ErrFull
	}
	return previous, err
}

// Lookup returns the record of key without creating one.
func (b *Box) Lookup(key Key) (record Record, err error) {
	err = b.read(func(tx *bolt.Tx) error {
		record = lookupRecord(tx, key)
		return nil
	})
	return record, err
}

// CountDelivered returns how many calls have been delivered since the file was created. A call's record
// is evicted when the count has grown by MaxDelivered since its delivery.
func (b *Box) CountDelivered() (count uint64, err error) {
	err = b.read(func(tx *bolt.Tx) error {
		count = tx.Bucket(bucketOrder).Sequence()
		return nil
	})
	return count, err
}

func lookupRecord(tx *bolt.Tx, key Key) Record {
	_, hash := key.encode()
	if value := tx.Bucket(bucketPending).Get(hash); value != nil {
		return decodePendingRecord(key, value)
	}
	if value := tx.Bucket(bucketDelivered).Get(hash); value != nil {
		return Record{Key: key, State: Delivered, Result: append([]byte(nil), getBody(value)...)}
	}
	return Record{Key: key}
}

func decodePendingRecord(key Key, value []byte) Record {
	if _, result, _ := bytes.Cut(getBody(value), []byte{'\n'}); len(result) > 0 {
		return Record{Key: key, State: Finished, Result: bytes.Clone(result)}
	}
	return Record{Key: key, State: Started}
}

// Finish stores the result of a call that Begin recorded, and returns once it is on disk.
func (b *Box) Finish(key Key, result []byte) error {
	if len(result) == 0 || len(result) > MaxResultBytes {
		return fmt.Errorf("cannot store a result of %d bytes; the size must be from 1 to %d", len(result), MaxResultBytes)
	}
	return b.commit(func(tx *bolt.Tx) error {
		encoded, hash := key.encode()
		return putRecord(tx.Bucket(bucketPending), hash, append(append(encoded, '\n'), result...))
	})
}

// MarkDelivered ends a call's delivery. An accepted result is deleted. A rejected one is retained, within
// maxRejected and maxRejectedBytes, in case the call is repeated. The change is written by the next successful
// commit or by Close; if it is lost, the same result is delivered again.
func (b *Box) MarkDelivered(key Key, accepted bool) {
	b.enqueue(func(tx *bolt.Tx) error {
		record := lookupRecord(tx, key)
		_, hash := key.encode()
		delivered := tx.Bucket(bucketDelivered)
		switch {
		case record.State == Unknown, record.State == Delivered && !accepted:
			return nil
		case record.State == Delivered:
			return putRecord(delivered, hash, nil)
		}
		err := errors.Join(tx.Bucket(bucketPending).Delete(hash), putRecord(delivered, hash, nil),
			pushBounded(tx.Bucket(bucketOrder), hash, MaxDelivered, delivered.Delete))
		if err != nil || accepted || len(record.Result) > maxRejectedBytes {
			return err
		}
		return errors.Join(putRecord(delivered, hash, record.Result),
			pushBounded(tx.Bucket(bucketRejected), hash, maxRejected, func(evictedHash []byte) error {
				if delivered.Get(evictedHash) == nil {
					return nil
				}
				return putRecord(delivered, evictedHash, nil)
			}))
	})
}

// pushBounded appends hash to queue. If that exceeds capacity, it removes the oldest hash and passes it to evict.
func pushBounded(queue *bolt.Bucket, hash []byte, capacity uint64, evict func([]byte) error) error {
	queue.FillPercent = 1 // keys increase monotonically
	sequence, err := queue.NextSequence()
	if err != nil {
		return err
	}
	if sequence > capacity {
		oldest := binary.BigEndian.AppendUint64(nil, sequence-capacity)
		if err := errors.Join(evict(bytes.Clone(queue.Get(oldest))), queue.Delete(oldest)); err != nil {
			return err
		}
	}
	return queue.Put(binary.BigEndian.AppendUint64(nil, sequence), hash)
}

// ListPending returns the calls that are Started or Finished. Directly after Open, those are from the previous run.
func (b *Box) ListPending() (records []Record, err error) {
	err = b.read(func(tx *bolt.Tx) error {
		return tx.Bucket(bucketPending).ForEach(func(_, value []byte) error {
			var key Key
			encoded, _, _ := bytes.Cut(getBody(value), []byte{'\n'})
			if json.Unmarshal(encoded, &key) != nil {
				return errCorrupt
			}
			records = append(records, decodePendingRecord(key, value))
			return nil
		})
	})
	return records, err
}
