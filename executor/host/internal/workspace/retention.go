package workspace

import (
	"encoding/json/v2"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"time"
)

// KeepForever is the Retention.Keep of a workspace that never expires.
const KeepForever = time.Duration(math.MaxInt64)

const retentionRecordVersion = 1

// Retention is how long a workspace is kept after its last use, and which settings say so.
type Retention struct {
	Keep         time.Duration
	SettingsPath string // the settings file; empty for the defaults
}

// retentionRecord is the stored form of a workspace's Retention.
type retentionRecord struct {
	Version      int    `json:"version"`
	Keep         string `json:"keep"` // a Go duration, or "never"
	SettingsPath string `json:"settings"`
}

var errUnknownRecordVersion = errors.New("the record has an unknown version")

// SetRetention sets the retention that Open records and Sweep applies. The initial one is KeepForever.
func (s *Store) SetRetention(retention Retention) { s.retention.Store(&retention) }

// formatKeep formats keep as the settings do.
func formatKeep(keep time.Duration) string {
	if keep == KeepForever {
		return "never"
	}
	return keep.String()
}

func (s *Store) getRecordPath(name string) string { return filepath.Join(s.retentionDir, name+".json") }

// readRetention returns the recorded retention of the session directories called name.
func (s *Store) readRetention(name string) (Retention, error) {
	data, err := os.ReadFile(s.getRecordPath(name))
	if err != nil {
		return Retention{}, err
	}
	var record retentionRecord
	err = json.Unmarshal(data, &record)
	if record.Version > retentionRecordVersion || err == nil && record.Version != retentionRecordVersion {
		return Retention{}, errUnknownRecordVersion
	}
	retention := Retention{Keep: KeepForever, SettingsPath: record.SettingsPath}
	if err == nil && record.Keep != "never" {
		retention.Keep, err = time.ParseDuration(record.Keep)
	}
	return retention, err
}

// writeRetention replaces name's record. Call it inside withLock, as every reader that acts on a record does. The
// write is not synced: a torn record cannot be parsed, and a workspace without a valid record is never removed.
func (s *Store) writeRetention(name string, retention Retention) error {
	data, err := json.Marshal(retentionRecord{retentionRecordVersion, formatKeep(retention.Keep), retention.SettingsPath})
	if err == nil {
		err = os.WriteFile(s.getRecordPath(name), data, 0o600)
	}
	if err != nil {
		return fmt.Errorf("record the workspace's retention: %w", err)
	}
	return nil
}

// recordRetention records the store's retention for a session that is opening, unless other settings have
// recorded a longer one. Call it inside withLock.
func (s *Store) recordRetention(name string) error {
	current := *s.retention.Load()
	recorded, err := s.readRetention(name)
	isLongerElsewhere := recorded.SettingsPath != current.SettingsPath && recorded.Keep > current.Keep
	if errors.Is(err, errUnknownRecordVersion) || err == nil && (recorded == current || isLongerElsewhere) {
		return nil
	}
	return s.writeRetention(name, current)
}

// removeUnusedRecord removes name's record if none of its directories exists. Call it inside withLock.
func (s *Store) removeUnusedRecord(name string) {
	for _, dir := range s.persistentDirs(name) {
		if _, err := os.Lstat(dir); !errors.Is(err, fs.ErrNotExist) {
			return
		}
	}
	_ = os.Remove(s.getRecordPath(name)) // the next sweep retries
}
