package outbox

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"syscall"
	"time"

	"github.com/gofrs/flock"
	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

const (
	formatVersion = "1"
	// lockTimeout gives a daemon that is being replaced time to exit.
	lockTimeout = 2 * time.Second
	// unusedFileRetention is how long an outbox file is retained after its last write.
	unusedFileRetention = 30 * 24 * time.Hour
	// maxFileBytes is a safety limit. The limits on records keep the file well below it.
	maxFileBytes = 512 << 20
)

// ErrLocked means that another process has the outbox open.
var ErrLocked = errors.New("the file is locked by another process with the same identity")

var (
	errCorrupt = errors.New("the file is damaged")
	bucketMeta = []byte("meta")
	keyVersion = []byte("version")
)

// Path returns the outbox path for identity, such as an executor at one control plane. Each identity has a
// separate file, so that several commands can share the state directory home.
func Path(home, identity string) string {
	sum := sha256.Sum256([]byte(identity))
	return filepath.Join(home, "outbox", fmt.Sprintf("%x.db", sum[:12]))
}

// Exists reports false only if path is known not to exist.
func Exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// Open opens or creates the outbox at path. It does not modify a file that is corrupt or of another version.
func Open(path string) (*Box, error) {
	if !Exists(path) {
		if err := createFile(path); err != nil {
			return nil, wrapError(path, err)
		}
	}
	if info, err := os.Stat(path); err == nil && info.Size() == 0 { // bbolt would initialize it as a new database
		return nil, wrapError(path, errCorrupt)
	}
	db, err := openDB(path, validateDB)
	if err != nil {
		return nil, wrapError(path, err)
	}
	return &Box{path: path, db: db}, nil
}

// createFile initializes a temporary file and then links it to path, so that neither a kill nor a full disk
// leaves a partial file. A rename would replace a file that another process has just created.
func createFile(path string) error {
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	removeUnusedFiles(dir)
	tempPath := fmt.Sprintf("%s.%d.new", path, time.Now().UnixNano())
	defer os.Remove(tempPath)
	db, err := openDB(tempPath, func(db *bolt.DB) error { return db.Update(initializeDB) })
	if err != nil {
		return err
	}
	if err := db.Close(); err != nil {
		return err
	}
	if err := os.Link(tempPath, path); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	dirFile, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer dirFile.Close()
	return dirFile.Sync()
}

func listBuckets() [][]byte {
	return [][]byte{bucketMeta, bucketPending, bucketDelivered, bucketOrder, bucketRejected}
}

func initializeDB(tx *bolt.Tx) error {
	for _, name := range listBuckets() {
		if _, err := tx.CreateBucket(name); err != nil {
			return err
		}
	}
	return tx.Bucket(bucketMeta).Put(keyVersion, []byte(formatVersion))
}

func validateDB(db *bolt.DB) error {
	return db.View(func(tx *bolt.Tx) error {
		if meta := tx.Bucket(bucketMeta); meta != nil && !bytes.Equal(meta.Get(keyVersion), []byte(formatVersion)) {
			return fmt.Errorf("its format is version %.16q, and this executord reads version %s; run the executord that wrote it",
				meta.Get(keyVersion), formatVersion)
		}
		for _, name := range listBuckets() {
			if tx.Bucket(name) == nil {
				return errCorrupt
			}
		}
		return cmp.Or(tx.Bucket(bucketPending).ForEach(verifyRecord), tx.Bucket(bucketDelivered).ForEach(verifyRecord))
	})
}

func openDB(path string, prepare func(*bolt.DB) error) (db *bolt.DB, err error) {
	var file *os.File
	options := &bolt.Options{Timeout: lockTimeout, MaxSize: maxFileBytes, NoStatistics: true}
	options.OpenFile = func(name string, flag int, mode os.FileMode) (_ *os.File, err error) {
		file, err = os.OpenFile(name, flag, mode)
		return file, err
	}
	err = recoverCorruption(func() (err error) {
		if db, err = bolt.Open(path, 0o600, options); err != nil {
			if _, isErrno := errors.AsType[syscall.Errno](err); !isErrno && !errors.Is(err, bolterrors.ErrTimeout) {
				err = fmt.Errorf("%w (%w)", errCorrupt, err)
			}
			return err
		}
		return prepare(db)
	})
	if err == nil {
		return db, nil
	}
	if db != nil {
		_ = db.Close()
	} else if file != nil { // after a panic in bolt.Open the file is still open and locked
		_ = syscall.Flock(int(file.Fd()), syscall.LOCK_UN)
		_ = file.Close()
	}
	return nil, err
}

// recoverCorruption runs operation. It returns errCorrupt if bbolt panics or faults in its memory map on a corrupt page.
func recoverCorruption(operation func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if panicValue := recover(); panicValue != nil {
			err = fmt.Errorf("%w (%.200v)", errCorrupt, panicValue)
		}
	}()
	return operation()
}

// wrapError adds path and the operator's next step to err.
func wrapError(path string, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, bolterrors.ErrTimeout):
		err = ErrLocked
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		err = fmt.Errorf("the disk is full (%w); free some space", err)
	case errors.Is(err, errCorrupt):
		err = fmt.Errorf("%w, and was not modified; move it away and restart to create a new one, without the recorded calls", err)
	}
	return fmt.Errorf("the outbox %s: %w", path, err)
}

// removeUnusedFiles removes the outbox files in dir that are unlocked and older than unusedFileRetention.
// It skips a file that was renamed to another extension.
func removeUnusedFiles(dir string) {
	entries, _ := os.ReadDir(dir) // cleanup is best effort
	for _, entry := range entries {
		if extension := filepath.Ext(entry.Name()); extension != ".db" && extension != ".new" {
			continue
		}
		if info, err := entry.Info(); err != nil || !info.Mode().IsRegular() || time.Since(info.ModTime()) < unusedFileRetention {
			continue
		}
		path := filepath.Join(dir, entry.Name())
		lock := flock.New(path, flock.SetFlag(os.O_RDONLY))
		if isLocked, _ := lock.TryLock(); isLocked {
			_ = os.Remove(path)
		}
		_ = lock.Close()
	}
}
