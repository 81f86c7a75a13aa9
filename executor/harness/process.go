package harness

import (
	"cmp"
	"context"
	"crypto/rand"
	"time"

	"github.com/executord/executord/proto"
)

// Process is a command that runs in a session and survives a disconnect. Every method except Write,
// CloseStdin and Interrupt is retried across reconnects.
type Process struct {
	session *Session
	ref     proto.ProcessRef
}

// Process returns a handle for the process id, without checking that it exists.
func (s *Session) Process(id string) *Process {
	return &Process{session: s, ref: proto.ProcessRef{SessionID: s.id, ProcessID: id}}
}

// StartProcess starts a process. If params.ProcessID is empty, a random id is used.
func (s *Session) StartProcess(ctx context.Context, params proto.ProcessStartParams) (p *Process, state proto.ProcessState, err error) {
	p = s.Process(cmp.Or(params.ProcessID, "proc_"+rand.Text()))
	params.ProcessRef = p.ref
	err = s.callWithRetry(ctx, proto.MethodProcessStart, params, &state)
	return p, state, err
}

// ListProcesses lists the session's processes, oldest first.
func (s *Session) ListProcesses(ctx context.Context) ([]proto.ProcessState, error) {
	var result proto.ProcessListResult
	err := s.callWithRetry(ctx, proto.MethodProcessList, proto.ProcessRef{SessionID: s.id}, &result)
	return result.Processes, err
}

// Read reads stream ("stdout" or "stderr") from cursor. If a running process has no more output, it blocks for up to wait.
func (p *Process) Read(ctx context.Context, stream string, cursor int64, wait time.Duration) (proto.ProcessReadResult, error) {
	params := proto.ProcessReadParams{ProcessRef: p.ref, Stream: stream, Cursor: cursor, Wait: proto.ToMillis(wait)}
	var result proto.ProcessReadResult
	err := p.session.callWithRetry(ctx, proto.MethodProcessRead, params, &result)
	return result, err
}

// Write sends up to proto.MaxProcessChunk bytes of input.
func (p *Process) Write(ctx context.Context, data []byte) error {
	return p.session.call(ctx, proto.MethodProcessWrite, proto.ProcessWriteParams{ProcessRef: p.ref, Data: data}, nil)
}

// CloseStdin closes the process's standard input.
func (p *Process) CloseStdin(ctx context.Context) error {
	return p.session.call(ctx, proto.MethodProcessWrite, proto.ProcessWriteParams{ProcessRef: p.ref, CloseStdin: true}, nil)
}

// Interrupt sends SIGINT to the process's group.
func (p *Process) Interrupt(ctx context.Context) error {
	return p.session.call(ctx, proto.MethodProcessInterrupt, p.ref, nil)
}

// Terminate sends SIGTERM, then SIGKILL after grace, and returns when the process has exited.
func (p *Process) Terminate(ctx context.Context, grace time.Duration) (state proto.ProcessState, err error) {
	params := proto.ProcessTerminateParams{ProcessRef: p.ref, Grace: new(proto.ToMillis(grace))}
	err = p.session.callWithRetry(ctx, proto.MethodProcessTerminate, params, &state)
	return state, err
}

// call sends one request, and is canceled when the session ends.
func (s *Session) call(ctx context.Context, method string, params, result any) error {
	ctx, release := s.deriveContext(ctx)
	defer release()
	err := s.executor.Call(ctx, method, params, result)
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

func (s *Session) callWithRetry(ctx context.Context, method string, params, result any) error {
	return retryOnDisconnect(func() error { return s.call(ctx, method, params, result) })
}
