package harness

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/executord/executord/proto"
)

// maxToolInput keeps a call within the executor's read limit. The published 64 KiB is too small for the
// write tool to accept an ordinary source file.
const maxToolInput = 4<<20 - 4<<10

// ErrAlreadyCompleted is returned for a call whose id has already had its result delivered.
var ErrAlreadyCompleted = errors.New("a call with this id has already completed, and its result was delivered")

// ToolCall is one call of a built-in tool.
type ToolCall struct {
	// ID is the idempotency key: an executor never runs the same ID twice. By default it is random.
	ID       string
	Tool     string
	Input    json.RawMessage
	Deadline time.Duration // zero uses the tool's default timeout
	// OnProgress, which may be nil, is called on the connection's reader goroutine and must not block.
	OnProgress func(message string)
}

// pendingCall is a call that is waiting for its result.
type pendingCall struct {
	onProgress func(string)
	result     chan proto.ToolResultParams // buffers the first result
}

// CallTool calls a built-in tool, and waits for its result. See Run.
func (s *Session) CallTool(ctx context.Context, name string, input json.RawMessage) (proto.ToolResultParams, error) {
	return s.Run(ctx, ToolCall{Tool: name, Input: input})
}

// Run calls a built-in tool in an assigned session, and waits for its result across reconnects. If the
// daemon restarts, the session is lost, but the call still gets its result or is reported as interrupted.
// When ctx ends the call is canceled. An image artifact is returned as an inline image.
//
// A *proto.Error means that the call did not run. After any other error its outcome is unknown.
func (s *Session) Run(ctx context.Context, call ToolCall) (proto.ToolResultParams, error) {
	if len(call.Input) > maxToolInput {
		err := proto.Errorf(proto.CodePayloadTooLarge, "the input has %d bytes and the limit is %d", len(call.Input), maxToolInput)
		return proto.ToolResultParams{}, err
	}
	if s.Err() != nil {
		return proto.ToolResultParams{}, fmt.Errorf("%w: %w", proto.Errorf(proto.CodeSessionNotActive, "the session is not active"), s.Err())
	}
	if call.ID == "" {
		call.ID = "call_" + rand.Text()
	}
	if len(call.Input) == 0 {
		call.Input = json.RawMessage("{}")
	}
	ref := proto.ToolCallRef{SessionID: s.id, ToolCallID: call.ID}
	pending := &pendingCall{onProgress: call.OnProgress, result: make(chan proto.ToolResultParams, 1)}
	if _, isDuplicate := s.executor.toolCalls.LoadOrStore(ref, pending); isDuplicate {
		return proto.ToolResultParams{}, fmt.Errorf("the call %q is already in progress", call.ID)
	}
	defer s.executor.toolCalls.Delete(ref)

	resultCtx, release := s.deriveResultContext(ctx)
	defer release()
	params := proto.ToolCallParams{ToolCallRef: ref, Tool: call.Tool, Input: call.Input, Deadline: proto.ToMillis(call.Deadline)}
	err := s.executor.sendToolCall(resultCtx, params)
	if err == nil {
		select {
		case result := <-pending.result:
			return s.inlineImages(result), nil
		case <-resultCtx.Done():
		}
	}
	select {
	case result := <-pending.result: // the result arrived before the error, or without an ack
		return s.inlineImages(result), nil
	default:
	}
	if ctx.Err() != nil {
		cancelCtx, cancel := context.WithTimeout(s.ctx, closeTimeout)
		defer cancel()
		_, _ = s.CancelTool(cancelCtx, call.ID, "the caller gave up") // the caller gets the context's error
	}
	if resultCtx.Err() != nil {
		err = context.Cause(resultCtx)
	}
	return proto.ToolResultParams{}, fmt.Errorf("call %s: %w", call.Tool, err)
}

// sendToolCall resends a call until the executor acknowledges it or rejects it with a non-retryable error.
func (e *Executor) sendToolCall(ctx context.Context, params proto.ToolCallParams) error {
	for retryDelay := 10 * time.Millisecond; ; retryDelay = min(2*retryDelay, time.Second) {
		var ack proto.ToolCallResult
		err := retryOnDisconnect(func() error { return e.Call(ctx, proto.MethodToolCall, params, &ack) })
		switch {
		case err == nil && ack.Answered:
			return ErrAlreadyCompleted
		case err == nil && !ack.Accepted:
			return proto.Errorf(proto.CodeResourceUnavailable, "the executor did not accept the call")
		case proto.ErrorCode(err) != proto.CodeExecutorBusy:
			return err
		}
		select {
		case <-time.After(retryDelay):
		case <-ctx.Done():
			return err
		}
	}
}

// deriveResultContext is deriveContext, except that after ErrSessionLost the cancellation is delayed by
// LeaseTTL, so that a restarted daemon can deliver the results of the session's calls.
func (s *Session) deriveResultContext(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(s.ctx, func() {
		if errors.Is(s.Err(), ErrSessionLost) {
			select {
			case <-time.After(s.harness.options.LeaseTTL):
			case <-s.harness.ctx.Done():
			case <-ctx.Done():
			}
		}
		cancel(s.Err())
	})
	return ctx, func() {
		stop()
		cancel(nil)
	}
}

// CancelTool cancels the call id, whose Run then returns the partial result. It returns false if the
// executor is not running that call.
func (s *Session) CancelTool(ctx context.Context, id, reason string) (bool, error) {
	var result proto.ToolCancelResult
	params := proto.ToolCancelParams{SessionID: s.id, ToolCallID: id, Reason: reason}
	err := retryOnDisconnect(func() error { return s.executor.Call(ctx, proto.MethodToolCancel, params, &result) })
	return result.Canceled, err
}

func (e *Executor) findPendingCall(ref proto.ToolCallRef) (*pendingCall, bool) {
	value, ok := e.toolCalls.Load(ref)
	pending, _ := value.(*pendingCall)
	return pending, ok
}

// handleToolResult also accepts a result with no pending call, because the executor resends it until it is accepted.
func (c *connection) handleToolResult(p proto.ToolResultParams) (any, error) {
	if !slices.Contains([]string{proto.OutcomeSucceeded, proto.OutcomeFailed, proto.OutcomeCanceled}, p.Outcome) {
		return nil, proto.Errorf(proto.CodeInvalidParams, "outcome must be succeeded, failed or canceled")
	}
	if pending, ok := c.executor.findPendingCall(p.ToolCallRef); ok {
		select {
		case pending.result <- p:
		default:
		}
	} else if _, err := c.findSession(p.SessionID); err != nil {
		return nil, err
	}
	return proto.AcceptedResult{Accepted: true}, nil
}

func (c *connection) handleToolProgress(p proto.ToolProgressParams) (any, error) {
	if pending, ok := c.executor.findPendingCall(p.ToolCallRef); ok && pending.onProgress != nil {
		pending.onProgress(p.Message)
	}
	return nil, nil
}
