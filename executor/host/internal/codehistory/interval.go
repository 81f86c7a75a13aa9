package codehistory

import (
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"

	"github.com/gofrs/flock"

	"github.com/executord/executord/mcpbridge/config/hostpath"
)

const (
	// maxEndedIntervals bounds the history. Older intervals are merged, which can only add confirmations.
	maxEndedIntervals = 256
	openEnd           = math.MaxInt64
)

// interval is a period in which one child could write Roots.
type interval struct {
	ID     string   `json:"id"`
	Writer string   `json:"writer"` // the child's Code.ID; empty for the built-in tools
	Roots  []string `json:"roots"`
	Start  int64    `json:"start"`
	End    int64    `json:"end"`
}

func (i interval) coversPath(path string) bool {
	return slices.ContainsFunc(i.Roots, func(root string) bool { return hostpath.IsWithin(path, root) })
}

// BeginWrites records that writer can write roots, which have no symlinks, until end is called or this process exits.
func (l *History) BeginWrites(writer string, roots []string) (end func() error, err error) {
	id := rand.Text()
	lock := flock.New(l.getLockPath(id))
	start := takeTimestamp()
	var lockErr error
	err = l.update(func(s *state) {
		if lockErr = lock.Lock(); lockErr == nil {
			s.Intervals = append(s.Intervals, interval{ID: id, Writer: writer, Roots: roots, Start: start, End: openEnd})
			s.mergeOldIntervals()
		}
	})
	if err = errors.Join(err, lockErr); err != nil {
		return nil, fmt.Errorf("record a child's write access: %w", errors.Join(err, lock.Unlock()))
	}
	return func() error { return errors.Join(lock.Unlock(), l.update(func(*state) {})) }, nil
}

func (l *History) getLockPath(id string) string { return filepath.Join(l.dir, id+".lock") }

// endAbandonedIntervals ends each open interval whose lock no process holds.
func (l *History) endAbandonedIntervals(s *state) {
	for index, i := range s.Intervals {
		if i.End != openEnd {
			continue
		}
		lock := flock.New(l.getLockPath(i.ID))
		if isLocked, _ := lock.TryLock(); isLocked { // after an error, the interval stays open
			s.Intervals[index].End = takeTimestamp()
			_, _ = os.Remove(lock.Path()), lock.Unlock() // a leftover lock file has no effect
		}
	}
}

// mergeOldIntervals merges the oldest ended intervals until at most maxEndedIntervals remain.
func (s *state) mergeOldIntervals() {
	var ended, open []interval
	for _, i := range s.Intervals {
		if i.End == openEnd {
			open = append(open, i)
		} else {
			ended = append(ended, i)
		}
	}
	for ; len(ended) > maxEndedIntervals; ended = ended[1:] {
		oldest, next := ended[0], &ended[1]
		if next.Writer != oldest.Writer {
			next.Writer = ""
		}
		roots := slices.Compact(slices.Sorted(slices.Values(slices.Concat(oldest.Roots, next.Roots))))
		next.Roots = slices.DeleteFunc(roots, func(root string) bool { return !hostpath.Exists(root) })
		next.Start, next.End = min(oldest.Start, next.Start), max(oldest.End, next.End)
	}
	s.Intervals = slices.Concat(ended, open)
}
