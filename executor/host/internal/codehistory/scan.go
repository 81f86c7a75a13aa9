package codehistory

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/executord/executord/mcpbridge/config/hostpath"
)

const (
	// maxScannedFiles bounds one scan. A larger tree counts as changed.
	maxScannedFiles = 1_000_000
	readBatchSize   = 1024
	// coarseResolution is the timestamp resolution assumed for a file system that stores whole seconds.
	coarseResolution = int64(2 * time.Second)
)

// dataExtensions identify files that no interpreter or launcher loads as code.
var dataExtensions = []string{
	".md", ".rst", ".txt", ".log", ".csv", ".tsv", ".jsonl", ".ndjson", ".parquet", ".pdf", ".docx", ".xlsx", ".pptx",
	".png", ".jpg", ".jpeg", ".gif", ".webp", ".svg", ".ico", ".mp3", ".mp4", ".wav", ".webm", ".swp",
	".db", ".db-wal", ".db-shm", ".db-journal", ".sqlite", ".sqlite-wal", ".sqlite-shm", ".sqlite-journal",
	".sqlite3", ".sqlite3-wal", ".sqlite3-shm", ".sqlite3-journal", ".duckdb", ".wal",
}

func isDataFile(name string) bool {
	isPackageList := strings.HasPrefix(name, "requirements") || strings.HasPrefix(name, "constraints") || name == "entry_points.txt"
	return !isPackageList && slices.Contains(dataExtensions, strings.ToLower(filepath.Ext(name)))
}

// scan finds the files at or below one path whose ctime is after since and in one of intervals.
type scan struct {
	path            string
	isStep          bool // only path itself is examined
	ignoresBytecode bool
	dataFiles       []string
	since           int64
	intervals       []interval

	workerSlots chan struct{}
	fileCount   atomic.Int64

	mu      sync.Mutex
	changed map[string]int64 // by file: its ctime
	targets []string         // path, and the targets of the symlinks that lead out of the earlier targets
}

// getKey returns KIND:PATH, where KIND tells apart the scans of one path that examine different files.
func (s *scan) getKey() string {
	switch {
	case s.isStep:
		return "step:" + s.path
	case s.ignoresBytecode:
		return "sources:" + s.path
	}
	return "all:" + s.path
}

func (s *scan) isWritable(path string) bool {
	return slices.ContainsFunc(s.intervals, func(i interval) bool { return i.coversPath(path) })
}

func (s *scan) containsRoot(dir string) bool {
	return slices.ContainsFunc(s.intervals, func(i interval) bool {
		return slices.ContainsFunc(i.Roots, func(root string) bool { return hostpath.IsWithin(root, dir) })
	})
}

// getChangeTime returns the latest time at which a child can have made the last change to path, or 0 if none can have.
func (s *scan) getChangeTime(path string, stat *unix.Stat_t) int64 {
	earliest, latest := stat.Ctim.Nano(), stat.Ctim.Nano()
	if stat.Ctim.Nsec == 0 {
		latest += coarseResolution
	}
	if latest > s.since && slices.ContainsFunc(s.intervals, func(i interval) bool { return latest > i.Start && earliest <= i.End && i.coversPath(path) }) {
		return latest
	}
	return 0
}

// getRenameTime is getChangeTime for a rename of dir, which also changes its parent. Adding a file to dir does not.
func (s *scan) getRenameTime(dir string, stat *unix.Stat_t) int64 {
	changeTime := s.getChangeTime(dir, stat)
	var parentStat unix.Stat_t
	if changeTime == 0 || !s.isWritable(filepath.Dir(dir)) ||
		unix.Lstat(filepath.Dir(dir), &parentStat) == nil && s.getChangeTime(filepath.Dir(dir), &parentStat) == 0 &&
			parentStat.Ctim.Nano() < stat.Ctim.Nano() {
		return 0
	}
	return changeTime
}

func (s *scan) addChange(path string, changeTime int64) {
	if changeTime != 0 {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.changed[path] = changeTime
	}
}

func (s *scan) run() {
	s.changed, s.targets = map[string]int64{}, []string{s.path}
	s.workerSlots = make(chan struct{}, runtime.GOMAXPROCS(0))
	for index := 0; index < len(s.targets); index++ { // visitFile appends
		var stat unix.Stat_t
		switch path := s.targets[index]; {
		case unix.Lstat(path, &stat) != nil: // the server cannot load it either
		case stat.Mode&unix.S_IFMT != unix.S_IFDIR:
			s.addChange(path, s.getChangeTime(path, &stat))
		case s.isStep:
			s.addChange(path, s.getRenameTime(path, &stat))
		default:
			s.visitDir(path, stat)
		}
	}
	if s.fileCount.Load() > maxScannedFiles {
		s.addChange(s.path, s.since+1)
	}
}

// visitDir scans the subtree of dir, and reports whether it contains code.
func (s *scan) visitDir(dir string, stat unix.Stat_t) bool {
	if !s.isWritable(dir) && !s.containsRoot(dir) {
		return true
	}
	hasCode, err := s.visitEntries(dir)
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case errors.Is(err, fs.ErrPermission) && unix.Access(dir, unix.X_OK) != nil:
		s.addChange(dir, s.getChangeTime(dir, &stat))
	case err != nil: // the server may be able to open files that cannot be listed
		s.addChange(dir, s.since+1)
	case hasCode:
		s.addChange(dir, s.getRenameTime(dir, &stat))
	}
	return hasCode || err != nil
}

func (s *scan) visitEntries(dir string) (bool, error) {
	file, err := os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return false, err
	}
	var hasCode atomic.Bool
	subdirs := map[string]unix.Stat_t{}
	for fd := int(file.Fd()); err == nil && s.fileCount.Load() <= maxScannedFiles; {
		var names []string
		names, err = file.Readdirnames(readBatchSize)
		s.fileCount.Add(int64(len(names)))
		for _, name := range names {
			var stat unix.Stat_t
			switch path := filepath.Join(dir, name); {
			case name == ".git" || name == "__pycache__" && s.ignoresBytecode:
			case unix.Fstatat(fd, name, &stat, unix.AT_SYMLINK_NOFOLLOW) != nil:
			case stat.Mode&unix.S_IFMT == unix.S_IFDIR:
				subdirs[path] = stat
			case s.visitFile(path, &stat):
				hasCode.Store(true)
			}
		}
	}
	file.Close()
	var workers sync.WaitGroup
	for path, stat := range subdirs {
		visit := func() { hasCode.CompareAndSwap(false, s.visitDir(path, stat)) }
		select {
		case s.workerSlots <- struct{}{}:
			workers.Go(func() { visit(); <-s.workerSlots })
		default:
			visit()
		}
	}
	workers.Wait()
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return hasCode.Load(), err
}

// visitFile examines a file that is not a directory, and reports whether it is code.
func (s *scan) visitFile(path string, stat *unix.Stat_t) bool {
	if isDataFile(filepath.Base(path)) || slices.Contains(s.dataFiles, path) {
		return false
	}
	s.addChange(path, s.getChangeTime(path, stat))
	if stat.Mode&unix.S_IFMT != unix.S_IFLNK {
		return true
	}
	if target, err := filepath.EvalSymlinks(path); err == nil && (s.isWritable(target) || s.containsRoot(target)) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if !slices.ContainsFunc(s.targets, func(scanned string) bool { return hostpath.IsWithin(target, scanned) }) {
			s.targets = append(s.targets, target)
		}
	}
	return true
}
