package start

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"
)

const (
	attemptFormatVersion = 1
	// attemptRetention is how long an equal request is treated as a retry of an attempt with an unknown outcome.
	attemptRetention = 24 * time.Hour
)

// attempt records a create request whose outcome has not been reported yet. Its file is named after the
// request's hash and locked by its process, so concurrent equal requests are separate attempts.
type attempt struct {
	Version int       `json:"version"`
	ID      string    `json:"id"`
	Started time.Time `json:"started"`

	path string
	lock *flock.Flock
}

// beginAttempt resumes an unlocked attempt for the same request, or records a new one.
func beginAttempt(home, baseURL string, request []byte) (a *attempt, resumed bool, err error) {
	dir := filepath.Join(home, "claude", "attempts")
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, false, err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, false, err
	}
	prefix := fmt.Sprintf("%x-", sha256.Sum256(append([]byte(baseURL+"\n"), request...)))
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > attemptRetention {
			os.Remove(path)
		} else if strings.HasPrefix(entry.Name(), prefix) {
			if a, err := resumeAttempt(path); a != nil || err != nil {
				return a, true, err
			}
		}
	}
	a = &attempt{Version: attemptFormatVersion, ID: rand.Text(), Started: time.Now()}
	a.path = filepath.Join(dir, prefix+a.ID+".json")
	return a, false, a.write()
}

// resumeAttempt locks and reads the attempt at path. It returns nil if another process has locked or removed the file.
func resumeAttempt(path string) (*attempt, error) {
	a := &attempt{path: path, lock: flock.New(path, flock.SetFlag(os.O_RDONLY))}
	if locked, err := a.lock.TryLock(); !locked {
		if errors.Is(err, os.ErrNotExist) {
			return nil, nil
		}
		return nil, err
	}
	data, err := os.ReadFile(path)
	if errors.Is(err, os.ErrNotExist) {
		return nil, a.lock.Close()
	}
	if err != nil || json.Unmarshal(data, a) != nil || a.Version != attemptFormatVersion {
		_ = a.lock.Close() // the error below is the one to report
		return nil, fmt.Errorf("%s is damaged or from another release; check that its session does not exist, then remove it", path)
	}
	return a, nil
}

// write creates the attempt's file durably. The file is locked and complete before it is renamed to a.path.
func (a *attempt) write() error {
	dir, err := os.Open(filepath.Dir(a.path))
	if err != nil {
		return err
	}
	defer dir.Close()
	file, err := renameio.NewPendingFile(a.path, renameio.WithTempDir(dir.Name()))
	if err != nil {
		return err
	}
	defer file.Cleanup() //nolint:errcheck // beginAttempt removes a leftover file after attemptRetention
	a.lock = flock.New(file.Name(), flock.SetFlag(os.O_RDONLY))
	if err = errors.Join(a.lock.Lock(), json.NewEncoder(file).Encode(a)); err == nil {
		err = errors.Join(file.CloseAtomicallyReplace(), dir.Sync())
	}
	if err != nil {
		return errors.Join(err, a.lock.Close())
	}
	return nil
}

// remove deletes the attempt's file. Call it after the outcome has been reported.
func (a *attempt) remove() error { return os.Remove(a.path) }
