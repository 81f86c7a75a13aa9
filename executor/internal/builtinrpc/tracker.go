package builtinrpc

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/executord/executord/executor/internal/outbox"
	"github.com/executord/executord/proto"
)

// toolCallTracker holds the tool calls of one executor id: those in progress in memory, and all of them
// in an outbox. Only the goroutine that began tracking a call may modify the call's outbox record.
type toolCallTracker struct {
	outboxPath string
	log        *zap.Logger

	openMu sync.Mutex
	outbox *outbox.Box // opened by the first call or by recovery; not reassigned afterwards

	mu          sync.Mutex
	activeCalls map[proto.ToolCallRef]*toolCall
}

// toolCall is a call from its arrival until the delivery of its result ends.
type toolCall struct {
	proto.ToolCallRef
	tracker *toolCallTracker
	ctx     context.Context // done once the call is cancelled or has a result
	cancel  context.CancelCauseFunc

	admissionDone chan struct{} // closed once ack and admissionErr are set
	ack           proto.ToolCallResult
	admissionErr  error

	delivering atomic.Bool
	untracked  chan struct{} // closed when the call is removed from activeCalls
}

func (c *toolCall) key() outbox.Key { return outbox.Key{Session: c.SessionID, Call: c.ToolCallID} }

// getTracker returns the tracker of executorID. When it creates one, it starts recoverCalls.
func (s *Server) getTracker(executorID string) *toolCallTracker {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.trackers[executorID] == nil {
		tracker := &toolCallTracker{
			outboxPath:  outbox.Path(s.config.Machine.Home(), s.config.OutboxScope+" "+executorID),
			log:         s.config.Log,
			activeCalls: map[proto.ToolCallRef]*toolCall{},
		}
		s.trackers[executorID] = tracker
		s.goroutines.Go(func() { s.recoverCalls(tracker) })
	}
	return s.trackers[executorID]
}

// recoverCalls delivers a result for each call that a previous run left undelivered.
func (s *Server) recoverCalls(tracker *toolCallTracker) {
	if !outbox.Exists(tracker.outboxPath) {
		return
	}
	err := tracker.openOutbox()
	for errors.Is(err, outbox.ErrLocked) && s.ctx.Err() == nil { // the previous daemon has not exited yet
		err = tracker.openOutbox()
	}
	var records []outbox.Record
	if err == nil {
		records, err = tracker.outbox.ListPending()
	}
	if err != nil {
		s.config.Log.Error("cannot recover the last run's tool calls", zap.Error(err))
	}
	for _, record := range records {
		call, isNew := tracker.trackCall(proto.ToolCallRef{SessionID: record.Key.Session, ToolCallID: record.Key.Call})
		if !isNew {
			continue
		}
		s.goroutines.Go(func() {
			// admit reads the record again: a duplicate request may have delivered the result before trackCall.
			record := call.admit(NewInactiveSessionError(call.SessionID))
			if call.admissionErr == nil {
				s.deliverResult(call, record)
			}
		})
	}
}

func (t *toolCallTracker) openOutbox() (err error) {
	t.openMu.Lock()
	defer t.openMu.Unlock()
	if t.outbox == nil {
		t.outbox, err = outbox.Open(t.outboxPath)
	}
	return err
}

func (t *toolCallTracker) closeOutbox() error {
	t.openMu.Lock()
	defer t.openMu.Unlock()
	if t.outbox == nil {
		return nil
	}
	return t.outbox.Close()
}

// trackCall returns the active call for ref, creating it if there is none. If isNew is true, the caller
// must call admit.
func (t *toolCallTracker) trackCall(ref proto.ToolCallRef) (call *toolCall, isNew bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if call := t.activeCalls[ref]; call != nil {
		return call, false
	}
	call = &toolCall{ToolCallRef: ref, tracker: t, admissionDone: make(chan struct{}), untracked: make(chan struct{})}
	call.ctx, call.cancel = context.WithCancelCause(context.Background())
	t.activeCalls[ref] = call
	return call, true
}

func (t *toolCallTracker) findCall(ref proto.ToolCallRef) *toolCall {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.activeCalls[ref]
}

func (t *toolCallTracker) untrackCall(call *toolCall) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.activeCalls, call.ToolCallRef)
	close(call.untracked)
}

// admit sets ack and admissionErr, and returns the call's previous outbox record. A call with no record
// is recorded if startErr is nil, and otherwise rejected with startErr. A rejected call is untracked.
func (c *toolCall) admit(startErr error) outbox.Record {
	defer close(c.admissionDone)
	record, err := c.tracker.beginOrLookup(c.key(), startErr == nil)
	switch {
	case errors.Is(err, outbox.ErrFull), errors.Is(err, outbox.ErrLocked):
		c.admissionErr = proto.NewBusyError("%v", err)
	case err != nil:
		c.tracker.log.Error("cannot record a tool call, so it is refused", zap.Error(err))
		c.admissionErr = proto.Errorf(proto.CodeResourceUnavailable, "the call cannot be recorded, so it was not run: %v", err)
	case record.State == outbox.Unknown:
		c.admissionErr = startErr
	}
	c.ack = proto.ToolCallResult{Accepted: c.admissionErr == nil, Answered: record.State == outbox.Delivered && record.Result == nil}
	if c.admissionErr != nil {
		c.cancel(nil)
		c.tracker.untrackCall(c)
	}
	return record
}

// beginOrLookup returns the existing record of key. If there is none and create is true, it records key.
func (t *toolCallTracker) beginOrLookup(key outbox.Key, create bool) (outbox.Record, error) {
	if !create && !outbox.Exists(t.outboxPath) {
		return outbox.Record{}, nil
	}
	if err := t.openOutbox(); err != nil {
		return outbox.Record{}, err
	}
	if create {
		return t.outbox.Begin(key)
	}
	return t.outbox.Lookup(key)
}
