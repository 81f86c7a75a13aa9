package webhooks

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

const formatVersion = "1"

// A table is a bucket of JSON values.
type table[T any] string

const (
	meta      table[string]    = "meta"
	resources table[record]    = "resources" // by resourceRef.key
	received  table[time.Time] = "received"  // by webhook id
	notices   table[notice]    = "notices"   // a queue of unprocessed webhooks
	commands  table[change]    = "commands"  // a queue of changes whose command has not exited
)

// record is the last reported state of a resource.
type record struct {
	Digest  string `json:"digest,omitempty"`
	Deleted bool   `json:"deleted,omitempty"`
	// Final marks a tombstone that a webhook announced. One inferred from a 404 may be caused by a key
	// for another workspace, so a later successful fetch clears it.
	Final bool `json:"final,omitempty"`
}

// notice is a received webhook.
type notice struct {
	resourceRef
	Deleted bool      `json:"deleted"`
	Event   string    `json:"event"`
	At      time.Time `json:"at"`
}

// openStore opens and locks the database for baseURL.
func openStore(home, baseURL string) (*bolt.DB, error) {
	path := filepath.Join(home, "claude", fmt.Sprintf("webhooks-%.8x.db", sha256.Sum256([]byte(baseURL))))
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	db, err := bolt.Open(path, 0o600, &bolt.Options{Timeout: 2 * time.Second})
	if errors.Is(err, bolterrors.ErrTimeout) {
		return nil, fmt.Errorf("another `webhooks` is using %s; stop it, or give this one its own --home", path)
	} else if err != nil {
		return nil, fmt.Errorf("open %s: %w; without that file, every resource is reported as new", path, err)
	}
	err = db.Update(func(tx *bolt.Tx) error {
		for _, name := range []string{string(meta), string(resources), string(received), string(notices), string(commands)} {
			if _, err := tx.CreateBucketIfNotExists([]byte(name)); err != nil {
				return err
			}
		}
		if version, ok := meta.get(tx, "version"); ok && version != formatVersion {
			return fmt.Errorf("%s has format %s, and this release reads %s; use the release that wrote it", path, version, formatVersion)
		}
		return meta.put(tx, "version", formatVersion)
	})
	if err != nil {
		db.Close()
		return nil, err
	}
	return db, nil
}

func (t table[T]) get(tx *bolt.Tx, key string) (value T, ok bool) {
	ok = json.Unmarshal(tx.Bucket([]byte(t)).Get([]byte(key)), &value) == nil
	return value, ok
}

func (t table[T]) put(tx *bolt.Tx, key string, value T) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return tx.Bucket([]byte(t)).Put([]byte(key), data)
}

// read calls get in a new read-only transaction.
func (t table[T]) read(db *bolt.DB, key string) (value T, ok bool) {
	_ = db.View(func(tx *bolt.Tx) error { // fails only after db is closed
		value, ok = t.get(tx, key)
		return nil
	})
	return value, ok
}

// push appends value to a table that is used as a queue.
func (t table[T]) push(tx *bolt.Tx, value T) error {
	n, err := tx.Bucket([]byte(t)).NextSequence()
	if err != nil {
		return err
	}
	return t.put(tx, string(binary.BigEndian.AppendUint64(nil, n)), value)
}

func (t table[T]) delete(db *bolt.DB, keys ...string) error {
	if len(keys) == 0 {
		return nil
	}
	return db.Update(func(tx *bolt.Tx) (err error) {
		for _, key := range keys {
			err = errors.Join(err, tx.Bucket([]byte(t)).Delete([]byte(key)))
		}
		return err
	})
}

// scan calls visit for each value from startKey on, in key order, until visit returns false. visit must not write.
func (t table[T]) scan(db *bolt.DB, startKey string, visit func(key string, value T) bool) error {
	return db.View(func(tx *bolt.Tx) error {
		cursor := tx.Bucket([]byte(t)).Cursor()
		for key, data := cursor.Seek([]byte(startKey)); key != nil; key, data = cursor.Next() {
			var value T
			if err := json.Unmarshal(data, &value); err != nil || !visit(string(key), value) {
				return err
			}
		}
		return nil
	})
}
