package terminal

import (
	"context"
	"fmt"

	"github.com/executord/executord/executor/host/process"
	"github.com/executord/executord/sandbox"
)

const (
	// WindowBytes is the flow-control window: the maximum unacknowledged output.
	WindowBytes = 256 << 10
	// MaxChunkBytes bounds the data of one event.
	MaxChunkBytes = 32 << 10
)

// Attachment is a terminal's single client. No output is lost while it is attached: a slow client blocks the program.
type Attachment struct {
	terminal *Terminal
	// WriterEpoch is incremented on every Attach.
	WriterEpoch int64

	// Guarded by the terminal's mutex.
	sentOffset, ackedOffset int64
	inputStalled            bool // Input is blocked because the input queue is full
}

// EventKind is the type of an Event.
type EventKind int

// The event kinds. Exited and Closed are final.
const (
	Output EventKind = iota // Data is the output in [From, End)
	Gap                     // the requested output was overwritten; the buffer now covers [From, End)
	Exited                  // the program exited with Exit, after End bytes of output
	Closed                  // the terminal was closed; Reason is the cause
)

// Event is one notification for the attached client.
type Event struct {
	Kind      EventKind
	Data      []byte
	From, End int64
	Exit      sandbox.Exit
	Reason    string
}

// Attach starts streaming output from the offset from. The caller must call Detach. Attach waits until ctx is
// done for the current client to detach, because its disconnect may be processed after the next client's request.
func (t *Terminal) Attach(ctx context.Context, epoch, from int64) (*Attachment, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for t.attachment != nil && ctx.Err() == nil {
		t.waitForChangeLocked(ctx.Done())
	}
	switch {
	case epoch != t.epoch:
		return nil, fmt.Errorf("%w: its epoch is %d, not %d", ErrEpoch, t.epoch, epoch)
	case t.attachment != nil:
		return nil, ErrAttached
	case from < 0 || from > t.output.End():
		return nil, fmt.Errorf("%w: %d is not between 0 and the end of the output, %d", process.ErrInvalid, from, t.output.End())
	}
	t.writerEpoch++
	t.attachment = &Attachment{terminal: t, WriterEpoch: t.writerEpoch, sentOffset: from, ackedOffset: from}
	return t.attachment, nil
}

// Detach releases the attachment. The terminal keeps running.
func (a *Attachment) Detach() {
	a.terminal.updateState(func() {
		if a.terminal.attachment == a {
			a.terminal.attachment = nil
		}
	})
}

// Acknowledge records that the client has consumed the output up to offset.
func (a *Attachment) Acknowledge(offset int64) {
	a.terminal.updateState(func() { a.ackedOffset = max(a.ackedOffset, min(offset, a.sentOffset)) })
}

// Next blocks until there is an event. It must not be called concurrently.
func (a *Attachment) Next(ctx context.Context) (Event, error) {
	for {
		finished := a.terminal.child.Finished()
		isFinished := a.terminal.isFinished() // checked before reading the output, so that true means the output is complete
		if isFinished {
			finished = nil
		}
		event, changed := a.pollEvent(isFinished)
		if changed == nil {
			return event, nil
		}
		select {
		case <-changed:
		case <-finished:
		case <-ctx.Done():
			return Event{}, ctx.Err()
		}
	}
}

// pollEvent returns an event or, if there is none, a channel that is closed on the next state change.
func (a *Attachment) pollEvent(finished bool) (Event, <-chan struct{}) {
	t := a.terminal
	t.mu.Lock()
	defer t.mu.Unlock()
	budget := min(MaxChunkBytes, WindowBytes-(a.sentOffset-a.ackedOffset))
	if a.inputStalled {
		budget = MaxChunkBytes
	}
	switch {
	case t.closed:
		return Event{Kind: Closed, Reason: t.closeReason}, nil
	case a.sentOffset < t.output.Start():
		a.sentOffset, a.ackedOffset = t.output.Start(), t.output.Start()
		return Event{Kind: Gap, From: a.sentOffset, End: t.output.End()}, nil
	case a.sentOffset < t.output.End() && budget > 0:
		event := Event{Kind: Output, From: a.sentOffset, Data: t.output.Copy(a.sentOffset, int(budget))}
		a.sentOffset += int64(len(event.Data))
		event.End = a.sentOffset
		t.changed.Notify()
		return event, nil
	case a.sentOffset == t.output.End() && finished:
		return Event{Kind: Exited, End: a.sentOffset, Exit: t.child.Exit()}, nil
	}
	return Event{}, t.changed.Next()
}
