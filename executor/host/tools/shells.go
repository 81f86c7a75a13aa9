package tools

import (
	"slices"
	"sync"
)

// maxShells is the maximum number of running persistent shells per session. Claude runs at most 25 threads.
const maxShells = 32

// shellPool is a session's persistent shells. Its zero value is usable.
type shellPool struct {
	mu      sync.Mutex
	entries []*persistentShell // most recently used first
	closed  bool
}

// getShell returns the shell called name, and evicts idle shells beyond maxShells, except the unnamed one.
func (s *shellPool) getShell(name string) *persistentShell {
	s.mu.Lock()
	defer s.mu.Unlock()
	selected := &persistentShell{name: name, semaphore: make(chan struct{}, 1), closed: s.closed}
	if i := slices.IndexFunc(s.entries, func(sh *persistentShell) bool { return sh.name == name }); i >= 0 {
		selected = s.entries[i]
		s.entries = slices.Delete(s.entries, i, i+1)
	}
	s.entries = slices.Insert(s.entries, 0, selected)
	for _, candidate := range s.entries[min(len(s.entries), maxShells):] {
		if candidate.name != "" && len(candidate.semaphore) == 0 {
			candidate.evict()
		}
	}
	return selected
}

func (s *shellPool) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	for _, sh := range s.entries {
		sh.close()
	}
}
