package toolset

import "context"

// eventQueue runs the Options callbacks in order and outside Set.mu. It needs no
// bound: backoff rate-limits outage events, and change events are coalesced.
type eventQueue struct {
	pending      []func()
	changeQueued bool
	drained      chan struct{} // nil while nothing is queued or running
}

func (s *Set) emitLocked(event func()) {
	if s.ctx.Err() != nil {
		return
	}
	s.events.pending = append(s.events.pending, event)
	if s.events.drained == nil {
		s.events.drained = make(chan struct{})
		s.tasks.Go(s.deliverEvents)
	}
}

func (s *Set) emitChangeLocked() {
	if s.opts.OnChange != nil && !s.events.changeQueued {
		s.events.changeQueued = true
		s.emitLocked(s.opts.OnChange)
	}
}

func (s *Set) deliverEvents() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.events.pending) > 0 {
		batch := s.events.pending
		s.events.pending, s.events.changeQueued = nil, false
		s.mu.Unlock()
		for _, event := range batch {
			event()
		}
		s.mu.Lock()
	}
	close(s.events.drained)
	s.events.drained = nil
}

// flushEvents waits until every queued callback has returned.
func (s *Set) flushEvents(ctx context.Context) error {
	s.mu.Lock()
	drained := s.events.drained
	s.mu.Unlock()
	if drained != nil {
		select {
		case <-drained:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	if s.ctx.Err() != nil {
		return ErrClosed
	}
	return nil
}
