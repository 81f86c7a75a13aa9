package codehistory

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/executord/executord/mcpbridge/config/hostpath"
)

const (
	maxServerRecords = 256
	maxRecordedFiles = 100 // per server; further changed files are only counted
	maxListedFiles   = 10
)

// ErrStale means that more code has changed since the Change that was passed to Confirm.
var ErrStale = errors.New("more of the code has changed since this list was made; review the current changes")

// Code is the code of one server. Its paths are absolute, and only the last component of a step may be a symlink.
type Code struct {
	ID, Key string
	Paths   []string // files, and directories with their subtrees
	Steps   []string // the directories and symlinks through which Paths are reached
	// DataFiles are the files in the directories of Paths that are not code, whatever their extension.
	DataFiles []string
	// SharedRoots are writable by other children at any time.
	SharedRoots []string
	// IgnoresBytecode is set if the server never reads a __pycache__ directory.
	IgnoresBytecode bool
}

// Change lists the files of one server that await confirmation.
type Change struct {
	ID, Key      string
	Files        []string
	OmittedCount int // changed files that are not in Files
	Revision     int64
}

// String describes the change in one line that has no control character.
func (c Change) String() string {
	var names []string
	for _, file := range c.Files[:min(len(c.Files), maxListedFiles)] {
		names = append(names, strconv.Quote(file))
	}
	if count := len(c.Files) - len(names) + c.OmittedCount; count > 0 {
		names = append(names, fmt.Sprintf("%d more files", count))
	}
	return fmt.Sprintf("server %q gets a secret, and its code changed while another child could write it: %s", c.Key, strings.Join(names, ", "))
}

type serverRecord struct {
	Key          string           `json:"key"`
	ScannedAt    map[string]int64 `json:"scanned_at"` // by scan key: earlier changes are confirmed, or are in Changed
	Changed      map[string]int64 `json:"changed"`    // by file: its ctime
	OmittedCount int              `json:"omitted_count"`
	Revision     int64            `json:"revision"` // the time of the latest addition to Changed
	UsedAt       int64            `json:"used_at"`
}

// getChange returns the unconfirmed change of the server id, or nil. A deleted file needs no confirmation.
func (s *state) getChange(id string) *Change {
	record := s.Servers[id]
	if record == nil {
		return nil
	}
	change := &Change{ID: id, Key: record.Key, OmittedCount: record.OmittedCount, Revision: record.Revision}
	for _, file := range slices.Sorted(maps.Keys(record.Changed)) {
		if _, err := os.Lstat(file); !errors.Is(err, fs.ErrNotExist) && record.Changed[file] > s.Accepted[file] {
			change.Files = append(change.Files, file)
		}
	}
	if len(change.Files)+change.OmittedCount == 0 {
		return nil
	}
	return change
}

// Check scans the parts of code that another child could write since the last scan. It returns the unconfirmed change, or nil.
func (l *History) Check(code Code) (*Change, error) {
	s, err := l.load()
	if err != nil {
		return nil, err
	}
	if len(s.planScans(code)) == 0 {
		return s.getChange(code.ID), nil
	}
	// An interval that is recorded after this reload has no change before scanTime.
	scanTime := takeTimestamp()
	if s, err = l.load(); err != nil {
		return nil, err
	}
	scans := s.planScans(code)
	for _, scan := range scans {
		scan.run()
	}
	if err := l.update(func(latest *state) { s = latest; s.recordScans(code, scans, scanTime) }); err != nil {
		return nil, err
	}
	return s.getChange(code.ID), nil
}

// planScans returns a scan for each path of code that overlaps another child's interval since the path's last scan.
func (s *state) planScans(code Code) []*scan {
	intervals := slices.DeleteFunc(slices.Clone(s.Intervals), func(i interval) bool { return i.Writer == code.ID })
	intervals = append(intervals, interval{Roots: code.SharedRoots, End: openEnd})
	var scans []*scan
	for index, path := range slices.Concat(code.Paths, code.Steps) {
		next := &scan{path: path, isStep: index >= len(code.Paths), ignoresBytecode: code.IgnoresBytecode, dataFiles: code.DataFiles}
		if record := s.Servers[code.ID]; record != nil {
			next.since = record.ScannedAt[next.getKey()]
		}
		next.intervals = slices.DeleteFunc(slices.Clone(intervals), func(i interval) bool { return i.End <= next.since })
		if next.isWritable(path) || !next.isStep && next.containsRoot(path) {
			scans = append(scans, next)
		}
	}
	return scans
}

func (s *state) recordScans(code Code, scans []*scan, scanTime int64) {
	record := s.Servers[code.ID]
	if record == nil {
		s.evictServerRecord()
		record = &serverRecord{Key: code.Key, ScannedAt: map[string]int64{}, Changed: map[string]int64{}}
		s.Servers[code.ID] = record
	}
	record.UsedAt = scanTime
	for _, scan := range scans {
		recordedUntil := record.ScannedAt[scan.getKey()] // later than scan.since after a concurrent scan
		for _, file := range slices.Sorted(maps.Keys(scan.changed)) {
			ctime := scan.changed[file]
			if ctime <= max(recordedUntil, s.Accepted[file], record.Changed[file]) {
				continue
			}
			record.Revision = max(record.Revision+1, scanTime)
			if _, isRecorded := record.Changed[file]; isRecorded || len(record.Changed) < maxRecordedFiles {
				record.Changed[file] = ctime
			} else {
				record.OmittedCount++
			}
		}
		record.ScannedAt[scan.getKey()] = max(recordedUntil, scanTime)
	}
	maps.DeleteFunc(record.ScannedAt, func(key string, _ int64) bool {
		_, path, _ := strings.Cut(key, ":")
		return !hostpath.Exists(path)
	})
}

// evictServerRecord removes the least recently used record if there are maxServerRecords. That server's next scan covers every interval.
func (s *state) evictServerRecord() {
	if len(s.Servers) >= maxServerRecords {
		delete(s.Servers, slices.MinFunc(slices.Collect(maps.Keys(s.Servers)), func(a, b string) int {
			return cmp.Compare(s.Servers[a].UsedAt, s.Servers[b].UsedAt)
		}))
	}
}

// ListChanges returns every recorded change that awaits confirmation.
func (l *History) ListChanges() ([]Change, error) {
	s, err := l.load()
	if err != nil {
		return nil, err
	}
	var changes []Change
	for _, id := range slices.Sorted(maps.Keys(s.Servers)) {
		if change := s.getChange(id); change != nil {
			changes = append(changes, *change)
		}
	}
	return changes, nil
}

// Confirm records that the user accepts change, or returns ErrStale.
func (l *History) Confirm(change Change) error {
	var staleErr error
	err := l.update(func(s *state) {
		switch record := s.Servers[change.ID]; {
		case record == nil || record.Revision != change.Revision:
			staleErr = ErrStale
		default:
			record.Changed, record.OmittedCount = map[string]int64{}, 0
		}
	})
	return cmp.Or(err, staleErr)
}

// AcceptFiles confirms the current version of files for every server.
func (l *History) AcceptFiles(files []string) error {
	if !hostpath.Exists(l.getPath()) {
		return nil
	}
	now := takeTimestamp()
	return l.update(func(s *state) {
		maps.DeleteFunc(s.Accepted, func(file string, _ int64) bool { return !hostpath.Exists(file) })
		for _, file := range files {
			s.Accepted[hostpath.Resolve(file)] = now
		}
	})
}
