package host

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"
	"go.uber.org/zap"
)

const (
	maskRecordVersion = 1
	// maskRecordRetention is how long a record outlasts the last run of its session.
	maskRecordRetention = 30 * 24 * time.Hour
	maskSweepInterval   = 24 * time.Hour
)

// maskRecord is the stored names of the masks that a session has emitted. A model's context outlasts
// a run of its session, so it can send a mask back after a restart.
type maskRecord struct {
	Version int      `json:"version"`
	Names   []string `json:"names"`
}

// restoreMasks loads the session's maskRecord into its redactor, and stores each later change.
func (s *Session) restoreMasks() {
	path := filepath.Join(s.machine.Home(), "masks", DirName(s.id)+".json")
	log := s.auditLog // s.log could emit a mask, which would call the hook again
	names, err := readMaskRecord(path)
	if err != nil {
		log.Warn("could not read the masks of the session's earlier runs; inputs that contain them are not rejected", zap.Error(err))
	}
	s.Redactor().RestoreMasks(names, func(names []string) {
		if err := writeMaskRecord(path, names); err != nil {
			log.Warn("could not store the session's masks; after a restart, inputs that contain them are not rejected", zap.Error(err))
		}
	})
}

// readMaskRecord returns the names in the record at path, if it exists, and restarts its retention period.
func readMaskRecord(path string) ([]string, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var record maskRecord
	if json.Unmarshal(data, &record) != nil || record.Version != maskRecordVersion {
		return nil, fmt.Errorf("%s is not a record of format version %d", path, maskRecordVersion)
	}
	_ = os.Chtimes(path, time.Time{}, time.Now()) // on failure the record only expires earlier
	return record.Names, nil
}

func writeMaskRecord(path string, names []string) error {
	dir := filepath.Dir(path)
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	data, _ := json.Marshal(maskRecord{maskRecordVersion, names}) // strings always encode
	if err := renameio.WriteFile(path, data, 0o600, renameio.WithTempDir(dir)); err != nil {
		return err
	}
	sweepMaskRecords(dir)
	return nil
}

// sweepMaskRecords removes the expired records in dir, at most once per maskSweepInterval. The next sweep retries a failure.
func sweepMaskRecords(dir string) {
	marker := filepath.Join(dir, ".swept")
	if info, err := os.Stat(marker); err == nil && time.Since(info.ModTime()) < maskSweepInterval {
		return
	}
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > maskRecordRetention {
			_ = os.Remove(filepath.Join(dir, entry.Name()))
		}
	}
	_ = os.WriteFile(marker, []byte("\n"), 0o600)
}
